"""What the profiles ask of a scheduler and a container engine, here played by shell scripts."""

import os
import re
import sys

import pytest
from typer.testing import CliRunner

from cohorts import write_sheet
from histoprog.cli.app import app
from pipelines import histoprog, programs, trace, write_files
from stages import job, plan

SBATCH = 'bash "$1" > .command.log 2>&1; echo "Submitted batch job $$"'
APPTAINER = """
while [[ $1 != *.sif ]]; do shift; done
shift
HISTOPROG_PYTHON=%s PYTHONPATH=%s NXF_TASK_WORKDIR=$PWD exec "$@"
"""


def test_only_gpu_tasks_ask_slurm_and_apptainer_for_a_gpu(tmp_path):
    engine = APPTAINER % (sys.executable, os.environ.get("PYTHONPATH", ""))
    path = programs(tmp_path, sbatch=SBATCH, squeue="", apptainer=engine)
    write_files(tmp_path, {"a.svs": "", "a.sif": "", "poll.config": "executor.pollInterval = 50"})
    write_sheet(tmp_path / "sheet.csv", {"slide": ["a.svs"]})
    options = "--container a.sif --queue short --gpu_queue fast --account lab -c poll.config"
    run = "run --input sheet.csv --until atlas -stub-run -profile gpu,slurm,apptainer"
    histoprog(tmp_path, f"{run} {options} --neighbours exact", PATH=path)

    asked = {}
    for task in trace(tmp_path / "results").itertuples():
        script = next(tmp_path.glob(f"work/{task.hash}*/.command.run")).read_text()
        assert re.search("apptainer exec .*/a.sif", script)
        asked[task.process] = set(
            re.findall(r"--nv|(?<=#SBATCH )-p \w+|--(?:account|gres)=\S+", script)
        )
    assert asked.pop("PLAN") == asked.pop("FETCH_WEIGHTS") == asked.pop("PLAN_AFTER_QC") == set()
    with_gpu = {"-p fast", "--account=lab", "--gres=gpu:1", "--nv"}
    assert asked.pop("EMBED") == asked.pop("EMBED_SHOWN") == asked.pop("ATLAS") == with_gpu
    assert asked["QC"] == {"-p short", "--account=lab"}
    assert all(options == asked["QC"] for options in asked.values())


@pytest.mark.parametrize(("search", "device"), [({}, "cpu"), ({"neighbours": "exact"}, "cuda")])
def test_an_atlas_uses_a_gpu_only_for_the_exact_search(tmp_path, search, device):
    sheet = write_sheet(tmp_path / "sheet.csv", {"slide": ["a.svs"]})
    assert job(plan(sheet, device="cuda", until="atlas", **search), "atlas")["device"] == device


def test_a_missing_image_is_one_error_before_any_job(tmp_path):
    path = programs(tmp_path, podman="echo no such image; exit 125")
    log = histoprog(tmp_path, "run -profile test,podman --container gone", False, PATH=path)
    assert log.count("--container is gone, which podman neither has nor can pull") == 1
    assert "Submitted" not in log


def test_a_gpu_that_is_asked_for_and_absent_fails_the_task(tmp_path, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    sheet = write_sheet(tmp_path / "sheet.csv", {"slide": ["a.svs"]})
    monkeypatch.chdir(tmp_path)
    (task,) = plan(sheet, device="cuda").tasks["embed"]
    done = CliRunner().invoke(app, ["embed", "-"], input=task.job)
    assert done.exit_code == 1
    assert "this task sees no GPU" in done.output
