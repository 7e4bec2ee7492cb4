"""Any arm with the covariates, and the arm that knows only the site."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import histoprog
from cohorts import feature_cohort, write_sheet
from histoprog.cohort.follow_up import Survival
from histoprog.models.arms import ARMS
from histoprog.models.fitting import regress
from histoprog.models.logistic import solver
from outcomes import SURVIVAL
from stages import Run, job, plan


def planted(patients=300):
    """The first column is a covariate with a log ratio of 0.3, and the second a feature with 1."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(patients, 12))
    time = rng.exponential(size=patients) / np.exp(0.3 * x[:, 0] + x[:, 1])
    return x, Survival(time, np.ones(patients, bool))


def test_the_lasso_neither_drops_a_covariate_nor_counts_it_against_its_cap():
    x, outcome = planted()
    few = Survival(outcome.time, outcome.time <= np.sort(outcome.time)[18])
    (weights,) = regress(SURVIVAL, ARMS["nuclei-hot-clinical"], np.roll(x, 2, 1), few, 0, 3).weights
    assert np.flatnonzero(weights).tolist() == [0, 1, 2, 3]
    (weights,) = regress(SURVIVAL, ARMS["nuclei-hot-clinical"], x, outcome, 0, 1).weights
    assert weights[0] == pytest.approx(0.3, abs=0.1)


def test_the_unit_of_a_covariate_changes_no_score():
    x, outcome = planted()
    in_days = x * ([3650] + [1] * 11)
    scores = [regress(SURVIVAL, ARMS["mean-clinical"], v, outcome, 0, 1)(v) for v in (x, in_days)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)


def test_a_ridge_beside_a_covariate_is_scikit_learns():
    x, outcome = planted(2000)
    early = outcome.time < 1
    # A column that is a thousand times larger is as good as unpenalised.
    larger = np.array([1000] + [1] * 11)
    expected = LogisticRegression(C=1 / 200, solver="newton-cholesky").fit(x * larger, early)
    (found,) = solver(x, early[None], np.ones((1, len(x)), bool), 1, sparse=False)(0.1, 1e-4)
    assert found[:-1] == pytest.approx(expected.coef_[0] * larger, abs=2e-3)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """The image, age and the site each carry a prognosis. One site is only abroad."""
    folder, rng = tmp_path_factory.mktemp("adjusted"), np.random.default_rng(1)
    rows = pd.DataFrame(feature_cohort(folder, 120, external=60, effect=0.4))
    rows["age"], rows["site"] = rng.normal(60, 10, 180), ["good", "bad"] * 90
    rows.loc[[0, 1], "site"], rows.loc[170:, "site"] = "tiny", "new"
    harm = np.array([np.load(folder / path)[:, 0].mean() for path in rows.features])
    risk = 0.15 * (rows.age - 60) + 1.5 * harm / harm.std() + (rows.site == "bad")
    return folder, rows.assign(time=rng.exponential(100 / np.exp(risk)), event=1)


@pytest.fixture(scope="module")
def run(cohort):
    folder, rows = cohort
    more = {"covariates": "age", "folds": 0, "mil_width": 16, "mil_epochs": 6, "horizons": "12"}
    sheet = write_sheet(folder / "sheet.csv", rows)
    run = Run(folder / "run", sheet, arms="mean,mean-clinical,clam-clinical", **more)
    return run.measure().learn(refits=False).conclude()


@pytest.mark.parametrize("arm", ["mean-clinical", "clam-clinical"])
def test_an_arm_with_the_covariates_beats_either_alone(run, arm):
    abroad = run.table("metrics").query("cohort == 'abroad'").set_index("arm")
    c_index, auc = (abroad.value[abroad.metric == name] for name in ("c_index", "auc"))
    assert c_index[arm] > max(c_index["mean"], c_index["clinical"]) + 0.03
    assert auc[arm] > 0.75
    assert "With the image, as in mean-clinical, the C-index changes by +" in run.summary


def test_the_site_arm_runs_by_itself_and_gives_an_unknown_site_the_average(run, cohort):
    scores = run.table("predictions").query("arm == 'site' and task == 'survival'")
    by_site = scores.merge(cohort[1], on="patient_id").groupby("site").score
    assert by_site.nunique().tolist() == [1, 1, 1]
    assert by_site.mean()["good"] < -0.05 < 0.05 < by_site.mean()["bad"]
    assert by_site.mean()["new"] == pytest.approx(0, abs=1e-9)
    assert "tiny" not in (run.folder / "final/model/arms/site.json").read_text()


def test_a_frozen_model_scores_without_a_site(run, cohort):
    folder, rows = cohort
    model, patient = run.folder / "final/model", rows.iloc[150]
    said = histoprog.load_model(model).predict(
        folder / patient.features, covariates={"age": patient.age}
    )
    studied = run.table("predictions").query("patient_id == 'P150' and arm != 'site'")
    assert said.arm.tolist() == studied.arm.tolist()
    assert said.score.tolist() == pytest.approx(studied.score.tolist())
    for columns, wanted in [([], True), (["site"], False)]:
        sheet = write_sheet(folder / "new.csv", rows[120:].drop(columns=columns))
        assert ("site" in job(plan(sheet, model=str(model)), "evaluate")["arms"]) == wanted


def test_the_site_arm_needs_its_column_and_one_site_brings_none(cohort):
    folder, rows = cohort
    sheet = write_sheet(folder / "unsited.csv", rows.drop(columns="site"))
    assert plan(sheet, arms="mean,site").problems == [
        'The arm site needs a column "site". Add it, or drop the arm.'
    ]
    sheet = write_sheet(folder / "one.csv", rows.assign(site="A"))
    assert job(plan(sheet, arms="mean"), "evaluate")["arms"] == ["mean"]


def test_a_network_that_has_learned_noise_by_heart_does_not_drown_the_covariate(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for number, age in enumerate(rng.normal(size=160)):
        np.save(tmp_path / f"{number}.npy", rng.normal(size=(2, 200)).astype(np.float32))
        time, cohort = rng.exponential() / np.exp(age), "abroad" if number >= 100 else "development"
        rows.append({"features": f"{number}.npy", "patient_id": f"P{number}", "cohort": cohort})
        rows[-1] |= {"age": age, "time": time, "event": 1}
    more = {"covariates": "age", "folds": 0, "mil_width": 32, "mil_epochs": 4, "horizons": "1"}
    sheet = write_sheet(tmp_path / "sheet.csv", rows)
    run = Run(tmp_path / "run", sheet, arms="clam,clam-clinical", **more).measure().learn(1, False)
    assert run.metric("clam", "c_index", split="train").value > 0.65
    alone = run.metric("clinical", "c_index", "abroad").value
    assert run.metric("clam-clinical", "c_index", "abroad").value > alone - 0.02
