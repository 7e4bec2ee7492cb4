"""What each cluster of the final atlas goes with, among the development patients."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import approx_fprime, minimize
from scipy.special import expit
from scipy.stats import false_discovery_control

from histoprog.cohort.units import Subtypes, Survival, Truth, with_truth
from histoprog.evaluation.concordance import bootstrap
from histoprog.evaluation.risk_groups import Wald, wald
from histoprog.formats.arrays import Flags, Floats, Integers
from histoprog.formats.atlas import Atlas
from histoprog.formats.cohort import ClusterReview, Task
from histoprog.formats.evaluation import NOT_ESTIMABLE, Effect, Effects
from histoprog.formats.settings import ModelSettings
from histoprog.formats.study import Analysis
from histoprog.formats.summaries import TileSummaries
from histoprog.models.arms import ARMS
from histoprog.models.covariates import encode, learn_codings
from histoprog.models.cox import PartialLikelihood, fit_cox
from histoprog.models.description import describe, modelled_clusters, pooled, units_in
from histoprog.models.logistic import fit_logistic, solve
from histoprog.models.scoring import positive_class
from histoprog.models.tuning import TooLittleDataError, standardise
from histoprog.seeding import generator

# One cluster's hazard or odds ratio, within strata and given covariates.
#
# The cluster is the first column of `x`, and every column is standardised. A wide normal prior
# keeps the estimate finite where a column separates the outcomes.

_PRIOR_PRECISION = 1 / 2.5**2
"""Of a log ratio per SD. It shrinks one with a standard error of 0.2 by less than 1%."""


def cluster_hazard_ratio(x: Floats, outcome: Survival) -> Wald | None:
    """Each stratum has its own baseline hazard. None if the cluster varies in none with events."""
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
        loss = np.logaddexp(0, np.where(positive, -log_odds, log_odds)).sum()
        return loss + prior @ weights / 2, (expit(log_odds) - positive) @ design + prior

    weights = _minimum(objective, design.shape[1])
    chance = expit(design @ weights)
    inverse = np.linalg.inv(design.T * (chance * (1 - chance)) @ design + np.diag(precision))
    # Errors by patient allow for a patient's slides being alike, but vanish as a fit nears perfect.
    by_patient = np.bincount(patient[kept], (positive - chance) * (design @ inverse[0]))
    variance = max(inverse[0, 0], by_patient @ by_patient)
    # Each intercept uses up a patient, which matters where sites are small.
    return wald(weights[0], float(np.sqrt(variance * patients / (patients - len(mixed)))))


def _varies(x: Floats, strata: list[Integers]) -> bool:
    return any(np.ptp(x[rows, 0]) > 1e-9 for rows in strata)


def _minimum(objective: Callable[[Floats], tuple[float, Floats]], size: int) -> Floats:
    return np.asarray(minimize(objective, np.zeros(size), jac=True, method="BFGS").x)


# What each cluster of the final atlas goes with, among the development patients.

_REFITS = 200


@dataclass(frozen=True)
class Confounders:
    sites: NDArray[np.str_]
    covariates: Floats

    @classmethod
    def of(cls, job: Analysis, patients: list[str], truth: Truth) -> Self:
        x = encode(learn_codings(job.covariates, patients, truth), job.covariates, patients)
        sites = np.array([job.sites.get(patient, "") for patient in patients])
        # Only a slide of a class too rare to be modelled can have a level without a column.
        return cls(sites, standardise(np.nan_to_num(x))[0] if x.size else x)


def cluster_effects(
    job: Analysis, review: ClusterReview, summaries: TileSummaries, atlas: Atlas
) -> Effects:
    rows: list[Effect] = []
    arm = ARMS["clusters"]
    view = summaries[arm.view(atlas.digest, None)]
    clusters = modelled_clusters(view, job.specimens, review.artefacts)
    for task in job.outcomes.tasks:
        units, truth = with_truth(task, units_in(view, task, job.specimens), job.outcomes)
        if units:
            x = describe(arm, pooled(view, units), job.settings.hardened(), clusters)
            given = Confounders.of(job, [unit.patient_id for unit in units], truth)
            with suppress(TooLittleDataError):
                if isinstance(truth, Survival):
                    rows += hazard_ratios(x, clusters, truth, given, job.settings.seed)
                else:
                    rows += odds_ratios(x, clusters, truth, given, job.settings)
    names = review.names
    return Effects(
        rows=[row.model_copy(update={"name": names.get(row.cluster, "")}) for row in rows]
    )


def hazard_ratios(
    x: Floats, clusters: list[int], outcome: Survival, given: Confounders, seed: int
) -> Iterator[Effect]:
    penalty = fit_cox(x, outcome, seed).log_hazard.penalty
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
    ratios = _resampled(penalised, np.arange(len(x)), seed)
    return _effects("survival", None, clusters, tests, ratios)


def odds_ratios(
    x: Floats, clusters: list[int], truth: Subtypes, given: Confounders, settings: ModelSettings
) -> Iterator[Effect]:
    model = fit_logistic(x, truth, settings.seed, sparse=True)
    kept = np.isin(truth.label, model.classes)
    standard, truth, labels = standardise(x[kept])[0], truth[kept], model.classes
    covariates, sites = given.covariates[kept], given.sites[kept]
    if len(labels) == 2:
        labels = [positive_class(labels, settings.positive_label) or labels[1]]
    for label in labels:

        def penalised(rows: Integers, label: str = label) -> Floats:
            positive = truth.label[rows] == label
            return solve(standard[rows], positive, model.log_odds.penalty, sparse=True)[:-1]

        test = partial(cluster_odds_ratio, positive=truth.label == label, patient=truth.patient)
        tests = [
            (
                test(np.column_stack([column, covariates]), stratum=sites),
                test(column[:, None], stratum=np.full(len(sites), "")),
            )
            for column in standard.T
        ]
        ratios = _resampled(penalised, truth.patient, settings.seed)
        yield from _effects("subtype", label, clusters, tests, ratios)


def _resampled(fit: Callable[[Integers], Floats], patient: Integers, seed: int) -> Floats:
    """Return each cluster's ratio and its bootstrap interval over patients."""
    rows, owner = np.arange(len(patient)), np.unique(patient, return_inverse=True)[1]

    def fits(weights: Floats) -> Floats:
        return np.array([fit(rows.repeat(times)) for times in weights.astype(int)])

    draws = bootstrap(fits, owner, _REFITS, generator(seed, "effects")).reshape(_REFITS, -1)
    return np.asarray(np.exp([fit(rows), *np.quantile(draws, [0.025, 0.975], axis=0)]).T)


def _effects(
    task: Task,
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
