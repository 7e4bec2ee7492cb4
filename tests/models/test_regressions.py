from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter
from lifelines.utils import concordance_index
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from histoprog.cohort.follow_up import Survival
from histoprog.cohort.labels import Labels
from histoprog.models.arms import ARMS
from histoprog.models.baseline import fit_baseline
from histoprog.models.cox import PartialLikelihood, fit_cox, fit_lasso_cox
from histoprog.models.fitting import regress
from histoprog.models.logistic import fit_logistic, solver
from histoprog.models.tuning import TooLittleDataError, lasso
from outcomes import SUBTYPE, SURVIVAL, endpoint_of


def cohort(n, effect, seed, width=20):
    """Whole months, so that there are ties and times of zero."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, width))
    death = 10 * rng.exponential(size=n) / np.exp(effect * (x[:, 0] - x[:, 1]))
    last_seen = rng.uniform(0, 40, n)
    return x, Survival(np.floor(np.minimum(death, last_seen)), death <= last_seen)


def subtypes(n, effect, seed, classes="AB"):
    rng = np.random.default_rng(seed)
    label = rng.integers(len(classes), size=n)
    x = rng.normal(size=(n, 20)) + effect * np.eye(len(classes), 20)[label]
    return x, Labels(np.array(list(classes))[label], np.arange(n))


@pytest.mark.parametrize("penalty", [0, 0.3])
def test_cox_with_ties_agrees_with_lifelines(penalty):
    x, outcome = cohort(150, 0.7, 0, width=4)
    x = (x - x.mean(axis=0)) / x.std(axis=0, ddof=1)
    table = pd.DataFrame(x).assign(time=outcome.time, event=outcome.event)
    fit = CoxPHFitter(penalizer=penalty).fit(
        table, "time", "event", fit_options={"precision": 1e-9}
    )
    np.testing.assert_allclose(
        PartialLikelihood(x, outcome).maximise(penalty), fit.params_, atol=1e-5
    )


def test_lasso_agrees_with_lifelines_and_has_exact_zeros():
    x, outcome = cohort(150, 0.7, 0, width=5)
    x = (x - x.mean(axis=0)) / x.std(axis=0, ddof=1)
    table = pd.DataFrame(x).assign(time=outcome.time, event=outcome.event)
    expected = CoxPHFitter(penalizer=0.15, l1_ratio=1).fit(table, "time", "event").params_
    weights = lasso(PartialLikelihood(x, outcome), 0.15)
    np.testing.assert_allclose(weights, expected, atol=2e-3)
    assert np.flatnonzero(weights).tolist() == [0, 1]


@pytest.mark.parametrize("fit", [fit_cox, fit_lasso_cox])
@pytest.mark.parametrize(("effect", "low", "high"), [(1, 0.75, 1), (0, 0.46, 0.54)])
def test_cox_finds_a_planted_risk_and_none_in_noise(fit, effect, low, high):
    model = fit(*cohort(200, effect, 0), seed=0)
    x, outcome = cohort(1500, effect, 1)
    assert low < concordance_index(outcome.time, -model(x)[:, 0], outcome.event) < high


def test_lasso_keeps_one_feature_for_ten_events():
    x, outcome = cohort(45, 2, 0, width=100)
    kept = np.count_nonzero(fit_lasso_cox(x, outcome, 0).weights)
    assert 1 <= kept <= outcome.event.sum() // 10


@pytest.mark.parametrize("fit", [fit_cox, fit_lasso_cox])
def test_constant_columns_give_a_constant_score(fit):
    x, outcome = cohort(40, 1, 0)
    assert np.ptp(fit(np.ones_like(x), outcome, 0)(np.ones((3, 20)))) == 0


def test_lasso_keeps_something_of_many_near_copies_despite_few_events():
    x, outcome = cohort(25, 2, 0)
    copies = x[:, :1] + 0.01 * x[:, 2:]
    kept = np.count_nonzero(fit_lasso_cox(copies, outcome, 0).weights)
    assert 1 <= kept <= outcome.event.sum() // 10


def test_the_median_score_halves_the_training_patients():
    x, outcome = cohort(100, 1, 0)
    scores = fit_cox(x, outcome, 0)(x)[:, 0]
    assert np.sum(scores > fit_baseline(scores, outcome, None).median) == pytest.approx(50, abs=2)


def test_a_patient_scores_the_same_alone_as_in_a_batch():
    x, outcome = cohort(100, 1, 0)
    model = fit_cox(x, outcome, 0)
    assert model(x[7:8]) == model(x)[7]


def linear_part(arm, x, truth):
    return regress(endpoint_of(truth), arm, x, truth, 0)


@pytest.mark.parametrize("make", [cohort, subtypes])
def test_embedding_columns_that_training_barely_moved_give_other_tissue_no_absurd_score(make):
    x, truth = make(30, 1, 0)
    x[:, 10:] *= 1e-4
    unfloored = replace(ARMS["mean"], described_by="nuclei")
    assert np.abs(linear_part(unfloored, x, truth)(np.ones((1, 20)))).max() > 30
    assert np.abs(linear_part(ARMS["mean"], x, truth)(np.ones((1, 20)))).max() < 3


@pytest.mark.parametrize("make", [cohort, subtypes])
def test_embedding_columns_of_like_spread_are_scaled_by_their_own(make):
    x, truth = make(60, 1, 0)
    x *= np.linspace(1, 4, 20)
    assert linear_part(ARMS["mean"], x, truth).scale == x.std(axis=0).tolist()


def test_nuclear_features_may_be_in_any_units():
    x, outcome = cohort(60, 1, 0)
    rescaled = x * np.geomspace(1e-4, 1e4, 20)
    scores = [linear_part(ARMS["nuclei-all"], each, outcome)(each) for each in (x, rescaled)]
    np.testing.assert_allclose(*scores, atol=1e-4)


def test_ridge_regressions_that_are_solved_together_are_each_scikit_learns():
    x, truth = subtypes(90, 2, 0, "ABC")
    positive, used = truth.label == np.c_[["A", "B", "C"]], np.arange(90) % 3 != np.c_[:3]
    fits = solver(x, positive, used, 0, sparse=False)(0.05, 1e-5)
    for fit, own, rows in zip(fits, positive, used, strict=True):
        expected = LogisticRegression(C=1 / 3, tol=1e-8).fit(x[rows], own[rows])
        assert fit == pytest.approx(np.append(expected.coef_, expected.intercept_), abs=1e-4)


def test_an_embedding_beside_log_ratios_has_twice_their_variance_however_wide():
    x, outcome = cohort(60, 1, 0, width=205)
    variances = (
        x.std(axis=0) / regress(SURVIVAL, ARMS["clusters"], x, outcome, 0, 0, 5).scale
    ) ** 2
    assert (variances[:200].sum(), variances[200:].sum()) == pytest.approx((10, 5))


def test_too_few_events_are_refused():
    x, outcome = cohort(50, 1, 0)
    with pytest.raises(TooLittleDataError, match="4 events"):
        fit_cox(x, Survival(outcome.time, np.arange(50) < 4), 0)


@pytest.mark.parametrize("sparse", [True, False])
@pytest.mark.parametrize("classes", ["AB", "ABC"])
@pytest.mark.parametrize(("effect", "low", "high"), [(2, 0.9, 1), (0, 0.45, 0.55)])
def test_logistic_finds_planted_classes_and_none_in_noise(sparse, classes, effect, low, high):
    model = fit_logistic(*subtypes(150, effect, 0, classes), seed=0, sparse=sparse)
    x, truth = subtypes(1500, effect, 1, classes)
    chances = SUBTYPE.linear_outputs(model(x))
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    for column, label in enumerate(classes):
        assert low < roc_auc_score(truth.label == label, chances[:, column]) < high


def test_a_class_is_rare_by_its_patients_not_its_slides():
    x, truth = subtypes(90, 2, 0, "ABC")
    truth = Labels(truth.label, np.where(truth.label == "C", 1000, truth.patient))
    assert truth.classes == ["A", "B"]
    assert len(fit_logistic(x, truth, 0, sparse=True).weights) == 1
