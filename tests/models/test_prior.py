"""A level of a covariate in which nobody has the event."""

import numpy as np
import pytest
import statsmodels.api as sm
from statsmodels.duration.hazard_regression import PHReg

from histoprog.cohort.follow_up import Survival
from histoprog.cohort.labels import Labels
from histoprog.evaluation.adjusted import adjusted_ratios
from histoprog.evaluation.scored import Scored
from histoprog.formats.predictions import Prediction
from histoprog.models.arms import ARMS
from histoprog.models.baseline import fit_baseline
from histoprog.models.fitting import regress
from outcomes import SUBTYPE, SURVIVAL, followed

N, RNG = 400, np.random.default_rng(0)
AGE, LATE, SPARED = RNG.normal(60, 12, N), RNG.random(N) < 0.2, np.arange(N) < 12
X = np.column_stack([AGE, LATE, SPARED])
DEATH, SEEN = RNG.exponential(150 * np.exp(-0.03 * (AGE - 60) - 1.6 * LATE)), RNG.uniform(0, 90, N)
DIED = (DEATH <= SEEN) & ~SPARED
OUTCOME = Survival(np.where(DIED, DEATH, SEEN), DIED)
# Greenland and Mansournia's prior data: for each term, one event and one non-event at its step.
STEPS = np.diag([AGE.std(), 1, 1])


def cox_with_prior_data():
    rows = [row for step in STEPS for row in (step, 0 * step, 0 * step, step)]
    time, event = np.append(OUTCOME.time, [1, 2] * 6), np.append(DIED, [1, 0] * 6)
    strata = np.append(np.full(N, 6), np.arange(6).repeat(2))
    return PHReg(time, np.vstack([X, rows]), event, strata=strata).fit()


def per_unit(linear):
    return np.array(linear.weights[0]) / linear.scale


def test_cox_agrees_with_statsmodels_on_prior_data():
    model = regress(SURVIVAL, ARMS["clinical"], X, OUTCOME, 0, free=3)
    assert per_unit(model) == pytest.approx(cox_with_prior_data().params, abs=2e-3)


def test_logistic_agrees_with_statsmodels_on_prior_data():
    truth = Labels(np.where(DIED, "B", "A"), np.arange(N))
    model = regress(SUBTYPE, ARMS["clinical"], X, truth, 0, free=3)
    design = np.column_stack([np.vstack([X, STEPS, STEPS]), np.arange(N + 6) < N])
    expected = sm.Logit(np.append(DIED, [1] * 3 + [0] * 3), design).fit(disp=False).params
    assert per_unit(model) == pytest.approx(expected[:3], abs=2e-3)


@pytest.mark.parametrize("image_columns", [0, 5])
def test_an_old_patient_of_late_stage_is_at_high_risk_despite_that_level(image_columns):
    x = np.hstack([X, np.random.default_rng(1).normal(size=(N, image_columns))])
    model = regress(SURVIVAL, ARMS["composition-clinical"], x, OUTCOME, 0, free=3)
    baseline = fit_baseline(model(x)[:, 0], OUTCOME, None)
    (score,) = model(np.array([[85, 1, 1] + [0] * image_columns]))
    assert -3 < per_unit(model)[2] < 0
    assert score > baseline.median
    assert baseline.survival(score, 60) < 0.7


@pytest.mark.parametrize("level", [{0: "2", 1: "G1"}, {0: 0.0, 1: 1.0}])
def test_the_table_of_ratios_bounds_it_and_leaves_the_other_terms_unpenalised(level):
    ids = [f"{number:03}" for number in range(N)]
    names = {"cohort": "abroad", "split": "held_out", "task": "survival", "fold": "final"}
    rows = [Prediction(**names, arm="clinical", patient_id=patient, score=0) for patient in ids]
    columns = {"age": AGE.tolist(), "late": (1.0 * LATE).tolist(), "grade": map(level.get, SPARED)}
    covariates = {name: dict(zip(ids, own, strict=True)) for name, own in columns.items()}
    *others, grade = adjusted_ratios(
        {"clinical": Scored.join(followed(ids, OUTCOME), rows, [])}, covariates, ARMS
    )
    plain = PHReg(OUTCOME.time[~SPARED], X[~SPARED, :2], DIED[~SPARED]).fit()
    assert [term.ratio for term in others] == pytest.approx(np.exp(plain.params), rel=1e-3)
    expected = cox_with_prior_data()
    assert grade.note.startswith("penalised")
    assert np.log([grade.ratio, grade.ci_low, grade.ci_high]) == pytest.approx(
        [expected.params[2], *expected.conf_int()[2]], abs=1e-3
    )
