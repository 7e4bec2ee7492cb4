"""The Python API, on one study with a planted truth."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.metrics import concordance_index_censored
from threadpoolctl import threadpool_info, threadpool_limits

import histoprog
from cohorts import CENTRES, feature_cohort, write_sheet
from histoprog import HistoprogError
from histoprog.atlas import discovery
from histoprog.slides.reader import open_slide
from stages import Run

RELEASED = Path(__file__).parents[1] / "released/version_1"


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    home = tmp_path_factory.mktemp("api")
    rows = pd.DataFrame(feature_cohort(home, 90, external=20))
    rows.loc[[0, 1, 2], "patient_id"] = ["007", "=1+1", "NA1"]
    rows["features"] = [str(home / path) for path in rows.features]
    return rows


@pytest.fixture(scope="module")
def run(rows, tmp_path_factory):
    home = tmp_path_factory.mktemp("study")
    sheet = write_sheet(home / "sheet.csv", rows)
    return Run(home / "run", sheet, input=str(sheet), folds=3).learn(refits=False).conclude()


@pytest.fixture(scope="module")
def results(run):
    return histoprog.read_results(run.published())


def metric(table, name, cohort="development"):
    (row,) = table.query(
        "metric == @name and cohort == @cohort and split == 'held_out'"
    ).itertuples()
    return row


def test_importing_the_package_loads_no_library():
    program = "import sys, histoprog; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"torch", "numpy", "pandas", "pydantic"} & set(loaded)
    assert all(getattr(histoprog, name).__doc__ for name in dir(histoprog))


def test_results_give_ids_back_as_they_were_typed(results, rows):
    assert (
        set(results.predictions.patient_id) == set(results.slides.patient_id) == {*rows.patient_id}
    )
    with pytest.raises(HistoprogError, match=r"no subgroups\. It has .*atlas/clr"):
        results.table("subgroups")
    with pytest.raises(HistoprogError, match="no study in"):
        histoprog.read_results(results.folder / "model")


def test_anndata_has_each_patients_tiles_and_held_out_score(results, rows):
    data = results.to_anndata()[rows.patient_id]
    assert data.X.sum(axis=1).tolist() == [len(np.load(path)) for path in rows.features]
    own = results.predictions.query("patient_id == '=1+1' and task == 'survival' and arm == 'mean'")
    assert data.obs.survival_mean["=1+1"] == own.score.item()


def test_a_model_gives_an_external_patient_the_studys_scores(results, rows):
    found = histoprog.load_model(results.folder).predict(rows.features[100], horizons=[12])
    expected = results.predictions.query("patient_id == 'P100'")
    both = found.merge(expected, on=["task", "arm"])
    assert len(both) == 4
    np.testing.assert_allclose(both.score_x, both.score_y)
    assert found.query("task == 'survival'")["survival@12"].between(0, 1).all()


def test_a_model_warns_of_a_training_slide_and_declines_a_scrap(results, rows, tmp_path):
    with pytest.warns(UserWarning, match="trained on"):
        results.model.predict([rows.features[5]])
    np.save(tmp_path / "scrap.npy", np.load(rows.features[100])[:2])
    with pytest.raises(HistoprogError, match="too little tissue"):
        results.model.predict(tmp_path / "scrap.npy")


def test_a_slide_is_tiled_on_a_grid_and_embedded_with_the_settings_given():
    stored = histoprog.EmbeddedSlide.read(next(RELEASED.glob("features/*.h5")))
    slide = sorted(RELEASED.glob("slides/*"))[0]
    chosen = stored.origin.parameters | {"weights": RELEASED / "encoder", "precision": "float32"}
    found = histoprog.embed(slide, **chosen)
    assert found.origin == stored.origin
    assert found.features.shape == (len(found.coords), stored.features.shape[1])
    with open_slide(slide) as scan:
        assert found.side == round(stored.origin.tiling.tile_um / scan.mpp)
    assert set(np.diff(np.unique(found.coords[:, 0]))) == {found.side}
    with pytest.raises(HistoprogError, match="gives no tile"):
        histoprog.embed(RELEASED / "slides.csv", **chosen)


def test_a_studys_atlas_counts_tiles_as_its_table_does(results, rows):
    counts = results.atlas.composition(np.load(rows.features[100]))
    expected = results.compositions.set_index("patient_id").loc["P100", counts.index]
    assert counts.tolist() == expected.tolist()
    with pytest.raises(HistoprogError, match="made from 12 numbers"):
        results.atlas.assign(np.zeros((3, 5)))


def test_a_new_atlas_finds_the_planted_patterns_and_is_stored_whole(rows, tmp_path):
    slides = [np.load(path) for path in rows.features]
    histoprog.Atlas.fit(slides[:60], resolution=0.5).write(tmp_path / "atlas.h5")
    atlas, unseen = histoprog.Atlas.read(tmp_path), np.concatenate(slides[60:])
    assert adjusted_rand_score(unseen.argmax(axis=1), atlas.assign(unseen)) > 0.95
    assert np.abs(atlas.centroids[atlas.assign(CENTRES)] - CENTRES).max() < 0.5


def test_a_studys_predictions_are_judged_as_the_study_judged_them(results, run):
    found = histoprog.evaluate(results.folder / "predictions.csv", run.sheet, bootstraps=200)
    keys = ["cohort", "split", "task", "arm", "metric"]
    both = found.metrics.merge(results.metrics, on=keys).query("metric in ['c_index', 'auc']")
    assert len(both) == 8
    for column in ("value", "ci_low"):
        np.testing.assert_allclose(both[f"{column}_x"], both[f"{column}_y"])
    np.testing.assert_allclose(found.comparisons.difference, results.comparisons.difference)


def test_any_tools_scores_get_scikit_survivals_c_index_and_scikit_learns_auc(rows):
    scores = rows[["patient_id"]].assign(score=np.random.default_rng(0).random(len(rows)))
    outcomes = rows.set_index("patient_id")[["time", "event", "label"]]
    found = histoprog.evaluate(scores, outcomes.rename(columns={"time": "os"}), time_column="os")
    expected = concordance_index_censored(rows.event == 1, rows.time, scores.score)[0]
    assert metric(found.metrics, "c_index", "external").value == pytest.approx(expected)
    chances = rows[["patient_id"]].assign(p_A=scores.score, p_B=1 - scores.score)
    auc = metric(histoprog.evaluate(chances, outcomes).metrics, "auc", "external").value
    assert auc == pytest.approx(roc_auc_score(rows.label == "A", scores.score))


@pytest.mark.parametrize(
    ("scores", "words"),
    [
        ({"id": ["P010"], "score": [1]}, 'no column "patient_id"'),
        ({"patient_id": ["P010"], "score": ["high"]}, 'no number in "score"'),
        ({"patient_id": ["P010", "P010"], "score": [1, 2]}, "scores P010 again"),
        ({"patient_id": ["P010"], "score": [1], "split": ["train"]}, "held-out scores only"),
        ({"patient_id": ["P010", "P011"], "score": [1, 2], "fold": [1, None]}, 'no "fold"'),
        ({"patient_id": ["P010", "P011"], "score": [1, 2], "fold": [1, 2]}, "only within a fold"),
        ({"patient_id": ["P010"], "score": [1], "risk_group": [1]}, "neither low nor high"),
        ({"patient_id": ["p10"], "score": [1]}, "None of the predictions has an outcome"),
        ({"patient_id": ["P010"], "score": [1], "task": ["grade"]}, 'outcomes for "grade"'),
    ],
)
def test_predictions_that_cannot_be_judged_are_refused(rows, scores, words):
    with pytest.raises(HistoprogError, match=words):
        histoprog.evaluate(pd.DataFrame(scores), rows)


def test_an_external_cohort_with_numbers_for_labels_is_judged_and_the_unmatched_are_named(rows):
    outcomes = rows.assign(cohort="abroad", label=(rows.label == "B").astype(int))
    outcomes = outcomes.assign(label=outcomes.label.where(rows.index != 9))
    chances = rows[["patient_id", "slide_id"]].assign(p_1=np.linspace(0, 1, len(rows)))
    chances = chances.assign(p_0=1 - chances.p_1).set_index("patient_id", drop=False)
    with pytest.warns(UserWarning, match="No subtype is known of 1: P009"):
        found = histoprog.evaluate(chances, outcomes)
    known = outcomes.label.notna().to_numpy()
    expected = roc_auc_score(outcomes.label[known], chances.p_1[known])
    assert metric(found.metrics, "auc", "external").value == pytest.approx(expected)


def test_an_arm_of_ones_own_finds_the_planted_risk_and_subtype(results):
    cox = results.evaluate_arm(CoxPHSurvivalAnalysis(alpha=1), name="cox")
    assert metric(cox.metrics, "c_index").ci_low > 0.7
    assert metric(cox.metrics, "c_index", "abroad").n == 20
    assert set(cox.comparisons.reference) == {"clusters"}
    theirs = results.predictions.query("task == 'survival' and arm == 'mean'")
    assert cox.predictions[["patient_id", "fold"]].equals(
        theirs[["patient_id", "fold"]].reset_index(drop=True)
    )
    logistic = results.evaluate_arm(LogisticRegression(), task="subtype")
    assert metric(logistic.metrics, "auc").value > 0.85


class Copy(BaseEstimator):
    """Scores as a stored fold of the study does, if it is given that fold's own clusters."""

    def __init__(self, linear=None):
        self.linear = linear

    def fit(self, x, y):
        return self

    def predict(self, x):
        return x @ self.linear if x.shape[1] == len(self.linear) else np.zeros(len(x))


