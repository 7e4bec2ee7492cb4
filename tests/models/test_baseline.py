"""What a model keeps of its training patients, tried by someone who knows each one's score."""

import numpy as np
import pytest
from sksurv.linear_model.coxph import BreslowEstimator

from histoprog.cohort.follow_up import Survival
from histoprog.models.baseline import fit_baseline


def cohort(n, seed, effect=1, shape=1.0):
    rng = np.random.default_rng(seed)
    scores = effect * rng.normal(size=n)
    death = 30 * (rng.exponential(size=n) / np.exp(scores)) ** (1 / shape)
    last_seen = rng.uniform(20, 120, n)
    return scores, Survival(np.minimum(death, last_seen), death <= last_seen)


def named_as_dead(cumulative_hazard, hazards):
    """A lone death raises Breslow's hazard by one over the sum at risk, which then loses theirs."""
    rises = np.diff(cumulative_hazard)
    losses = np.diff(1 / rises[rises > 0])
    return set(np.flatnonzero(np.isclose(-losses[:, None], hazards, rtol=1e-6).any(axis=0)))


@pytest.mark.parametrize("seed", range(3))
def test_the_hazard_names_no_death_where_breslows_names_several(seed):
    scores, outcome = cohort(40, seed)
    baseline = fit_baseline(scores, outcome, None)
    centred = scores - baseline.median
    steps = BreslowEstimator().fit(centred, outcome.event, outcome.time).cum_baseline_hazard_
    times = np.linspace(0, baseline.limit, 101)
    breslow = np.append(0, steps.y)[np.searchsorted(steps.x, times, side="right")]
    exposed = named_as_dead(breslow, np.exp(centred))
    assert outcome.event[list(exposed)].sum() >= 4
    assert not named_as_dead(baseline.cumulative_hazard, np.exp(centred))


@pytest.mark.parametrize("n", [12, 40, 300])
def test_the_hazard_bends_only_between_pools_of_five_deaths(n):
    scores, outcome = cohort(n, 0)
    baseline = fit_baseline(scores, outcome, None)
    bends = 1 + np.flatnonzero(np.abs(np.diff(baseline.cumulative_hazard, 2)) > 1e-9)
    edges = baseline.limit / 100 * np.array([0, *bends, 100])
    assert np.histogram(outcome.time[outcome.event], edges)[0].min() >= 5


def test_the_percentiles_do_not_tell_which_level_of_a_covariate_a_patient_had():
    """Plain ones of 34 patients hold every score, so a guess at the covariate can be checked."""
    hits = {"plain": [], "stored": []}
    for seed in range(20):
        image, outcome = cohort(34, seed)
        level = np.random.default_rng(100 + seed).random(34) < 0.5
        scores = image + 0.3 * level
        kept = fit_baseline(scores, outcome, None).percentiles
        for name, told in (
            ("plain", np.percentile(scores, np.arange(100) / 0.99)),
            ("stored", kept),
        ):
            with_it, without = (np.abs(image[:, None] + x - told).min(axis=1) for x in (0.3, 0))
            hits[name] += list((with_it < without) == level)
    assert np.mean(hits["plain"]) > 0.95
    assert np.mean(hits["stored"]) < 0.6


@pytest.mark.parametrize("effect", [0, 1])
@pytest.mark.parametrize("shape", [0.7, 1, 2])
def test_survival_is_the_planted_one_whether_the_hazard_falls_or_rises(effect, shape):
    baseline = fit_baseline(*cohort(3000, 0, effect, shape), None)
    for time in (6, 12, 36, 60):
        planted = np.exp(-((time / 30) ** shape) * np.exp([-1, 0, 1]))
        assert baseline.survival(np.array([-1, 0, 1]), time) == pytest.approx(planted, abs=0.04)


def test_a_few_early_deaths_are_not_spread_over_a_long_plateau():
    time = np.append(np.arange(1, 9), np.linspace(40, 100, 52))
    baseline = fit_baseline(np.zeros(60), Survival(time, time < 10), None)
    for later in (12, 24, 60):
        assert baseline.survival(np.array(0), later) == pytest.approx(52 / 60, abs=0.01)


def test_those_who_share_the_commonest_score_are_at_low_risk():
    scores = np.where(np.arange(60) < 50, -0.123456, 0.6)
    assert -0.123456 <= fit_baseline(scores, cohort(60, 0)[1], None).median < 0.6
