"""The real pipeline under Nextflow, started as a user starts it."""

import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from cohorts import write_sheet
from histoprog.simulate.canvas import write_pyramid
from pipelines import ROOT, histoprog
from stages import read_csv


def first_feature(results, slide_id):
    with h5py.File(results / "features" / f"{slide_id}.h5") as file:
        return file["features"][0, 0]


def write_features(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["features"] = [[value, 20, 21], [22, value, 23]]
        file["coords"] = [[0, 0], [256, 0]]


def install_wheel(folder):
    uv = shutil.which("uv", path=Path(sys.executable).parent)
    install = [uv, "pip", "install", "--python", sys.executable, "--no-deps", "--compile-bytecode"]
    subprocess.run([*install, "--quiet", "--target", folder, ROOT], check=True)
    return str(folder)


def test_a_wheels_pipeline_takes_any_file_name_and_id_and_notices_a_swap_on_resume(tmp_path):
    site = install_wheel(tmp_path / "site")
    names = [
        "s[1]",
        "s1",
        "$HOME",
        "*",
        "a?{b,c}",
        "-é 'q\" `id`;#&",
        "t\tb\\n",
        "007",
        "7",
        "1e3",
        "NA",
    ]
    files = [f"{'in [x]' if n < 4 else 'in'}/{name}.h5" for n, name in enumerate(names)]
    for number, name in enumerate(files):
        write_features(tmp_path / name, number)
    ids = [name.replace("\t", "").replace("\\", "") for name in names]
    for order in (files, [*files[:-2], files[-1], files[-2]]):
        write_sheet(tmp_path / "sheet[1].csv", {"slide_id": ids, "features": order, "mpp": 1})
        command = "run --input sheet[1].csv --outdir 2024.10 --until features -resume"
        log = histoprog(tmp_path, command, LC_ALL="C", PYTHONPATH=site)
        assert "site/histoprog/pipeline/main.nf" in log
        assert [first_feature(tmp_path / "2024.10", i) for i in ids] == list(
            map(files.index, order)
        )
    listed = pd.read_csv(tmp_path / "2024.10/slides.csv", dtype=str, keep_default_na=False)
    assert {name.removeprefix("'") for name in listed.slide_id} == set(ids)


def test_all_mistakes_are_listed_before_any_slide_is_read(tmp_path):
    (tmp_path / "sheet.csv").write_text(
        "slide,patient_id,time,event\ngone.svs,P,-1,2\nx.mrxs,Q,,\n"
    )
    (tmp_path / "x.mrxs").touch()
    log = histoprog(tmp_path, "run --input sheet.csv --fold 3 --weights lost", succeeds=False)
    assert f"{tmp_path}/x/, is missing" in log
    assert "--weights is lost" in log
    for words in ("Did you mean --folds", 'row 2: "time"', "--event_value 2", "no file at"):
        assert words in log
    assert "Traceback" not in log
    assert log.count("Submitted") == 1


def test_having_no_good_slide_fails_the_run_and_still_lists_them(tmp_path):
    write_pyramid(tmp_path / "blank.svs", np.full((900, 900, 3), 244, np.uint8), 1)
    (tmp_path / "cut.svs").write_bytes((tmp_path / "blank.svs").read_bytes()[:2000])
    write_sheet(tmp_path / "sheet.csv", {"slide": ["blank.svs", "cut.svs"]})
    command = "run --input sheet.csv --encoder resnet18"
    log = histoprog(tmp_path, command, succeeds=False, HISTOPROG_OBJECT_STORE="1")
    slides = read_csv(tmp_path / "results/slides.csv")
    assert slides.status.tolist() == ["excluded", "unreadable"]
    assert slides.tiles.sum() == 0
    assert "No development slide is usable" in log
    # As in the cloud profiles, where an empty output would be lost.
    assert list(tmp_path.glob("work/*/*/features/.keep"))
    assert not list(tmp_path.glob("results/**/.keep"))


def test_help_lists_parameters_with_their_defaults(tmp_path):
    assert "[dinov2-small]" in histoprog(tmp_path, "run --help")
    assert not (tmp_path / "results").exists()
