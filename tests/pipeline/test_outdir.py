"""Runs that fail, die, make less or collide, one after another into one results folder.

They also show what needs no runs of its own: the pipeline is a wheel's, files and slides have
awkward names, and the folder is on another file system, so that every result is a copy.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import pytest

from cohorts import feature_cohort, write_sheet
from pipelines import ROOT, contents, histoprog, trace, write_files

OUTDIR = "2024.10"
STUDY = f"run --outdir {OUTDIR} --clinical clinical.csv --arms clusters --folds 2 -resume"
STUDY += " --permutations 19 --bootstraps 100 --umap_tiles 0 --batch_slides 30 --feature_files copy"
MINE = dict.fromkeys(("notes.txt", "figures/mine.svg", "model/arms/notes.txt"), "mine")
NAMES = ["s[1]", "s1", "$HOME", "*", "a?{b,c}", "-é 'q\" `id`;#&", "t\tb\\n", "007", "7", "1e3"]
NAMES += ["NA", "0123456789abcdef", *(f"P{number:03}" for number in range(12, 30))]
IDS = [name.replace("\t", "").replace("\\", "") for name in NAMES]
FILES = [f"{'in [x]' if n < 4 else 'in'}/{name}.h5" for n, name in enumerate(NAMES)]
FAILING_REPORT = """process { withName: REPORT {
    beforeScript = 'touch %(at)s/waiting; until [ -e %(at)s/go ]; do sleep 0.2; done; exit 1'
} }"""
KILLING_EVALUATION = "process { withName: EVALUATE { beforeScript = 'kill -9 $PPID; exit 1' } }"


def write_cohort(home):
    rows = feature_cohort(home, len(FILES))
    for row, name in zip(rows, FILES, strict=True):
        tiles = np.load(home / row["features"])
        (home / name).parent.mkdir(exist_ok=True)
        with h5py.File(home / name, "w") as file:
            file["features"] = tiles
            file["coords"] = 256 * np.argwhere(np.ones((8, 8)))[: len(tiles)]
    shutil.copy(home / FILES[-1], home / "copy.h5")
    outcomes = pd.DataFrame(rows)[["patient_id", "time", "event"]]
    write_sheet(home / "clinical.csv", outcomes)
    for name, files in {
        "sheet[1].csv": FILES,
        "twice.csv": ["copy.h5", *FILES[1:]],
        "swapped.csv": [*FILES[:-2], FILES[-1], FILES[-2]],
    }.items():
        columns = {"slide_id": IDS, "patient_id": outcomes.patient_id, "features": files, "mpp": 1}
        write_sheet(home / name, columns)


def install_wheel(folder):
    uv = shutil.which("uv", path=Path(sys.executable).parent)
    install = [uv, "pip", "install", "--python", sys.executable, "--no-deps", "--compile-bytecode"]
    subprocess.run([*install, "--quiet", "--target", folder, ROOT], check=True)


def features_of(source):
    with h5py.File(source) as file:
        return file["features"][:]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("outdir")
    write_cohort(home)
    install_wheel(home / "site")
    configs = {"fail.config": FAILING_REPORT % {"at": home}, "kill.config": KILLING_EVALUATION}
    write_files(home, configs | {"elsewhere/.keep": ""})
    with tempfile.TemporaryDirectory(dir="/dev/shm" if sys.platform == "linux" else None) as other:
        (home / OUTDIR).symlink_to(other)
        write_files(home / OUTDIR, MINE)
        yield home


@pytest.fixture(scope="module")
def runs(home):
    """What each run said, and what the results folder then held."""
    results = home / OUTDIR
    environment = {"PYTHONPATH": str(home / "site"), "LC_ALL": "C"}

    def run(options, succeeds=True):
        log = histoprog(home, f"{STUDY} {options}", succeeds, **environment)
        files = contents(results, without=("earlier", "unfinished"))
        return SimpleNamespace(
            log=log,
            files={name: files[name] for name in files.keys() - MINE.keys()},
            earlier={path.name: contents(path) for path in results.glob("earlier/*")},
            unfinished=contents(results / "unfinished"),
            trace=trace(results),
        )

    runs = SimpleNamespace()
    with ThreadPoolExecutor() as pool:
        first = pool.submit(run, "--input sheet[1].csv -c fail.config", succeeds=False)
        try:
            while not (first.done() or (home / "waiting").exists()):
                time.sleep(0.2)
            rival = f"run --input ../twice.csv --outdir ../{OUTDIR}"
            runs.refusal = histoprog(home / "elsewhere", rival, succeeds=False)
            runs.meanwhile = contents(results / "unfinished")
        finally:
            (home / "go").touch()
    runs.no_report = first.result()
    runs.finished = run("--input sheet[1].csv")
    runs.failed = run("--input twice.csv", succeeds=False)
    (results / "earlier").touch()
    runs.blocked = run("--input swapped.csv --until qc", succeeds=False)
    (results / "earlier").unlink()
    runs.partial = run("--input swapped.csv --until qc")
    runs.killed = run("--input sheet[1].csv --bootstraps 101 -c kill.config", succeeds=False)
    os.truncate(results / "unfinished/features/P020.h5", 100)
    runs.again = run("--input sheet[1].csv")
    return runs


def test_a_wheels_pipeline_takes_any_file_name_and_id(runs, home):
    assert "site/histoprog/nextflow/main.nf" in runs.finished.log
    for slide_id, name in zip(IDS, FILES, strict=True):
        published = features_of(BytesIO(runs.finished.files[f"features/{slide_id}.h5"]))
        assert published == pytest.approx(features_of(home / name), abs=0.01)
    slides = BytesIO(runs.finished.files["slides.csv"])
    listed = pd.read_csv(slides, dtype=str, keep_default_na=False).slide_id
    assert {name.removeprefix("'") for name in listed} == set(IDS)


def test_resuming_notices_that_two_slides_swapped_files(runs, home):
    published = features_of(BytesIO(runs.partial.files[f"features/{IDS[-1]}.h5"]))
    assert published == pytest.approx(features_of(home / FILES[-2]), abs=0.01)


def test_what_keeps_an_empty_folder_in_a_bucket_is_no_result(runs, home):
    assert list(home.glob("work/*/*/crops/.keep"))
    assert not [
        name for name in runs.failed.unfinished | runs.finished.files if name.endswith(".keep")
    ]


def test_results_appear_while_the_run_is_going(runs):
    assert runs.meanwhile == runs.no_report.files


def test_a_second_run_is_refused_and_leaves_the_first_alone(runs):
    assert "another run is using" in runs.refusal
    assert "Submitted" not in runs.refusal
    assert runs.no_report.trace.process.iloc[0] == "PLAN"


def test_a_study_whose_report_fails_publishes_all_else_and_is_marked(runs):
    files = dict(runs.no_report.files)
    assert b"failed" in files.pop("UNFINISHED.txt")
    of_the_report = ("report.html", "figures/", "paper/", "review/")
    assert files == {
        n: c for n, c in runs.finished.files.items() if not n.startswith(of_the_report)
    }
    assert {"features/P020.h5", "model/arms/clusters.json", "predictions.csv"} < files.keys()
    assert not runs.no_report.unfinished


def test_resuming_completes_it_in_place(runs):
    assert runs.finished.log.count("Submitted") == 1
    assert "report.html" in runs.finished.files
    assert "UNFINISHED.txt" not in runs.finished.files
    assert not runs.finished.earlier


def test_a_failed_rerun_leaves_the_finished_study_and_puts_its_own_results_beside_it(runs, home):
    assert "the same content" in runs.failed.log
    assert runs.failed.files == runs.finished.files
    assert runs.failed.trace.equals(runs.finished.trace)
    made = {"UNFINISHED.txt", "slides.csv", "report.html", "features/P020.h5"}
    assert made < runs.failed.unfinished.keys()
    assert f"What it made is in {home / OUTDIR}/unfinished" in runs.failed.log


def test_a_run_that_cannot_set_the_finished_study_aside_fails_and_leaves_it(runs):
    assert "could not all be moved" in runs.blocked.log
    assert runs.blocked.files == runs.finished.files


def test_a_run_that_makes_less_sets_the_finished_study_aside_whole(runs, home):
    assert runs.partial.earlier["1"] == runs.finished.files
    assert f"now in {home / OUTDIR}/earlier/1" in runs.partial.log
    assert not [name for name in runs.partial.files if name.startswith(("model", "atlas", "pred"))]
    assert not runs.partial.unfinished


def test_a_killed_run_leaves_the_finished_study(runs):
    assert runs.killed.files == runs.partial.files
    assert {"UNFINISHED.txt", "atlas/atlas.h5"} < runs.killed.unfinished.keys()


def test_the_first_settings_give_the_first_results_whole_and_the_users_files_stay(runs, home):
    assert "Submitted" not in runs.again.log
    assert runs.again.files == runs.finished.files
    assert runs.partial.files in runs.again.earlier.values()
    assert {name: (home / OUTDIR / name).read_text() for name in MINE} == MINE
    assert not list(home.glob(f"{OUTDIR}/pipeline_info/running/*"))
    assert not (home / OUTDIR / "unfinished").exists()


def test_an_edited_result_or_an_input_among_the_results_stops_the_run(runs, home):
    results = home / OUTDIR
    sheet = "features,mpp\nfeatures/a.h5,1\nfeatures/P020.h5,1\nunfinished/b.h5,1\n"
    write_files(results, {"atlas/clusters.csv": "named", "slides.csv": sheet})
    write_files(results, {"features/a.h5": "", "unfinished/b.h5": ""})
    before = contents(results)
    command = f"run --input {OUTDIR}/slides.csv --atlas {OUTDIR}/model --outdir {OUTDIR}"
    log = histoprog(home, command, succeeds=False)
    for name in ("clusters.csv", "a.h5", "slides.csv"):
        assert f"{name} is not as histoprog wrote it" in log
    for name in ("features/P020.h5", "model/atlas.h5", "unfinished/b.h5"):
        assert f"{name} is an input, and also a result" in log
    assert contents(results) == before


def test_a_run_on_another_machine_holds_the_folder_while_its_lease_changes(tmp_path):
    lease = "results/pipeline_info/running/1@1@node7-abcdef"
    write_files(tmp_path, {lease: ""})
    with ThreadPoolExecutor() as pool:
        second = pool.submit(histoprog, tmp_path, "run", succeeds=False)
        while not second.done():
            write_files(tmp_path, {lease: str(time.time())})
            time.sleep(0.2)
    assert "as process 1 on node7." in second.result()
