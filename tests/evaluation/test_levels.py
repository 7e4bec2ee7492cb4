"""Each claim of a report is rare on null cohorts, and made on planted ones."""

import numpy as np
import pytest
from scipy.stats import chi2
from statsmodels.duration.hazard_regression import PHReg

from histoprog.cohort.follow_up import Survival
from histoprog.cohort.labels import Labels
from histoprog.evaluation.adjusted import adjusted_ratios
from histoprog.evaluation.clusters import site_q_values
from histoprog.evaluation.comparisons import compare
from histoprog.evaluation.effects import (
    cluster_hazard_ratio,
    cluster_odds_ratio,
    odds_ratios,
)
from histoprog.evaluation.horizons import Horizon, miscalibration
from histoprog.evaluation.permutation import combined_p, fold_p_values
from histoprog.evaluation.scored import Confounders, Scored
from histoprog.formats.model import BaselineSurvival
from histoprog.formats.predictions import Prediction
from histoprog.formats.settings import EvaluationSettings
from histoprog.models.arms import ARMS
from histoprog.models.baseline import fit_baseline
from outcomes import followed


def follow(log_hazard, rng):
    death, seen = rng.exponential(24 / np.exp(log_hazard)), rng.uniform(6, 72, len(log_hazard))
    return Survival(np.minimum(death, seen), death <= seen)


def scored(scores, outcome, folds):
    names = {"cohort": "development", "split": "held_out", "task": "survival", "arm": "clam"}
    ids = [f"{number:05}" for number in range(len(scores))]
    each = zip(ids, scores, folds, strict=True)
    rows = [Prediction(**names, patient_id=p, score=s, fold=str(f)) for p, s, f in each]
    return Scored.join(followed(ids, outcome), rows, [])


def cross_validated(x, outcome):
    """A learner whose folds depend on each other strongly: it sees only the others' outcomes."""
    folds, early = np.arange(len(x)) % 4, np.median(outcome.time) - outcome.time
    weights = np.array([early[folds != k] @ x[folds != k] for k in range(4)])
    return scored((x * weights[folds]).sum(axis=1), outcome, folds)


@pytest.mark.parametrize(
    ("effect", "cohorts", "low", "high"), [(0, 200, 0, 0.08), (1.5, 20, 0.9, 1)]
)
def test_folds_tested_apart_hold_their_level_and_find_a_signal(effect, cohorts, low, high):
    rng, called = np.random.default_rng(0), []
    for _ in range(cohorts):
        x = rng.normal(size=(60, 5))
        arm = cross_validated(x, follow(effect * x[:, 0], rng))
        called.append(combined_p(fold_p_values(arm, 19, rng)) <= 0.05)
    assert low <= np.mean(called) <= high


