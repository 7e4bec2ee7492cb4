"""A row that is added to the table of slide-level encoders, and nothing else, is a whole arm."""

import json
import runpy
from dataclasses import replace
from unittest import mock

import h5py
import numpy as np
import pytest
from typer.testing import CliRunner

from cohorts import write_sheet
from histoprog.cli.app import app
from histoprog.encoders.slide_level import SLIDE_ENCODERS, SlideEncoder
from histoprog.models import arms
from stages import Run, plan

TILES, UNPLACED = 20, "P59"


def maximum_of_the_top_row(tiles):
    if not tiles.placed:
        return None
    return np.concatenate(list(tiles.blocks()))[tiles.coords()[:, 1] == 0].max(axis=0)


def write_features(path, tiles, placed=True):
    with h5py.File(path, "w") as file:
        file["features"] = tiles
        if placed:
            file["coords"] = [(256 * (n % 10), 256 * (n // 10)) for n in range(TILES)]
            file["coords"].attrs["patch_size_level0"] = 256


@pytest.fixture(scope="module", autouse=True)
def trial_row():
    row = SlideEncoder("the largest of each feature", maximum_of_the_top_row, revision="1")
    with (
        mock.patch.dict(SLIDE_ENCODERS, peak=row),
        mock.patch.dict(arms.ARMS, runpy.run_path(arms.__file__)["ARMS"]),
    ):
        yield


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    """One tile of the top row shows the risk. A tile below it cancels that in the mean."""
    folder, rng, rows = tmp_path_factory.mktemp("peaks"), np.random.default_rng(0), []
    for number in range(60):
        name, risk, tiles = f"P{number:02}", rng.uniform(0, 6), rng.normal(size=(TILES, 4))
        tiles[[0, -1], 0] += 3 + risk, -3 - risk
        write_features(folder / f"{name}.h5", tiles, placed=name != UNPLACED)
        time = rng.exponential(1000) / np.exp(risk)
        rows.append({"patient_id": name, "features": f"{name}.h5", "time": time, "event": 1})
    return write_sheet(folder / "sheet.csv", rows)


@pytest.fixture(scope="module")
def trained(sheet):
    return Run(sheet.parent / "trained", sheet, arms="peak,mean", folds=3).learn(refits=False)


def test_only_the_new_arm_finds_what_was_planted(trained):
    assert trained.metric("peak", "c_index").value > 0.7
    assert trained.metric("mean", "c_index").value < 0.6


def test_a_slide_that_the_row_cannot_describe_gets_no_score(trained):
    assert set(trained.table("predictions").query("patient_id == @UNPLACED").arm) == {"mean"}


def test_the_frozen_arm_scores_a_new_slide_by_the_row(trained, tmp_path):
    model, tiles = trained.folder / "final/model", np.random.default_rng(1).normal(size=(TILES, 4))
    write_features(tmp_path / "new.h5", tiles)
    cox = trained.json("final/model/arms/peak.json")["models"]["survival"]["linear"]
    standard = (tiles[:10].max(axis=0) - cox["centre"]) / cox["scale"]
    by_hand = pytest.approx(standard @ cox["weights"][0] + cox["intercepts"][0], abs=1e-5)

    new = write_sheet(tmp_path / "new.csv", [{"patient_id": "new", "features": "new.h5"}])
    applied = Run(tmp_path / "applied", new, model=str(model)).learn()
    assert applied.table("predictions").query("arm == 'peak'").score.item() == by_hand

    command = ["predict", "--model", model, "--out", tmp_path, tmp_path / "new.h5"]
    CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)
    results = json.loads((tmp_path / "prediction.json").read_text())["results"]
    assert {each["arm"]: each["score"] for each in results}["peak"] == by_hand


def test_another_revision_of_the_row_refuses_the_model(trained, sheet, monkeypatch):
    stored = {arm: trained.json(f"final/model/arms/{arm}.json")["row"] for arm in ("peak", "mean")}
    assert stored["peak"]["slide_encoder"] == "peak@1"
    assert "slide_encoder" not in stored["mean"]
    monkeypatch.setitem(SLIDE_ENCODERS, "peak", replace(SLIDE_ENCODERS["peak"], revision="2"))
    (problem,) = plan(sheet, model=str(trained.folder / "final/model")).problems
    assert "needs the slide-level encoder peak@1" in problem
