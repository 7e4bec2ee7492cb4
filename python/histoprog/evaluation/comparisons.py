"""Each arm against the others, and against itself within sites."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import kruskal, rankdata
from statsmodels.stats.multitest import multipletests

from histoprog.evaluation.concordance import bca_interval, bootstrap, jackknife, sign_flip_p
from histoprog.evaluation.scored import Scored, shared_classes
from histoprog.formats.arrays import Floats
from histoprog.formats.evaluation import (
    Comparison,
    Metric,
)
from histoprog.formats.settings import EvaluationSettings
from histoprog.formats.study import Design
from histoprog.seeding import generator

_ROUNDS = 10_000


def compare_arms(arms: dict[str, Scored[Any]], job: Design) -> Iterator[Comparison]:
    """Each against the primary one and its own rival. They are one family for Holm's correction."""
    primary = next(iter(arms.values())).endpoint.primary(job.arms, job.arm_rows)
    others = [name for name in arms if name != primary]
    wanted = [(name, primary) for name in others] + [(n, job.arm_rows[n].rival) for n in others]
    pairs = [_in_common(arms[a], arms[b]) for a, b in dict.fromkeys(wanted) if b in arms]
    found = [
        compare(arm, reference, job.settings)
        for arm, reference in pairs
        if arm.rows and not np.isnan(arm.pairs.value(arm.scores))
    ]
    if found:
        corrected = multipletests([comparison.p for comparison in found], method="holm")[1]
        for comparison, p in zip(found, corrected.tolist(), strict=True):
            yield comparison.model_copy(update={"p_holm": p})


def _in_common(first: Scored[Any], second: Scored[Any]) -> tuple[Scored[Any], Scored[Any]]:
    names = [{(row.patient_id, row.slide_id) for row in arm.rows} for arm in (first, second)]
    both, classes = names[0] & names[1], shared_classes([first.classes, second.classes])

    def kept(arm: Scored[Any]) -> Scored[Any]:
        rows = [row for row in arm.rows if (row.patient_id, row.slide_id) in both]
        return Scored.join(arm.endpoint, rows, classes)

    return kept(first), kept(second)


def _ranks(arm: Scored[Any]) -> Floats:
    """Put two arms on one scale, so that a patient's two scores can be swapped."""
    ranks = np.empty(arm.scores.shape)
    for fold in np.unique(arm.folds):
        ranks[arm.folds == fold] = rankdata(arm.scores[arm.folds == fold], axis=0)
    return ranks


def compare(arm: Scored[Any], reference: Scored[Any], settings: EvaluationSettings) -> Comparison:
    pairs, patient, first = arm.pairs, arm.patient, arm.rows[0]
    rng = generator(settings.seed, "compare", first.cohort, first.task, first.arm, reference.arm)

    def gain(weights: Floats) -> Floats:
        return pairs.weighted(arm.scores, weights) - pairs.weighted(reference.scores, weights)

    difference = pairs.value(arm.scores) - pairs.value(reference.scores)
    draws = bootstrap(gain, patient, settings.bootstraps, rng)
    low, high = arm.widen(difference, bca_interval(difference, draws, jackknife(gain, patient)), -1)
    parts = np.bincount(patient, pairs.contributions(_ranks(arm), _ranks(reference)))
    p = sign_flip_p(parts.astype(float), _ROUNDS, rng, arm.widening)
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
        yield scored.metric("score_by_site_p", _score_by_site_p(scored, sites))


def _score_by_site_p(scored: Scored[Any], sites: list[str]) -> float:
    """Kruskal and Wallis's test of each patient's rank in their fold, for the clearest class."""
    ranks = pd.DataFrame(scored.scores).groupby(scored.folds)
    centred = (ranks.rank() - 0.5) / ranks.transform("count")
    patients = centred.groupby([np.array(sites), scored.patient]).mean()
    varying = patients.loc[:, patients.nunique() > 1]
    tests = [kruskal(*(own for _, own in varying[c].groupby(level=0))).pvalue for c in varying]
    return float(min([1, *(p * len(tests) for p in tests)]))