def test_an_arm_of_ones_own_gets_each_folds_own_clusters(results, run):
    linear = run.json("fold1/model/arms/clusters.json")["models"]["survival"]["linear"]
    own = results.evaluate_arm(
        Copy(np.divide(linear["weights"][0], linear["scale"])), "clusters"
    ).predictions
    theirs = results.predictions.query("task == 'survival' and arm == 'clusters' and fold == '1'")
    both = theirs.merge(own, on="patient_id")
    assert len(both) == 30
    assert np.ptp(both.score_x - both.score_y) < 1e-6 < np.ptp(both.score_x)


class Memory(BaseEstimator):
    """Knows the risk of every patient whom it, or any copy before it, was fitted on."""

    def fit(self, x, y):
        self.seen_ = getattr(self, "seen_", {}) | dict(zip(x.index, -y["time"], strict=True))
        return self

    def predict(self, x):
        return [self.seen_.get(patient, noise) for patient, noise in x.noise.items()]


def test_an_arm_of_ones_own_never_sees_a_held_out_outcome(results, rows):
    noise = pd.DataFrame({"noise": np.random.default_rng(1).random(len(rows))}, rows.patient_id)
    found = results.evaluate_arm(Memory(), noise)
    scores = found.predictions.set_index("patient_id").score
    assert scores.sort_index().tolist() == noise.noise.sort_index().tolist()
    assert metric(found.metrics, "c_index_p").value > 0.05


@pytest.mark.parametrize(
    ("change", "words"), [({"event": 1}, "other folds"), ({"time": range(1, 111)}, "other results")]
)
def test_a_changed_samplesheet_is_refused(results, rows, tmp_path, change, words):
    changed = write_sheet(tmp_path / "sheet.csv", rows.assign(**change))
    with pytest.raises(HistoprogError, match=words):
        results.evaluate_arm(Copy(np.ones(12)), samplesheet=changed)


def test_a_notebooks_threads_change_no_atlas(monkeypatch):
    seen = []
    monkeypatch.setattr(discovery, "discover", lambda *_: seen.extend(threadpool_info()))
    with threadpool_limits(2):
        histoprog.Atlas.fit([CENTRES])
    assert {pool["num_threads"] for pool in seen if pool["user_api"] == "blas"} == {1}
