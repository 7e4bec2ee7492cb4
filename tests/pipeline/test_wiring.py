"""The order of stages is written twice: in the subworkflows, and in the inputs that stages declare.

Stubs are staged the real jobs and inputs, so a stub run shows whether the two agree. That real runs
then give the runner's predictions is shown by main.nf.test.
"""

import pytest

from cohorts import write_sheet
from histoprog.pipeline.stage import stage_names
from histoprog.simulate.arrays import simulate_arrays
from pipelines import histoprog, tasks_in_process, tasks_under_nextflow, trace, write_files


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("array")
    simulate_arrays(folder, 12, pairs=1)
    return folder


def test_every_task_gets_the_job_and_the_inputs_that_the_runner_gives_it(folder):
    names = [f"S{number}" for number in range(8)]
    rows = [{"slide": f"{name}.svs", "patient_id": name} for name in names]
    array = {"slide": "scans/TMA1.svs", "kind": "tma", "tma_map": "maps/TMA1.csv"}
    write_sheet(folder / "sheet.csv", [*rows, array | {"if_image": "section.ome.tif"}])
    with (folder / "clinical.csv").open("a") as clinical:
        clinical.writelines(f"{name},{5 + n},1,{'AB'[n % 2]}\n" for n, name in enumerate(names))
    write_files(folder, dict.fromkeys(["section.ome.tif", *(f"{name}.svs" for name in names)], ""))
    review = {"atlas": "atlas-0123456789ab", "cluster": [0], "name": "ink", "artefact": "yes"}
    write_sheet(folder / "review.csv", review)
    options = "--input sheet.csv --clinical clinical.csv --cluster_review review.csv --folds 2"
    options += " --arms clusters,nuclei-hot,clam,dsmil --pretrain hpl --markers CD8=50"

    log = histoprog(folder, f"run {options} -stub-run")
    tasks = tasks_under_nextflow(folder)
    assert tasks == tasks_in_process(folder, options)
    # These cannot go with --pretrain or the review. test_resume.py compares a study with them.
    absent = set(stage_names()) - {task[0] for task in tasks}
    capped = {"choose-tiles", "embed-shown"}
    assert absent == {"fetch-weights", "import-features", "import-vectors", *capped}
    assert "undefined parameter" not in log


def test_a_map_that_lacks_a_row_stops_the_run_and_shows_why(folder):
    _, first, _, *rest = (folder / "maps/TMA1.csv").read_text().splitlines(keepends=True)
    shifted = "".join(line.partition(",")[2] for line in (first, *rest))
    sheet = "slide,kind,tma_map\n../scans/TMA1.svs,tma,shifted.csv\n"
    home = folder / "misfit"
    write_files(home, {"shifted.csv": shifted, "sheet.csv": sheet})
    said = histoprog(home, "run --input sheet.csv --clinical ../clinical.csv", succeeds=False)
    assert "The run cannot start:\n  - sheet.csv, row 2: " in said
    assert set(trace(home / "results").process) == {"PLAN", "FIND_CORES"}
    shown = list(home.glob("results/stopped/TMA1.*"))
    assert {path.suffix for path in shown} == {".csv", ".jpg"}
    assert all(path.name in said for path in shown)