def test_the_folds_p_is_the_clearest_times_the_number_that_can_be_judged():
    # Three deaths in order have p = 1/6, in reverse 1, and the last fold has no death.
    outcome = Survival(np.tile([1.0, 2, 3], 3), np.arange(9) < 6)
    arm = scored([3, 2, 1, 1, 2, 3, 3, 2, 1], outcome, np.arange(9) // 3)
    rng = np.random.default_rng(0)
    found = [combined_p(fold_p_values(arm, 199, rng)) for _ in range(40)]
    assert np.median(found) == pytest.approx(2 / 6, abs=0.06)


def test_the_interval_of_a_cross_validated_c_index_seldom_misses_chance_on_noise():
    rng, settings, missed = np.random.default_rng(0), EvaluationSettings(bootstraps=200), []
    for _ in range(200):
        arm = cross_validated(rng.normal(size=(60, 5)), follow(np.zeros(60), rng))
        found = arm.concordance("c_index", arm.pairs, settings)
        missed.append(not found.ci_low <= 0.5 <= found.ci_high)
    assert np.mean(missed) <= 0.05


def test_two_arms_of_noise_seldom_differ_in_cross_validation():
    rng, settings, differ = np.random.default_rng(0), EvaluationSettings(bootstraps=100), []
    for _ in range(100):
        outcome = follow(np.zeros(40), rng)
        arms = [cross_validated(rng.normal(size=(40, 5)), outcome) for _ in range(2)]
        found = compare(*arms, settings)
        differ.append([found.p <= 0.05, not found.ci_low <= 0 <= found.ci_high])
    assert np.mean(differ, axis=0).max() <= 0.08


def test_cross_validated_hazard_ratios_have_twice_the_usual_variance():
    rng = np.random.default_rng(0)
    risk = np.repeat(rng.normal(size=50), 2)
    outcome = follow(risk / 2, rng)
    fit = PHReg(outcome.time, risk[:, None] / risk.std(), outcome.event).fit()
    (found,) = adjusted_ratios({"clam": scored(risk, outcome, np.arange(100) % 2)}, {}, ARMS)
    assert np.log(found.ci_high / found.ratio) == pytest.approx(1.96 * 2**0.5 * fit.bse[0], 1e-3)
    assert found.wald_p == pytest.approx(chi2.sf(fit.tvalues[0] ** 2 / 2, 1), 1e-3)


@pytest.fixture(scope="module")
def baseline() -> BaselineSurvival:
    rng = np.random.default_rng(1)
    risk = rng.normal(size=3000)
    return fit_baseline(risk, follow(risk, rng), None)


def gap(baseline, truth, patients, rng):
    risk = rng.normal(size=patients)
    outcome = follow(truth(risk), rng)
    arm = scored(risk, outcome, np.zeros(patients, int))
    return miscalibration([Horizon(arm, {"0": baseline}, t) for t in (6, 24)])


def test_a_calibrated_model_is_not_said_to_fail(baseline):
    rng = np.random.default_rng(0)
    assert sum(bool(gap(baseline, np.positive, 60, rng)) for _ in range(20)) <= 1


def test_a_gap_of_a_few_points_is_no_failure_however_sure(baseline):
    assert not gap(baseline, lambda risk: risk + 0.08, 9000, np.random.default_rng(0))


def test_a_doubled_hazard_fails_for_everyone_and_an_idle_score_in_a_group(baseline):
    rng = np.random.default_rng(0)
    doubled = gap(baseline, lambda risk: risk + np.log(2), 240, rng)
    assert doubled.of_everyone
    assert doubled.predicted - doubled.observed > 0.12
    assert not gap(baseline, np.zeros_like, 240, rng).of_everyone


def test_a_clusters_hazard_ratio_is_that_of_a_stratified_cox_model():
    rng = np.random.default_rng(0)
    site, age = np.arange(400) % 5, rng.normal(size=400)
    x = np.column_stack([rng.normal(size=400) + age / 2 + site / 2, age])
    plain = follow(x @ [0.5, 0.8] - site / 2, rng)
    fit = PHReg(plain.time, x, plain.event, strata=site, ties="efron").fit()
    found = cluster_hazard_ratio(x, Survival(plain.time, plain.event, strata=site.astype(str)))
    assert found[:3] == pytest.approx(np.exp([fit.params[0], *fit.conf_int()[0]]), rel=0.01)
    assert found.ci_low < np.exp(0.5) < found.ci_high


@pytest.mark.parametrize("copies", [1, 3])
def test_an_odds_ratio_is_that_within_sites_however_many_slides(copies):
    # Both sites' tables have an odds ratio of 6, which their sum does not.
    cells = np.array([30, 100, 20, 400, 400, 20, 100, 30]) * copies
    x, positive = np.repeat([1.0, 1, 0, 0] * 2, cells), np.repeat([True, False] * 4, cells)
    patient, site = np.arange(len(x)) // copies, np.repeat(list("AAAABBBB"), cells)
    found = cluster_odds_ratio(x[:, None], positive, patient, site)
    woolf = np.sqrt((1 / 30 + 1 / 100 + 1 / 20 + 1 / 400) / 2)
    assert found.ratio == pytest.approx(6, rel=0.02)
    assert np.log(found.ci_high / found.ratio) / 1.96 == pytest.approx(woolf, rel=0.02)


@pytest.mark.parametrize("sites", [4, 40])
def test_outcomes_driven_by_site_give_a_cluster_no_effect(sites):
    rng, site, called = np.random.default_rng(0), np.arange(120) % sites, []
    for _ in range(60):
        level = rng.normal(size=sites)[site]
        x, plain = (level + rng.normal(0, 0.5, 120))[:, None], follow(level, rng)
        hazard = cluster_hazard_ratio(x, Survival(plain.time, plain.event, strata=site.astype(str)))
        positive = rng.logistic(size=120) < level
        odds = cluster_odds_ratio(x, positive, np.arange(120), site.astype(str))
        called += [hazard.wald_p <= 0.05, odds.wald_p <= 0.05]
    assert np.mean(called) <= 0.1


def test_a_cluster_that_separates_the_outcomes_has_a_finite_ratio():
    x, patient = np.repeat([[1.0], [-1]], 10, axis=0), np.arange(20)
    hazard = cluster_hazard_ratio(x, Survival(patient + 1.0, np.ones(20, bool)))
    odds = cluster_odds_ratio(x, patient < 10, patient, np.full(20, ""))
    for found in (hazard, odds):
        assert 1 < found.ci_low < found.ratio < 100


def test_a_subtype_that_is_the_site_has_only_a_crude_odds_ratio():
    patient = np.arange(20)
    x = np.random.default_rng(0).normal(size=(20, 2)) + 3 * (patient >= 10)[:, None]
    truth = Labels(np.repeat(["A", "B"], 10), patient)
    given = Confounders((patient // 5).astype(str), x[:, :0])
    for effect in odds_ratios("subtype", x, [0, 1], truth, given, EvaluationSettings()):
        assert (effect.ratio, effect.fdr_q) == (None, None)
        assert effect.note.startswith("not estimable: no site has")
        assert effect.crude_ci_low > 1


def test_only_a_planted_cluster_leans_to_a_site_though_tiles_come_in_patients():
    rng, sites = np.random.default_rng(0), np.array(["A", "B"] * 40)
    cohorts = rng.multinomial(2000, rng.dirichlet([0.2] * 23, (20, 80)))
    # By chance one cohort in 20 has such a cluster, and more than three once in 60 tries.
    assert sum(site_q_values(counts, sites, 0).min() <= 0.05 for counts in cohorts) <= 3
    planted = cohorts[-1]
    planted[sites == "B", 3] += 300
    assert np.flatnonzero(site_q_values(planted, sites, 0) <= 0.05).tolist() == [3]
