"""The regressions and metrics of numbers and ordered levels, against other libraries'."""

import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn.linear_model import Ridge
from sklearn.metrics import cohen_kappa_score, r2_score
from statsmodels.miscmodels.ordinal_model import OrderedModel

from histoprog.endpoints.number import r_squared, ridge, spearman
from histoprog.endpoints.ordinal import quadratic_kappa
from histoprog.evaluation.effects import cluster_common_odds_ratio
from histoprog.models.proportional_odds import first_variance, fit_odds, level_chances


@pytest.mark.parametrize("width", [5, 60])
def test_the_ridge_is_scikit_learns(width):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, width)), rng.normal(size=30) + 7
    theirs = Ridge(alpha=0.2 * 30).fit(x, y)
    ours = ridge(np.column_stack([np.ones(30), x]), y, free=1)(0.2)
    assert ours == pytest.approx([theirs.intercept_, *theirs.coef_])


def test_a_covariate_keeps_its_whole_effect_under_any_ridge():
    x = np.column_stack([np.ones(40), np.random.default_rng(0).normal(size=(40, 3))])
    assert ridge(x, 2 + 3 * x[:, 1], free=2)(100) == pytest.approx([2, 3, 0, 0], abs=1e-9)


def test_proportional_odds_are_those_of_statsmodels():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 2))
    level = np.digitize(x @ [1, -0.5] + rng.logistic(size=300), [-1, 0.5, 2])
    theirs = OrderedModel(level, x, distr="logit").fit(method="newton", disp=False)
    odds = fit_odds(x, level, 4, 0)
    assert odds.weights == pytest.approx(theirs.params[:2], abs=2e-3)
    assert level_chances(x @ odds.weights, odds.cuts) == pytest.approx(theirs.predict(x), abs=1e-3)
    # The gradients of a single patient add up to 0, which leaves the model's own variance.
    variance = first_variance(x, level, np.zeros(300, int), odds, np.zeros(2))
    assert variance**0.5 == pytest.approx(theirs.bse[0], rel=0.01)


def test_a_cluster_that_only_marks_the_site_has_no_effect_within_sites():
    rng, found = np.random.default_rng(0), []
    for _ in range(40):
        site, patient = rng.integers(6, size=120), np.arange(120)
        x = site / 2 + rng.normal(size=120)
        level = np.digitize(site / 2 + rng.logistic(size=120), [0, 1.5, 3])
        each = (site.astype(str), np.full(120, ""))
        found.append(
            [cluster_common_odds_ratio(x[:, None], level, patient, s).wald_p for s in each]
        )
    within, crude = (np.array(found) <= 0.05).mean(axis=0)
    assert within <= 0.1
    assert crude > 0.5


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (spearman, lambda a, b: spearmanr(a, b).statistic),
        (r_squared, r2_score),
        (quadratic_kappa, lambda a, b: cohen_kappa_score(a, b, weights="quadratic")),
    ],
)
def test_a_weight_counts_a_row_that_often(ours, theirs):
    rng = np.random.default_rng(0)
    observed, weights = rng.integers(4, size=50), rng.integers(3, size=(2, 50))
    predicted = np.clip(observed + rng.integers(-1, 3, size=50), 0, 3)
    expected = [theirs(observed.repeat(times), predicted.repeat(times)) for times in weights]
    assert ours(observed * 1.0, predicted * 1.0, weights * 1.0) == pytest.approx(expected)
    assert np.isnan(ours(np.full(3, 0.1), np.full(3, 0.1), np.ones((1, 3))))
