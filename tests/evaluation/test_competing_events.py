"""Cumulative incidence, seen and predicted, where another event can come first."""

import numpy as np
import pytest
from scipy.stats import binomtest
from sksurv.nonparametric import cumulative_incidence_competing_risks

from cohorts import feature_cohort, write_sheet
from histoprog.cohort.follow_up import Survival
from histoprog.evaluation.incidence import event_free
from histoprog.models.baseline import fit_baseline
from histoprog.pipeline.patient import lines, predict_patient
from stages import Run, read_csv


def test_the_incidence_of_five_patients_by_hand():
    status = np.array([2, 1, 0, 1, 2])
    curve = event_free(Survival(np.arange(1.0, 6), status == 1, status == 2))
    # A fifth at time 2, and half of the remaining three fifths at 4. Kaplan–Meier gives 5/8.
    assert 1 - curve.value == pytest.approx([0, 0, 0.2, 0.2, 0.5, 0.5])
    assert (curve.low <= curve.value).all()
    assert (curve.value <= curve.high).all()


@pytest.mark.parametrize("competing", [False, True])
def test_no_event_yet_has_the_exact_binomial_limit_of_those_still_followed(competing):
    time = np.repeat([1.0, 5, 9, 10], [4, 10, 1, 1])
    curve = event_free(Survival(time, time == 9, (time == 10) & competing))
    for when, followed in (0.5, 16), (5, 12):
        exact = binomtest(followed, followed).proportion_ci()
        assert curve.at(when) == pytest.approx((1, exact.low, 1))


def test_the_last_patients_event_does_not_make_survival_certainly_zero():
    curve = event_free(Survival(np.arange(1.0, 5), np.ones(4, bool)))
    # One survivor in four has a variance of 3/4 for its logarithm, and so this log-log limit.
    assert curve.at(4) == pytest.approx(
        (0, 0, 0.25 ** np.exp(1.96 * 0.75**0.5 / np.log(0.25))), 1e-3
    )


def test_the_incidence_and_its_interval_are_scikit_survivals_under_ties():
    rng = np.random.default_rng(0)
    time, status = rng.integers(1, 20, 200) * 1.0, rng.integers(3, size=200)
    _, theirs, limits = cumulative_incidence_competing_risks(status, time, conf_type="log-log")
    curve = event_free(Survival(time, status == 1, status == 2))
    assert 1 - curve.value[1:] == pytest.approx(theirs[1])
    assert 1 - np.array([curve.high, curve.low])[:, 1:] == pytest.approx(limits[1], abs=0.01)


def test_the_predicted_incidence_is_that_of_two_planted_hazards():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=8000)

    def hazards(scores):
        return 0.05 * np.exp(scores), 0.1 * np.exp(-scores / 2)

    own, other = (rng.exponential(1 / each) for each in hazards(scores))
    time = np.minimum(np.minimum(own, other), rng.uniform(0, 40, 8000))
    baseline = fit_baseline(scores, Survival(time, own == time, other == time), None)
    own, other = hazards(asked := np.array([-1.0, 0, 1]))
    planted = own / (own + other) * (1 - np.exp(-10 * (own + other)))
    assert 1 - baseline.survival(asked, 10) == pytest.approx(planted, abs=0.02)
    assert np.isnan(baseline.survival(asked, 100)).all()


def test_a_study_gives_every_absolute_risk_as_an_incidence(tmp_path):
    rows, rng = feature_cohort(tmp_path, 150, effect=0.3), np.random.default_rng(0)
    for row in rows:
        own, other = row["time"] if row["event"] else np.inf, rng.exponential(15)
        row |= {"time": min(own, other), "event": 1 if own < other else 2, "label": None}
    sheet = write_sheet(tmp_path / "sheet.csv", rows)
    asked = {"competing_value": "2", "horizons": "20", "arms": "mean", "folds": 3}
    run = Run(tmp_path / "run", sheet, event_value="1", **asked)
    run.run("report", without=["permutation-test", "describe-clusters"])
    # Nobody is censored, so the incidence is a plain share, and the Brier score a plain mean.
    share = np.mean([row["event"] == 1 and row["time"] <= 20 for row in rows])
    assert run.metric("mean", "observed_incidence@20").value == pytest.approx(share)
    assert run.metric("mean", "predicted_incidence@20").value == pytest.approx(share, abs=0.04)
    assert run.metric("mean", "brier@20").value < share * (1 - share)
    assert run.metric("mean", "brier@20").value > 0.7 * share * (1 - share)
    drawn = read_csv(run.folder / "figures/kaplan_meier_development_mean.csv").groupby("risk_group")
    shares = drawn.events.sum() / drawn.at_risk.first()
    assert list(drawn.incidence.last()) == pytest.approx(list(shares))
    files = [tmp_path / rows[0]["features"]]
    report = predict_patient(run.folder / "final/model", files, [], None, [], {})
    assert (list(report.results[0].incidence), report.results[0].survival) == (["20"], {})
    assert "Cumulative incidence: " in next(lines(report))
