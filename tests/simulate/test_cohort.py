import numpy as np
import openslide
import pandas as pd
import pytest
from lifelines.utils import concordance_index
from PIL import Image
from sklearn.metrics import roc_auc_score

from histoprog.simulate.cohort import Truth, draw_patient, simulate_cohort
from histoprog.simulate.tissue import PATTERNS


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return simulate_cohort(tmp_path_factory.mktemp("study"), patients=3, external=1, mpp=4).parent


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*.*")}


def outcomes(effect):
    patients = [draw_patient(number, "development", 0, 3.2, effect) for number in range(200)]
    return pd.DataFrame([patient.columns | patient.planted.shares for patient in patients])


def concordance_and_auc(table):
    safety = table["lymphocytes"] - table["solid tumour"]
    return (
        concordance_index(table.time, safety, table.event),
        roc_auc_score(table.label == "sarcomatoid", table["spindle cells"] - table["glands"]),
    )


def test_the_sheet_has_a_row_for_each_slide(study):
    sheet = pd.read_csv(study / "samplesheet.csv")
    assert list(sheet.patient_id) == ["P001", "P002", "P002", "P003", "P004"]
    assert list(sheet.cohort) == ["development"] * 4 + ["external"]
    assert {study / slide for slide in sheet.slide} == set((study / "slides").iterdir())


def test_a_patients_slides_share_one_outcome(study):
    sheet = pd.read_csv(study / "samplesheet.csv")
    assert len(sheet.drop_duplicates(["patient_id", "time", "event", "label"])) == 4


def test_the_map_marks_where_the_slide_has_tissue(study):
    layout = Image.open(study / "truth" / "P001-A.png")
    with layout, openslide.OpenSlide(study / "slides" / "P001-A.svs") as slide:
        stained = np.asarray(slide.get_thumbnail(layout.size))[..., 1] < 220
        assert np.mean(stained == (np.asarray(layout) > 0)) > 0.97


def test_true_shares_pool_the_maps_of_a_patients_slides(study):
    truth = Truth.read(study / "truth" / "truth.json")
    maps = np.array([Image.open(study / "truth" / f"P002-{block}.png") for block in "AB"])
    assert [pattern.name for pattern in truth.patterns.values()] == list(PATTERNS)
    assert truth.patients["P002"].shares == pytest.approx(
        {pattern.name: np.mean(maps[maps > 0] == at) for at, pattern in truth.patterns.items()}
    )


def test_the_same_seed_writes_the_same_bytes(study, tmp_path):
    simulate_cohort(tmp_path, patients=3, external=1, mpp=4)
    assert contents(tmp_path) == contents(study)


def test_another_seed_writes_another_slide(study, tmp_path):
    simulate_cohort(tmp_path, patients=1, mpp=4, seed=1)
    slide = "slides/P001-A.svs"
    assert (tmp_path / slide).read_bytes() != (study / slide).read_bytes()


def test_the_planted_patterns_drive_outcomes():
    table = outcomes(effect=1)
    assert concordance_and_auc(table) == pytest.approx((0.8, 0.95), abs=0.04)
    assert table.event.mean() == pytest.approx(0.7, abs=0.07)


def test_without_an_effect_tissue_predicts_nothing():
    assert concordance_and_auc(outcomes(effect=0)) == pytest.approx((0.5, 0.5), abs=0.08)
