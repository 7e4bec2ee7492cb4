"""Each arm against the others, and against itself within sites."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import kruskal, rankdata

from histoprog.evaluation.concordance import bca_interval, bootstrap, jackknife, sign_flip_p
from histoprog.evaluation.permutation import holm
from histoprog.evaluation.scored import Scored, shared_classes
from histoprog.evaluation.within_sites import within_site_p
from histoprog.formats.arrays import Floats
from histoprog.formats.evaluation import (
    Comparison,
    Metric,
)
from histoprog.formats.settings import EvaluationSettings
from histoprog.formats.study import Design
from histoprog.seeding import generator

_ROUNDS = 10_000
Measure = Callable[[Scored[Any], Floats], Floats]
"""Of one repeat, for each row of weights."""


def compare_arms(arms: dict[str, Scored[Any]], job: Design) -> Iterator[Comparison]:
    """Each against the primary one and its own rival. They are one family for Holm's correction."""
    primary = next(iter(arms.values())).endpoint.primary(job.arms, job.arm_rows)
    others = [name for name in arms if name != primary]
    wanted = [(name, primary) for name in others] + [(n, job.arm_rows[n].rival) for n in others]
    pairs = [in_common(arms[a], arms[b]) for a, b in dict.fromkeys(wanted) if b in arms]
    found = [
        compare(arm, reference, job.settings)
        for arm, reference in pairs
        if arm.rows and not np.isnan(arm.pairs.value(arm.scores))
    ]
    family = [comparison.p for comparison in found]
    for comparison in found:
        yield comparison.model_copy(update={"p_holm": holm(comparison.p, family)})


def in_common(first: Scored[Any], second: Scored[Any]) -> tuple[Scored[Any], Scored[Any]]:
    """Those whom both scored in every repeat, so that all have the same rows in the same order."""
    every = (*first.repeats, *second.repeats)
    both = set.intersection(*({(r.patient_id, r.slide_id) for r in each.rows} for each in every))
    classes = shared_classes([first.classes, second.classes])

    def kept(arm: Scored[Any]) -> Scored[Any]:
        rows = (
            [r for r in each.rows if (r.patient_id, r.slide_id) in both] for each in arm.repeats
        )
        return Scored.of_repeats([Scored.join(arm.endpoint, own, classes) for own in rows])

    return kept(first), kept(second)


def _ranks(arm: Scored[Any]) -> Floats:
    """Put two arms on one scale, so that a patient's two scores can be swapped."""
    ranks = np.empty(arm.scores.shape)
    for fold in np.unique(arm.folds):
        ranks[arm.folds == fold] = rankdata(arm.scores[arm.folds == fold], axis=0)
    return ranks


def concordance(scored: Scored[Any], weights: Floats) -> Floats:
    return scored.pairs.weighted(scored.scores, weights)


def on_average(measure: Measure, scored: Scored[Any], weights: Floats | None = None) -> Floats:
    """Over the repeats, in all of which a patient has the same weight."""
    weights = np.ones((1, len(scored.rows)), np.float32) if weights is None else weights
    return np.asarray(np.mean([measure(each, weights) for each in scored.repeats], axis=0))


def _swapped_parts(arm: Scored[Any], reference: Scored[Any]) -> Floats | None:
    """Each patient's part in the difference. Scores can be swapped only if the folds are one."""
    if [e.folds.tolist() for e in arm.repeats] != [e.folds.tolist() for e in reference.repeats]:
        return None
    both = zip(arm.repeats, reference.repeats, strict=True)
    parts = [own.pairs.contributions(_ranks(own), _ranks(other)) for own, other in both]
    return np.bincount(arm.patient, np.mean(parts, axis=0)).astype(float)


def compare(
    arm: Scored[Any],
    reference: Scored[Any],
    settings: EvaluationSettings,
    measure: Measure = concordance,
) -> Comparison:
    """Both have the same rows, and each is measured in its own folds."""
    patient, first = arm.patient, arm.rows[0]
    rng = generator(settings.seed, "compare", first.cohort, first.task, first.arm, reference.arm)

    def gain(weights: Floats | None) -> Floats:
        return on_average(measure, arm, weights) - on_average(measure, reference, weights)

    difference = float(gain(None)[0])
    draws, left_out = bootstrap(gain, patient, settings.bootstraps, rng), jackknife(gain, patient)
    low, high = arm.widen(difference, bca_interval(difference, draws, left_out), -1)
    if measure is not concordance or (parts := _swapped_parts(arm, reference)) is None:
        # The jackknife's pseudo-values, which add up to the difference as those parts do.
        n = max(1, len(left_out))
        parts = (difference + (n - 1) * (left_out.sum() / n - left_out)) / n
    p = sign_flip_p(parts, _ROUNDS, rng, arm.widening) if len(parts) else 1
    return Comparison(
        **first.model_dump(include={"cohort", "task", "arm"}),
        metric=arm.endpoint.metric,
        reference=reference.arm,
        difference=difference,
        ci_low=low,
        ci_high=high,
        p=p,
        p_holm=p,
        n=len(arm.rows),
    )


def site_metrics(scored: Scored[Any], job: Design) -> Iterator[Metric]:
    name, sites = scored.endpoint.metric, [job.sites.get(row.patient_id, "") for row in scored.rows]
    if len(set(sites)) > 1 and not job.arm_rows[scored.arm].site:
        yield scored.concordance(f"{name}_within_site", scored.pairs.within(sites), job.settings)
        yield within_site_p(scored, sites, job.settings.seed)
        yield scored.metric("score_by_site_p", _score_by_site_p(scored, sites))


def _score_by_site_p(scored: Scored[Any], sites: list[str]) -> float:
    """Kruskal and Wallis's test of each patient's rank in their fold, for the clearest class."""
    ranks = pd.DataFrame(scored.scores).groupby(scored.folds)
    centred = (ranks.rank() - 0.5) / ranks.transform("count")
    patients = centred.groupby([np.array(sites), scored.patient]).mean()
    varying = patients.loc[:, patients.nunique() > 1]
    tests = [kruskal(*(own for _, own in varying[c].groupby(level=0))).pvalue for c in varying]
    return float(min([1, *(p * len(tests) for p in tests)]))
