"""What `-resume` runs again. Stubs have the real inputs, so they show it without the work."""

import json
import shutil
from collections import Counter

import pandas as pd
import pytest

from cohorts import write_sheet
from histoprog.pipeline import digests
from histoprog.pipeline.stage import staged
from pipelines import ROOT, histoprog, tasks_in_process, tasks_under_nextflow, trace, write_files

SLIDES = {
    "s[1] $x.mrxs": "index",
    "s[1] $x/Slidedat.ini": "settings",
    "s[1] $x/Data*é.dat": "pixels",
    "series/a?.dcm": "level 0",
    "series/b.DCM": "level 1",
    "series/c.dcm": "another series",
    "series/1.2.840": " " * 128 + "DICM",
    "series/notes.txt": "not a slide",
    "series/README": "not a slide",
    "1.vms": "[Virtual Microscope Specimen]\r\nNoLayers=1\r\nImageFile(1,0)=1(1,0).jpg\r\n",
    "1(1,0).jpg": "pixels",
    **{f"{number}.svs": "plain" for number in (0, 2, 5, 7)},
    **{f"{number}.h5": "features" for number in (7, 8)},
    "8.npy": "vector",
}
NAMED = ["s[1] $x.mrxs", "series/a?.dcm", "series/c.dcm", "0.svs", "1.vms", "2.svs", "5.svs"]
EMBEDDED = {"slide": ["7.svs", ""], "features": ["7.h5", "8.h5"], "patient_id": ["7", "8"]}
EMBEDDED |= {"vector": ["", "8.npy"]}
KILL_NEXTFLOW = """
process { withName: EMBED { maxForks = 1; afterScript = 'touch killed; kill -9 $PPID; exit 1' } }
"""
OPTIONS = "--input sheet.csv --weights w --batch_slides 5 --folds 0 --max_tiles 50"


class Study:
    def __init__(self, folder):
        self.folder = folder
        for name in ("python", "bin", "conf", "modules", "subworkflows"):
            shutil.copytree(ROOT / name, folder / "clone" / name)
        for name in ("main.nf", "nextflow.config", "nextflow_schema.json"):
            shutil.copy(ROOT / name, folder / "clone")
        write_files(folder, SLIDES | {"w/config.json": "a", "w/model.safetensors": "a"})

    def resume(self, slides, options="", outdir="results", succeeds=True, **columns):
        """Count the tasks that ran, by process."""
        rows = {"slide": NAMED[:slides], "patient_id": NAMED[:slides], "time": 5, "event": 1}
        table = pd.DataFrame(rows | {"age": 60} | columns)
        write_sheet(self.folder / "sheet.csv", pd.concat([table, pd.DataFrame(EMBEDDED)]))
        command = f"run {OPTIONS} -stub-run -resume"
        path = str(self.folder / "clone/python")
        histoprog(self.folder, f"{command} --outdir {outdir} {options}", succeeds, PYTHONPATH=path)
        tasks = trace(self.folder / outdir) if succeeds else None
        return Counter() if tasks is None else Counter(tasks.process[tasks.status == "COMPLETED"])


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    study = Study(tmp_path_factory.mktemp("resume"))
    assert study.resume(6)["QC"] == 3
    return study


def test_a_plain_study_is_wired_as_the_runner_wires_it(study):
    tasks = tasks_under_nextflow(study.folder)
    assert tasks == tasks_in_process(study.folder, OPTIONS)
    stages = {task[0] for task in tasks}
    assert {"fetch-weights", "import-features", "import-vectors", "embed-shown"} < stages


def test_a_task_finds_a_slides_companions_beside_it_by_their_true_names(study):
    seen = {}
    for task in {masks.parent for masks in study.folder.glob("work/*/*/slides/../masks")}:
        for number, source in enumerate(json.loads((task / ".command.in").read_text())["sources"]):
            slide = staged(task / "slides", number + 1)
            assert slide.name == source["path"].split("/")[-1]
            files = (path for path in slide.parent.rglob("*") if path.is_file())
            seen[slide.name] = {
                str(p.relative_to(slide.parent)): p.read_bytes().decode() for p in files
            }
    series = {name: SLIDES[f"series/{name}"] for name in ("a?.dcm", "b.DCM", "c.dcm", "1.2.840")}
    assert seen["1.vms"] == {name: SLIDES[name] for name in ("1.vms", "1(1,0).jpg")}
    assert seen["a?.dcm"] == seen["c.dcm"] == series
    assert seen[NAMED[0]] == {name: text for name, text in SLIDES.items() if "$x" in name}
    assert seen["0.svs"] == {"0.svs": "plain"}


def test_each_change_reruns_only_what_depends_on_it(study):
    ran = study.resume(6, "--queue q --account a", "other", age=[61] + [60] * 5, event=[0, 1] * 3)
    assert set(ran) == {
        "PLAN",
        "PLAN_AFTER_QC",
        "DESCRIBE_CLUSTERS",
        "REGRESSION",
        "EVALUATE",
        "REPORT",
    }

    ran = study.resume(7, "--until features")
    assert (ran["QC"], ran["EMBED"], ran["FETCH_WEIGHTS"]) == (1, 1, 0)

    # The plan is repeated only because a library has appeared.
    library = {"clone/python/new-1.dist-info/METADATA": "Name: new\nVersion: 1"}
    write_files(study.folder, {"w/model.safetensors": "b", "s[1] $x/Data*é.dat": "scanned again"})
    write_files(study.folder, library)
    ran = study.resume(7, "--until features")
    assert (ran["QC"], ran["EMBED"], ran["FETCH_WEIGHTS"], ran["PLAN"]) == (1, 2, 1, 1)

    code = study.folder / "clone/python/histoprog/pipeline/stages/embed.py"
    code.write_text(code.read_text().replace("def run(", "def run(  # edited"))
    (study.folder / "kill.config").write_text(KILL_NEXTFLOW)
    study.resume(7, "--until features -c kill.config", succeeds=False)
    ran = study.resume(7, "--until features")
    assert (ran["QC"], ran["TILE"], ran["EMBED"], ran["FETCH_WEIGHTS"]) == (0, 0, 2, 0)
    (killed,) = study.folder.glob("work/*/*/killed")
    used = study.folder.glob("work/*/*/features")
    assert killed.parent not in {path.readlink().parent for path in used if path.is_symlink()}


@pytest.mark.parametrize(
    ("library", "stages"),
    [
        ("openslide-bin", {"qc", "embed"}),
        ("torch", {"embed"}),
        ("numba", {"atlas", "describe-clusters"}),
        ("typer", set()),
    ],
)
def test_a_stage_follows_the_versions_of_its_own_libraries(monkeypatch, library, stages):
    chosen = ("qc", "embed", "atlas", "describe-clusters", "summarise-qc")

    def digests_with(upgraded):
        monkeypatch.setattr(digests, "_version", lambda name: 1 + (name == upgraded))
        return {(s, digests.stage_digest.__wrapped__(s)) for s in chosen}

    assert {stage for stage, _ in digests_with(library) - digests_with("")} == stages
