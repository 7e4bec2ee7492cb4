"""One vector for each slide, from any tool, as an arm."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

from cohorts import feature_cohort, write_sheet
from histoprog.cli.app import app
from histoprog.encoders.imported import BadFeaturesError
from histoprog.encoders.vectors import read_vector
from stages import Run, plan, read_csv

VECTOR = np.arange(6, dtype=np.float32)


def as_trident(path, vector, encoder="titan"):
    with h5py.File(path, "w") as file:
        file["features"], file["coords"] = vector, np.zeros((40, 2), int)
        file["features"].attrs["savetodir"] = f"job/20x_512px_0px_overlap/slide_features_{encoder}"


def as_stamp(path, vector):
    with h5py.File(path, "w") as file:
        file["feats"] = vector.astype(np.float16)
        file.attrs.update(encoder="prism", feat_type="slide", stamp_version="2.5.0")


def saved(wrap):
    return lambda path, vector: torch.save(wrap(torch.from_numpy(vector)[None]), path)


@pytest.mark.parametrize(
    ("name", "write", "encoder"),
    [
        ("trident.h5", as_trident, "titan"),
        ("stamp.h5", as_stamp, "prism"),
        ("chief.pt", saved(lambda row: row), None),
        ("gigapath.pt", saved(lambda row: {"layer_0_embed": -row, "last_layer_embed": row}), None),
        ("prism.pt", saved(lambda row: {"image_embedding": row.half(), "image_latents": 0}), None),
        ("plain.npy", np.save, None),
    ],
)
def test_each_tools_layout_is_read(tmp_path, name, write, encoder):
    write(tmp_path / name, VECTOR)
    vector, origin = read_vector(tmp_path / name)
    assert (vector.tolist(), origin.width, origin.encoder) == ([0, 1, 2, 3, 4, 5], 6, encoder)


@pytest.mark.parametrize(
    ("stored", "words"),
    [
        (np.empty(0), "without tissue"),
        (np.ones((40, 6)), 'tiles as "features"'),
        (np.zeros(6), "zeros"),
        (np.array([1, np.nan]), "NaN"),
        (np.array([b"a", b"b"]), "not up to"),
        (None, "damaged"),
    ],
)
def test_what_is_no_vector_is_refused(tmp_path, stored, words):
    path = tmp_path / "slide.h5"
    path.write_text("cut off") if stored is None else as_trident(path, stored)
    with pytest.raises(BadFeaturesError, match=words):
        read_vector(path)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The vectors show the time of death, and the tiles nothing. P000's vector is damaged."""
    home, rng = tmp_path_factory.mktemp("vectors"), np.random.default_rng(0)
    rows = pd.DataFrame(feature_cohort(home, 60, effect=0)).drop(columns="label").assign(event=1)
    for name, shown in {"titan": np.log(rows.time), "noise": 0 * rows.time}.items():
        (home / name).mkdir()
        for slide, value in zip(rows.slide_id, shown, strict=True):
            as_trident(home / name / f"{slide}.h5", rng.normal(size=6) + 2 * value * (VECTOR < 2))
    (home / "titan/P000.h5").write_text("cut off")
    write_sheet(home / "tiles.csv", rows)
    write_sheet(home / "bare.csv", rows.drop(columns="features"))
    return home


def study(home, name, sheet, vectors="titan", **more):
    return Run(home / "runs" / name, home / sheet, vector_path=f"{vectors}/SLIDE_ID.h5", **more)


@pytest.fixture(scope="module")
def alone(home):
    return study(home, "alone", "bare.csv", folds=3).learn().conclude()


@pytest.fixture(scope="module")
def beside(home):
    run = study(home, "beside", "tiles.csv", arms="mean,vector", folds=3)
    return run.run("evaluate", without=["atlas", "permutation-test"])


def test_vectors_alone_make_a_study(home, alone):
    assert alone.study.parameters.arms == "vector"
    assert alone.metric("vector", "c_index").value > 0.75
    assert alone.metric("vector", "c_index_p").value <= 0.05
    slides = read_csv(alone.folder / "slides.csv").set_index("slide_id")
    assert slides.status.value_counts().to_dict() == {"ok": 59, "unreadable": 1}
    null = study(home, "null", "bare.csv", "noise", folds=3).learn()
    assert null.metric("vector", "c_index_p").value > 0.05


def test_beside_tiles_a_bad_vector_costs_only_its_arm(home, alone, beside):
    assert beside.metric("vector", "c_index").value > 0.75 > beside.metric("mean", "c_index").value
    assert set(beside.table("predictions").query("patient_id == 'P000'").arm) == {"mean"}
    assert "no vector: the file is damaged" in read_csv(beside.folder / "slides.csv").reason[0]
    planned = plan(home / "tiles.csv", vector_path="titan/SLIDE_ID.h5")
    assert planned.parameters["arms"] == "clusters,mean,vector"


def test_a_new_patient_is_scored_by_the_mean_of_their_vectors(alone, beside, tmp_path):
    for name, vector in {"a": VECTOR, "b": VECTOR**2}.items():
        as_trident(tmp_path / f"{name}.h5", vector)
        np.save(tmp_path / f"{name}.npy", np.random.default_rng(int(vector[-1])).random((30, 12)))
    a, b, tiles = tmp_path / "a.h5", tmp_path / "b.h5", sorted(tmp_path.glob("*.npy"))

    def predict(run, *files):
        words = ["predict", "--model", run.folder / "final/model", "--out", tmp_path, *files]
        return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).output

    for run, files in [(alone, [a, b]), (beside, [*tiles, "--vector", a, "--vector", b])]:
        predict(run, *files)
        cox = run.json("final/model/arms/vector.json")["models"]["survival"]["linear"]
        standard = ((VECTOR + VECTOR**2) / 2 - cox["centre"]) / cox["scale"]
        score = json.loads((tmp_path / "prediction.json").read_text())["results"][-1]["score"]
        assert score == pytest.approx(standard @ cox["weights"][0] + cox["intercepts"][0])
    assert "pass --vector" in predict(beside, *tiles)
    as_trident(a, VECTOR, "chief")
    assert "the model learned from 6 numbers from titan" in " ".join(predict(alone, a).split())


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda path: as_trident(path, -VECTOR, "chief"), "1 like P002 have 6 numbers from chief"),
        (lambda path: as_trident(path, np.arange(9)), "1 like P002 have 9 numbers from titan"),
        (lambda path: as_trident(path, VECTOR + 1), "same content: P001 and P002"),
    ],
)
def test_mixed_or_repeated_vectors_stop_the_study(tmp_path, write, words):
    names = ["P000", "P001", "P002"]
    for number, name in enumerate(names):
        as_trident(tmp_path / f"{name}.h5", VECTOR + number)
    write(tmp_path / "P002.h5")
    rows = {"PATIENT": names, "FILENAME": [f"{name}.h5" for name in names], "time": 5, "event": 1}
    run = Run(tmp_path / "run", write_sheet(tmp_path / "s.csv", rows), vector_path="SLIDE_ID.h5")
    (problem,) = run.measure().json("qc_summary.json")["problems"]
    assert words in problem


def test_an_arm_without_its_files_is_refused(home):
    (problem,) = plan(home / "tiles.csv", arms="vector").problems
    assert 'needs a column "vector"' in problem
    (problem,) = plan(home / "bare.csv", arms="mean", vector_path="titan/SLIDE_ID.h5").problems
    assert "--arms vector" in problem
