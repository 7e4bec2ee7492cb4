"""What users stored with commit 562f608 still opens, and gives the scores that it gave then.

That commit made everything in version_1/, from the cores of `simulate_regions(patients=48)` and a
one-layer ViT with random weights. Forty patients trained model/ and dover/, and features/ holds two
cores of each of the other eight. The two slides are `render`ed squares of clean tissue that reach
past the last whole tile, so that no rule of QC decides a score. scores/ holds what the calls below
gave at that commit, and arms.json and encoders.json its two tables. Never write these files again:
a new format gets a folder of its own.
"""

import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from edited_arms import edit_every_arm
from histoprog.atlas.composition import memberships, soft_counts
from histoprog.cli.app import app
from histoprog.encoders.table import ENCODERS
from histoprog.formats.atlas import Atlas
from histoprog.formats.model import FrozenArm
from stages import Run, plan, read_csv

STORED = Path(__file__).parent / "version_1"
ROW = ["task", "arm", "patient_id", "slide_id"]
SURE_ARMS = "nuclei-hot,mean-hot,clusters-hot"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return shutil.copytree(STORED, tmp_path_factory.mktemp("released") / "stored")


def score_features(stored, out):
    given = {"model": str(stored / "model"), "qc_review": str(stored / "qc_review.csv")}
    return Run(out, stored / "features.csv", **given).measure().learn().table("predictions")


def score_slides(stored, out):
    """Not by nuclei-random, whose draw is seeded by the last bits of what this CPU measures."""
    given = {"model": str(stored / "dover"), "weights": str(stored / "encoder")}
    run = Run(out, stored / "slides.csv", **given, arms=SURE_ARMS, precision="float32")
    return run.measure().learn().table("predictions")


def count_clusters(stored, out):
    given = {"atlas": str(stored / "dover"), "cluster_review": str(stored / "cluster_review.csv")}
    run = Run(out, stored / "features.csv", **given, arms="clusters", folds=0)
    return run.measure().learn(refits=False).conclude().table("clr")


def predict(stored, out):
    """Four cores, as the training patients had."""
    files = sorted(map(str, stored.glob("features/D04[38]-*.h5")))
    options = ["--model", str(stored / "model"), "--out", str(out), "--horizons", "6,12,24"]
    options += ["--covariate", "age=71", "--covariate", "stage=III"]
    done = CliRunner().invoke(app, ["predict", *files, *options], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return pd.json_normalize(json.loads((out / "prediction.json").read_text())["results"])


def assert_as_released(found, name, keys, within=1e-4):
    """Later releases may add columns."""
    expected = read_csv(STORED / "scores" / f"{name}.csv")
    labels = dict.fromkeys([*keys, "risk_group"], "")
    found, expected = (
        table[expected.columns].fillna(labels).set_index(keys).sort_index()
        for table in (found, expected)
    )
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=0, atol=within)


def test_regression_and_attention_arms_score_stored_features_under_a_slide_review(stored, tmp_path):
    assert_as_released(score_features(stored, tmp_path), "features", ROW)


def test_dover_and_its_rivals_score_slides(stored, tmp_path):
    assert_as_released(score_slides(stored, tmp_path), "slides", ROW, within=0.01)


def test_the_atlas_and_its_review_give_the_same_log_ratios(stored, tmp_path):
    assert_as_released(count_clusters(stored, tmp_path), "log_ratios", ["patient_id"])


def test_a_patient_gets_the_same_risk_groups_and_chances_of_survival(stored, tmp_path):
    assert_as_released(predict(stored, tmp_path), "patient", ["task", "arm", "slide_id"])


def test_no_score_follows_the_table_of_arms(stored, tmp_path, monkeypatch):
    edit_every_arm(monkeypatch)
    assert_as_released(score_features(stored, tmp_path / "a"), "features", ROW)
    assert_as_released(score_slides(stored, tmp_path / "b"), "slides", ROW, within=0.01)


def test_every_released_arm_is_given_the_row_that_it_had():
    stored = json.loads((STORED / "model/arms/mean.json").read_text())
    for name, row in json.loads((STORED / "arms.json").read_text()).items():
        found = FrozenArm.model_validate(stored | {"arm": name})
        assert asdict(found.row) == row | {
            "with_mean": False,
            "pseudo_count": 0.05,
            "slide_encoder": "mean",
            "site": False,
        }
        assert FrozenArm.model_validate_json(found.model_dump_json()) == found


def test_a_released_encoders_name_keeps_its_meaning():
    """A model stores only the name, so a network that embeds otherwise needs a new one."""
    for name, row in json.loads((STORED / "encoders.json").read_text()).items():
        assert ENCODERS[name].model_dump(mode="json", include=set(row)) == row


def test_a_level_that_ran_away_in_training_is_warned_of(stored, tmp_path):
    def notes(model):
        return " ".join(plan(stored / "features.csv", model=str(model)).notes)

    path = shutil.copytree(stored / "model", tmp_path / "model") / "arms/clinical.json"
    arm = json.loads(path.read_text())
    arm["survival"]["log_hazard"]["weights"][0][-1] = -60
    path.write_text(json.dumps(arm))
    assert "hazard ratio for stage III is near 0" in notes(tmp_path / "model")
    assert "hazard ratio" not in notes(stored / "model")


def test_an_atlas_is_as_soft_as_its_own_file_says(stored, tmp_path):
    atlas = Atlas.read(stored / "model/atlas.h5")
    assert atlas.header.softness == 0.25
    replace(atlas, header=atlas.header.model_copy(update={"softness": 1e9})).write(
        tmp_path / "a.h5"
    )
    shares = soft_counts(memberships(Atlas.read(tmp_path / "a.h5"), atlas.centre[None]))
    assert shares == pytest.approx(1 / len(atlas.centroids))
