"""What each cluster of the final atlas goes with, among the development patients."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
from scipy.stats import false_discovery_control

from histoprog.artefacts.arrays import Floats, Integers
from histoprog.artefacts.atlas import Atlas
from histoprog.artefacts.cohort import Task
from histoprog.artefacts.evaluation import Effect, Effects
from histoprog.artefacts.jobs import EffectsJob
from histoprog.artefacts.profiles import Profiles
from histoprog.artefacts.settings import ModelSettings
from histoprog.cohort.units import Subtypes, Survival, with_truth
from histoprog.evaluation.ratios import Wald, hazard_ratio, odds_ratio
from histoprog.evaluation.resampling import bootstrap
from histoprog.models.arms import ARMS
from histoprog.models.cox import PartialLikelihood, fit_cox
from histoprog.models.description import describe, modelled_clusters, pooled, units_in
from histoprog.models.ledger import positive_class
from histoprog.models.logistic import fit_logistic, solve
from histoprog.models.tuning import TooLittleDataError, standardise
from histoprog.seeding import generator

_REFITS = 200


def cluster_effects(job: EffectsJob, profiles: Profiles, atlas: Atlas) -> Effects:
    rows: list[Effect] = []
    arm = ARMS["clusters"]
    view = profiles[arm.view(atlas.digest, None)]
    clusters = modelled_clusters(view, job.specimens, job.review.artefacts)
    for task in job.outcomes.tasks:
        units, truth = with_truth(task, units_in(view, task, job.specimens), job.outcomes)
        if units:
            x = describe(arm, pooled(view, units), job.settings.hardened(), clusters)
            with suppress(TooLittleDataError):
                if isinstance(truth, Survival):
                    rows += hazard_ratios(x, clusters, truth, job.settings.seed)
                else:
                    rows += odds_ratios(x, clusters, truth, job.settings)
    names = job.review.names
    return Effects(
        rows=[row.model_copy(update={"name": names.get(row.cluster, "")}) for row in rows]
    )


def hazard_ratios(x: Floats, clusters: list[int], outcome: Survival, seed: int) -> Iterator[Effect]:
    penalty = fit_cox(x, outcome, seed).log_hazard.penalty
    standard = standardise(x)[0]

    def penalised(rows: Integers) -> Floats:
        return PartialLikelihood(standard[rows], outcome[rows]).maximise(penalty, within=1e-5)

    tests = [hazard_ratio(column, outcome) for column in standard.T]
    ratios = _resampled(penalised, np.arange(len(x)), seed)
    return _effects("survival", None, clusters, tests, ratios)


def odds_ratios(
    x: Floats, clusters: list[int], truth: Subtypes, settings: ModelSettings
) -> Iterator[Effect]:
    model = fit_logistic(x, truth, settings.seed, sparse=True)
    kept = np.isin(truth.label, model.classes)
    standard, truth, labels = standardise(x[kept])[0], truth[kept], model.classes
    if len(labels) == 2:
        labels = [positive_class(labels, settings.positive_label) or labels[1]]
    for label in labels:

        def penalised(rows: Integers, label: str = label) -> Floats:
            positive = truth.label[rows] == label
            return solve(standard[rows], positive, model.log_odds.penalty, sparse=True)[:-1]

        tests = [odds_ratio(column, truth.label == label, truth.patient) for column in standard.T]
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
    task: Task, label: str | None, clusters: list[int], tests: list[Wald | None], penalised: Floats
) -> Iterator[Effect]:
    adjusted = false_discovery_control([test.wald_p if test else 1 for test in tests])
    rows = zip(clusters, tests, np.ravel(adjusted), penalised, strict=True)
    for cluster, test, q, (ratio, low, high) in rows:
        yield Effect(
            task=task,
            label=label,
            cluster=cluster,
            penalised_ratio=ratio,
            penalised_ci_low=low,
            penalised_ci_high=high,
            **(test._asdict() | {"fdr_q": q} if test else {}),
        )
