"""Each cluster's hazard or odds ratio: crude, within strata and given covariates, and penalised.

Every column is standardised. A wide normal prior keeps an estimate finite where a column separates
the outcomes.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import approx_fprime, minimize
from scipy.special import expit
from scipy.stats import false_discovery_control

from histoprog.cohort.follow_up import Survival
from histoprog.cohort.labels import Labels, reported_classes
from histoprog.evaluation.concordance import bootstrap
from histoprog.evaluation.risk_groups import Wald, wald
from histoprog.evaluation.scored import Confounders
from histoprog.formats.arrays import Flags, Floats, Integers
from histoprog.formats.evaluation import NOT_ESTIMABLE, Effect
from histoprog.formats.settings import ModelSettings
from histoprog.models.cox import PartialLikelihood, fit_cox
from histoprog.models.logistic import fit_logistic, log_loss, solve_lasso
from histoprog.models.proportional_odds import first_variance, fit_odds
from histoprog.models.tuning import standardise
from histoprog.seeding import generator

_REFITS = 200
_PRIOR_PRECISION = 1 / 2.5**2
"""Of a log ratio per SD. It shrinks one with a standard error of 0.2 by less than 1%."""


def hazard_ratios(
    task: str, x: Floats, clusters: list[int], outcome: Survival, given: Confounders, seed: int
) -> Iterator[Effect]:
    penalty = fit_cox(x, outcome, seed).penalty
    standard = standardise(x)[0]

    def penalised(rows: Integers) -> Floats:
        return PartialLikelihood(standard[rows], outcome[rows]).maximise(penalty, within=1e-5)

    pooled_sites = replace(outcome, strata=None)
    strata = given.sites if outcome.strata is None else given.sites + "\n" + outcome.strata
    within = replace(outcome, strata=strata)
    tests = [
        (
            cluster_hazard_ratio(np.column_stack([column, given.covariates]), within),
            cluster_hazard_ratio(column[:, None], pooled_sites),
        )
        for column in standard.T
    ]
    ratios = resampled(penalised, np.arange(len(x)), seed)
    return effects_of(task, None, clusters, tests, ratios)


def odds_ratios(
    task: str,
    x: Floats,
    clusters: list[int],
    truth: Labels,
    given: Confounders,
    settings: ModelSettings,
) -> Iterator[Effect]:
    penalty = fit_logistic(x, truth, settings.seed, sparse=True).penalty
    kept = truth.covered_by(truth.classes)
    standard, truth = standardise(x[kept])[0], truth[kept]
    covariates, sites = given.covariates[kept], given.sites[kept]
    for label in reported_classes(truth.classes, settings.positive_label):

        def penalised(rows: Integers, label: str = label) -> Floats:
            positive = truth.label[rows] == label
            return solve_lasso(standard[rows], positive, penalty)[:-1]

        test = partial(cluster_odds_ratio, positive=truth.label == label, patient=truth.patient)
        tests = [
            (
                test(np.column_stack([column, covariates]), stratum=sites),
                test(column[:, None], stratum=np.full(len(sites), "")),
            )
            for column in standard.T
        ]
        ratios = resampled(penalised, truth.patient, settings.seed)
        yield from effects_of(task, label, clusters, tests, ratios)


def resampled(fit: Callable[[Integers], Floats], patient: Integers, seed: int) -> Floats:
    """Return each cluster's ratio and its bootstrap interval over patients."""
    rows, owner = np.arange(len(patient)), np.unique(patient, return_inverse=True)[1]

    def fits(weights: Floats) -> Floats:
        return np.array([fit(rows.repeat(times)) for times in weights.astype(int)])

    draws = bootstrap(fits, owner, _REFITS, generator(seed, "effects")).reshape(_REFITS, -1)
    return np.asarray(np.exp([fit(rows), *np.quantile(draws, [0.025, 0.975], axis=0)]).T)


