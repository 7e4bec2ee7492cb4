from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines.statistics import logrank_test
from lifelines.utils import concordance_index
from scipy import stats
from sklearn.metrics import roc_auc_score

from histoprog.cohort.follow_up import Survival
from histoprog.cohort.labels import Labels
from histoprog.evaluation.concordance import (
    Pairs,
    bca_interval,
    bootstrap,
    jackknife,
    percentile_interval,
    shuffled_values,
    sign_flip_p,
)
from histoprog.evaluation.permutation import (
    exchangeable,
    fixed_scores_null,
    reorderings,
    sequential_p,
)
from histoprog.evaluation.risk_groups import hazard_ratio
from histoprog.models.cox import logrank_z

SEEDS = st.integers(0, 10**6)


def tied(n, seed):
    rng = np.random.default_rng(seed)
    return Survival(rng.integers(12, size=n) * 1.0, rng.random(n) < 0.7), rng.integers(
        9, size=(n, 1)
    ) * 1.0


def test_risk_that_orders_deaths_has_concordance_one():
    outcome = Survival(np.array([0.0, 2, 3]), np.ones(3, bool))
    assert Pairs(outcome, [1, 1, 1]).value(np.array([[3.0], [2], [1]])) == 1


@given(SEEDS)
def test_concordance_with_ties_is_lifelines(seed):
    outcome, risk = tied(40, seed)
    expected = concordance_index(outcome.time, -risk[:, 0], outcome.event)
    assert Pairs(outcome, np.zeros(40)).value(risk) == pytest.approx(expected)


def test_pairs_are_counted_within_folds():
    outcome, folds = Survival(np.array([1.0, 2, 3, 4, 5]), np.ones(5, bool)), list("aaabb")
    risk = np.array([[3.0], [2], [1], [7], [8]])
    assert Pairs(outcome, folds).value(risk) == 3 / 4
    assert Pairs(outcome, folds).by_fold(risk).tolist() == [1, 0]


@given(SEEDS)
def test_auc_is_the_mean_over_folds_of_scikit_learns_macro_auc(seed):
    labels, folds = np.resize(list("ABCA"), 40), np.arange(40) < 16
    chances = np.random.default_rng(seed).dirichlet([1, 1, 1], 40)
    each = [roc_auc_score(labels[f], chances[f], multi_class="ovr") for f in (folds, ~folds)]
    pairs = Pairs(Labels(labels, np.arange(40)), folds, list("ABC"))
    assert pairs.value(chances) == pytest.approx(np.mean(each))


def test_a_weight_counts_as_repeating_the_patient():
    outcome, risk = tied(30, 0)
    weights = np.random.default_rng(0).integers(3, size=30)
    rows = np.arange(30).repeat(weights)
    expected = concordance_index(outcome.time[rows], -risk[rows, 0], outcome.event[rows])
    assert Pairs(outcome, np.zeros(30)).weighted(risk, weights[None] * 1.0) == pytest.approx(
        expected
    )


def test_three_copies_of_each_slide_do_not_narrow_an_interval():
    rng = np.random.default_rng(0)
    labels, chances = rng.choice(list("AB"), 40), rng.dirichlet([1, 1], 40)

    def interval(patient):
        pairs = Pairs(Labels(labels[patient], patient), 0 * patient, list("AB"))
        statistic = partial(pairs.weighted, chances[patient])
        return percentile_interval(bootstrap(statistic, patient, 300, np.random.default_rng(1)))

    assert interval(np.arange(40).repeat(3)) == pytest.approx(interval(np.arange(40)))


def test_the_bca_interval_of_a_difference_in_concordance_is_scipys():
    rng = np.random.default_rng(0)
    outcome = Survival(rng.exponential(size=40), rng.random(40) < 0.7)
    good, poor = -outcome.time + 0.3 * rng.normal(size=40), rng.normal(size=40)
    pairs, patient = Pairs(outcome, np.zeros(40)), np.arange(40)

    def by_lifelines(rows):
        time, event = outcome.time[rows], outcome.event[rows]
        return concordance_index(time, -good[rows], event) - concordance_index(
            time, -poor[rows], event
        )

    def gain(weights):
        return pairs.weighted(good[:, None], weights) - pairs.weighted(poor[:, None], weights)

    expected = stats.bootstrap([patient], by_lifelines, n_resamples=1500, vectorized=False, rng=rng)
    observed, left_out = by_lifelines(patient), jackknife(gain, patient)
    on_its_draws = bca_interval(observed, expected.bootstrap_distribution, left_out)
    on_ours = bca_interval(observed, bootstrap(gain, patient, 10_000, rng), left_out)
    assert on_its_draws == pytest.approx(tuple(expected.confidence_interval), abs=1e-6)
    assert on_ours == pytest.approx(tuple(expected.confidence_interval), abs=0.02)


