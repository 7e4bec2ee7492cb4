"""Time-dependent metrics and adjusted ratios, against scikit-survival and statsmodels."""

import numpy as np
import pytest
from sksurv import metrics
from sksurv.util import Surv
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import survdiff

from histoprog.cohort.follow_up import Survival, still_followed
from histoprog.evaluation.adjusted import adjusted_ratios
from histoprog.evaluation.concordance import Pairs
from histoprog.evaluation.horizons import Horizon
from histoprog.evaluation.scored import Scored
from histoprog.formats.predictions import Prediction
from histoprog.formats.settings import EvaluationSettings
from histoprog.models.arms import ARMS
from histoprog.models.baseline import fit_baseline
from histoprog.models.cox import logrank_z
from outcomes import followed

N = 300
RNG = np.random.default_rng(0)
RISK, AGE, STAGE = RNG.normal(size=N), RNG.normal(60, 10, N), RNG.choice(3, N, p=[0.5, 0.3, 0.2])
DEATH, SEEN = RNG.exponential(20 * np.exp(-RISK - 0.5 * STAGE)), RNG.uniform(0, 60, N)
OUTCOME = Survival(np.minimum(DEATH, SEEN), DEATH <= SEEN)
Y = Surv.from_arrays(OUTCOME.event, OUTCOME.time)
PATIENTS = [f"{number:03}" for number in range(N)]
COVARIATES = {
    "age": dict(zip(PATIENTS, AGE.tolist(), strict=True)),
    "stage": {patient: "ABC"[stage] for patient, stage in zip(PATIENTS, STAGE, strict=True)},
}


def scored(outcome=OUTCOME):
    names = {"cohort": "abroad", "split": "held_out", "task": "survival", "fold": "final"}
    each = zip(PATIENTS, RISK, strict=True)
    rows = [Prediction(**names, arm="mean", patient_id=p, score=risk) for p, risk in each]
    return Scored.join(followed(PATIENTS, outcome), rows, [])


def horizon(time, outcome=OUTCOME, ends=None):
    baselines = {"final": fit_baseline(RISK, outcome, ends)}
    return Horizon(scored(outcome), baselines, time)


def values(judged):
    found = judged.metrics(EvaluationSettings(bootstraps=100))
    return {metric.metric.split("@")[0]: metric for metric in found}


@pytest.mark.parametrize("time", [3, 12, 36])
def test_metrics_agree_with_scikit_survival(time):
    judged = horizon(time)
    expected = {
        "uno_c": metrics.concordance_index_ipcw(Y, Y, RISK, tau=time)[0],
        "auc": metrics.cumulative_dynamic_auc(Y, Y, RISK, [time])[0][0],
        "brier": metrics.brier_score(Y, Y, judged.predicted, time)[1][0],
    }
    found = values(judged)
    for name, value in expected.items():
        assert found[name].value == pytest.approx(value, abs=1e-6)
        assert found[name].ci_low < value < found[name].ci_high
    constant = np.full(N, found["observed_survival"].value)
    assert found["brier_null"].value == pytest.approx(metrics.brier_score(Y, Y, constant, time)[1])


def test_the_true_risks_are_calibrated_and_doubled_ones_are_not():
    groups = list(horizon(12).calibration())
    assert len(groups) == 5
    assert all(group.ci_low < group.predicted < group.ci_high for group in groups)
    bold = {"final": fit_baseline(RISK, OUTCOME, None, slope=3)}
    groups = Horizon(scored(), bold, 12).calibration()
    assert max(abs(group.predicted - group.observed) for group in groups) > 0.2


def test_a_death_tied_with_a_censoring_comes_first():
    outcome = Survival(np.array([1.0, 2, 2, 3, 4]), np.array([0, 1, 0, 1, 0], bool))
    assert still_followed(outcome, np.array([1, 2, 3])) == pytest.approx([1, 4 / 5, 4 / 5 * 2 / 3])


def test_ending_follow_up_at_a_horizon_changes_nothing_there():
    ended = Survival(np.minimum(OUTCOME.time, 12), OUTCOME.event & (OUTCOME.time <= 12))
    before, after = values(horizon(12)), values(horizon(12, ended, ends=12))
    for name in ("uno_c", "auc", "observed_survival"):
        assert after[name].value == pytest.approx(before[name].value)
    assert after["brier"].value == pytest.approx(before["brier"].value, abs=0.002)


def test_stratified_statistics_use_only_pairs_of_one_stratum():
    stratified = Survival(OUTCOME.time, OUTCOME.event, strata=STAGE.astype(str))
    counts = sum(
        np.array(metrics.concordance_index_censored(Y["event"][s], Y["time"][s], RISK[s])[1:3])
        for s in (stage == STAGE for stage in range(3))
    )
    found = Pairs(stratified, np.zeros(N)).value(RISK[:, None])
    assert found == pytest.approx(counts[0] / counts.sum())
    chi2 = survdiff(OUTCOME.time, OUTCOME.event, RISK > 0, strata=STAGE)[0]
    assert logrank_z(RISK > 0, stratified) ** 2 == pytest.approx(chi2)


def test_adjusted_ratios_agree_with_statsmodels():
    x = np.column_stack([RISK / RISK.std(), AGE, STAGE == 1, STAGE == 2])
    fit = PHReg(OUTCOME.time, x, OUTCOME.event, ties="efron").fit()
    rows = list(adjusted_ratios({"mean": scored()}, COVARIATES, ARMS))
    assert rows[2].term == "stage: B against A"
    assert [row.ratio for row in rows] == pytest.approx(np.exp(fit.params), rel=1e-4)
    assert [row.wald_p for row in rows] == pytest.approx(fit.pvalues, abs=1e-4)
    assert min(row.proportional_hazards_p for row in rows) > 0.01


def test_an_effect_that_reverses_over_time_fails_the_proportional_hazards_check():
    shape = np.where(AGE > 60, 0.4, 3)
    crossing = Survival(np.random.default_rng(1).weibull(shape), np.ones(N, bool))
    rows = {row.term: row for row in adjusted_ratios({"mean": scored(crossing)}, COVARIATES, ARMS)}
    assert rows["age, per unit"].proportional_hazards_p < 0.001