def effects_of(
    task: str,
    label: str | None,
    clusters: list[int],
    tests: list[tuple[Wald | None, Wald | None]],
    penalised: Floats,
) -> Iterator[Effect]:
    """`tests` holds each cluster's adjusted ratio, and then its crude one."""
    corrected = false_discovery_control([test.wald_p if test else 1.0 for test, _ in tests])
    rows = zip(clusters, tests, np.ravel(corrected), penalised, strict=True)
    for cluster, (test, crude), q, (ratio, low, high) in rows:
        reason = "no site has patients who differ in both outcome and this cluster"
        note = f"{NOT_ESTIMABLE}: {reason if crude else 'the cluster does not vary'}"
        yield Effect(
            task=task,
            label=label,
            cluster=cluster,
            crude_ratio=crude.ratio if crude else None,
            crude_ci_low=crude.ci_low if crude else None,
            crude_ci_high=crude.ci_high if crude else None,
            penalised_ratio=ratio,
            penalised_ci_low=low,
            penalised_ci_high=high,
            **(test._asdict() | {"fdr_q": q} if test else {"note": note}),
        )


def cluster_hazard_ratio(x: Floats, outcome: Survival) -> Wald | None:
    """The cluster is the first column. None if it varies in no stratum with events."""
    strata = [rows for rows in outcome.by_stratum() if outcome.event[rows].any()]
    if not _varies(x, strata):
        return None
    parts = [PartialLikelihood(x[rows], outcome[rows]) for rows in strata]

    def objective(weights: Floats) -> tuple[float, Floats]:
        losses, gradients = zip(*(part(weights) for part in parts), strict=True)
        prior = _PRIOR_PRECISION * weights
        return float(sum(losses) + prior @ weights / 2), sum(gradients) + prior

    weights = _minimum(objective, x.shape[1])
    information = np.atleast_2d(approx_fprime(weights, lambda at: objective(at)[1], 1e-6))
    return wald(weights[0], np.sqrt(np.linalg.inv(information)[0, 0]))


def cluster_odds_ratio(
    x: Floats, positive: Flags, patient: Integers, stratum: NDArray[np.str_]
) -> Wald | None:
    """Each stratum has its own intercept. None if the cluster varies in none with both classes."""
    mixed = np.intersect1d(stratum[positive], stratum[~positive])
    kept, member = np.isin(stratum, mixed), stratum[:, None] == mixed
    patients = len(set(patient[kept]))
    if patients <= len(mixed) or not _varies(x, list(map(np.flatnonzero, member.T))):
        return None
    design, positive = np.hstack([x, member])[kept], positive[kept]
    precision = _PRIOR_PRECISION * (np.arange(design.shape[1]) < x.shape[1])

    def objective(weights: Floats) -> tuple[float, Floats]:
        log_odds, prior = design @ weights, precision * weights
        loss = log_loss(log_odds, positive) + float(prior @ weights / 2)
        return loss, (expit(log_odds) - positive) @ design + prior

    weights = _minimum(objective, design.shape[1])
    chance = expit(design @ weights)
    inverse = np.linalg.inv(design.T * (chance * (1 - chance)) @ design + np.diag(precision))
    # Errors by patient allow for a patient's slides being alike, but vanish as a fit nears perfect.
    by_patient = np.bincount(patient[kept], (positive - chance) * (design @ inverse[0]))
    variance = max(inverse[0, 0], by_patient @ by_patient)
    # Each intercept uses up a patient, which matters where sites are small.
    return wald(weights[0], float(np.sqrt(variance * patients / (patients - len(mixed)))))


def cluster_common_odds_ratio(
    x: Floats, level: Integers, patient: Integers, stratum: NDArray[np.str_]
) -> Wald | None:
    """Of a higher level. Each stratum shifts all the odds, and needs more than one level."""
    mixed = [name for name in np.unique(stratum) if np.ptp(level[stratum == name])]
    kept, member = np.isin(stratum, mixed), stratum[:, None] == np.array(mixed, str)
    patients = len(set(patient[kept]))
    if patients <= len(mixed) or not _varies(x, list(map(np.flatnonzero, member.T))):
        return None
    design = np.hstack([x, member[:, 1:]])[kept]
    present, level = np.unique(level[kept], return_inverse=True)
    precision = _PRIOR_PRECISION * np.where(np.arange(design.shape[1]) < x.shape[1], 1, 0.1)
    odds = fit_odds(design, level, len(present), precision, within=1e-5)
    variance = first_variance(design, level, patient[kept], odds, precision)
    return wald(odds.weights[0], float(np.sqrt(variance * patients / (patients - len(mixed)))))


def _varies(x: Floats, strata: list[Integers]) -> bool:
    return any(np.ptp(x[rows, 0]) > 1e-9 for rows in strata)


def _minimum(objective: Callable[[Floats], tuple[float, Floats]], size: int) -> Floats:
    return np.asarray(minimize(objective, np.zeros(size), jac=True, method="BFGS").x)