@given(SEEDS)
def test_flipping_a_patients_sign_is_swapping_their_two_scores(seed):
    (outcome, first), second = tied(25, seed), tied(25, seed + 1)[1]
    swap = np.random.default_rng(seed).random((25, 1)) < 0.5
    swapped = (np.where(swap, second, first), np.where(swap, first, second))
    one, other = (concordance_index(outcome.time, -s[:, 0], outcome.event) for s in swapped)
    parts = Pairs(outcome, np.zeros(25)).contributions(first, second)
    assert parts @ np.where(swap[:, 0], -1, 1) == pytest.approx(one - other)


@pytest.mark.parametrize(("noises", "low", "high"), [((1, 1), 0.025, 0.075), ((0.3, 4), 0.9, 1)])
def test_the_paired_test_holds_its_size_and_has_power(noises, low, high):
    rng, rejected = np.random.default_rng(0), []
    for _ in range(600):
        risk = rng.normal(size=60)
        outcome = Survival(rng.exponential(size=60) / np.exp(2 * risk), rng.random(60) < 0.7)
        ranks = [stats.rankdata(risk + noise * rng.normal(size=60))[:, None] for noise in noises]
        parts = Pairs(outcome, np.zeros(60)).contributions(*ranks)
        rejected.append(sign_flip_p(parts, 199, rng) <= 0.05)
    assert low <= np.mean(rejected) <= high


@given(SEEDS)
def test_logrank_is_lifelines(seed):
    outcome, group = tied(50, seed)[0], np.arange(50) < 20
    a, b = outcome[group], outcome[~group]
    expected = logrank_test(a.time, b.time, a.event, b.event).test_statistic
    assert logrank_z(group, outcome) ** 2 == pytest.approx(expected)


def test_a_planted_hazard_ratio_is_recovered():
    x = np.arange(1000) % 2 * 1.0
    time = np.random.default_rng(0).exponential(size=1000) / 2**x
    found = hazard_ratio(x, Survival(time, np.ones(1000, bool)))
    assert 1.5 < found.ci_low < 2 < found.ci_high < 2.7


def test_a_ratio_without_a_maximum_is_not_estimable():
    x = np.arange(10) // 5 * 1.0
    assert hazard_ratio(x, Survival(np.arange(10.0), np.ones(10, bool))) is None


def test_sequential_p_by_hand():
    assert sequential_p(1, [0] * 199) == 1 / 200
    assert sequential_p(1, [1, 2] + [0] * 17) == 3 / 20
    assert sequential_p(1, [0, 2] * 30) == 10 / 20


@given(SEEDS)
def test_a_shuffle_moves_whole_patients_within_their_fold(seed):
    patient, folds = np.array([0, 0, 1, 1, 2, 3, 4, 4, 5, 5]), np.repeat(["a", "b"], [6, 4])
    truth = Labels(np.array(list("AABBCDEEFF")), patient)
    (order,) = reorderings(exchangeable(folds, truth), 1, np.random.default_rng(seed))
    labels = "".join(truth.shuffled(order).label)
    assert labels[:4] in ("AABB", "BBAA")
    assert labels[4:6] in ("CD", "DC")
    assert labels[6:] in ("EEFF", "FFEE")


@given(SEEDS, st.booleans())
def test_the_concordance_of_each_shuffle_is_lifelines(seed, ties):
    (outcome, risk), rng = tied(70, seed), np.random.default_rng(seed)
    risk = risk if ties else rng.normal(size=(70, 1))
    orders = reorderings([np.arange(70)[:, None]], 3, rng)
    expected = [concordance_index(outcome.time, -risk[o, 0], outcome.event) for o in orders]
    assert shuffled_values(Pairs(outcome, np.zeros(70)), risk, orders) == pytest.approx(expected)


@given(SEEDS)
def test_shuffles_keep_to_folds_strata_and_classes(seed):
    rng, folds = np.random.default_rng(seed), np.repeat(["a", "b", "c"], [40, 28, 2])
    outcome, risk = tied(70, seed)
    stratified = Survival(outcome.time, outcome.event, strata=rng.choice(["x", "y"], 70))
    subtypes = Labels(rng.choice(list("ABC"), 70), np.arange(70))
    chances = rng.random((70, 3)).round(1)
    for truth, classes, scores in ((stratified, None, risk), (subtypes, list("ABC"), chances)):
        pairs, orders = (
            Pairs(truth, folds, classes),
            reorderings(exchangeable(folds, truth), 3, rng),
        )
        assert (folds[orders] == folds).all()
        expected = [pairs.value(scores[order]) for order in orders]
        assert shuffled_values(pairs, scores, orders) == pytest.approx(expected)


def test_shuffling_fixed_scores_gives_the_exact_p_of_four_patients():
    outcome, folds = Survival(np.arange(4.0), np.ones(4, bool)), np.full(4, "a")
    risk, groups = np.array([[4.0], [3], [1], [2]]), exchangeable(folds, outcome)
    null = fixed_scores_null(Pairs(outcome, folds), risk, groups, 10**6, np.random.default_rng(0))
    # Of the 24 orders, one has all six pairs right and three have five.
    assert np.mean(np.array(null) > 0.8) == pytest.approx(4 / 24, abs=0.04)
    assert len(null) < 10**6
