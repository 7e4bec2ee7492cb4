"""Each arm against the others, and against itself within sites and subgroups."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.stats import kruskal, rankdata
from statsmodels.stats.multitest import multipletests

from histoprog.cohort.units import Survival
from histoprog.evaluation.concordance import Pairs, bca_interval, bootstrap, jackknife, sign_flip_p
from histoprog.evaluation.risk_groups import kaplan_meier, risk_group_metrics
from histoprog.evaluation.scored import Scored, shared_classes
from histoprog.formats.arrays import Floats
from histoprog.formats.cohort import Outcomes
from histoprog.formats.evaluation import (
    HEADLINE_METRIC,
    WITHIN_LABEL,
    Comparison,
    KaplanMeier,
    Metric,
    SubgroupMetric,
)
from histoprog.formats.settings import EvaluationSettings
from histoprog.formats.study import Design
from histoprog.models.cox import FEWEST_EVENTS
from histoprog.seeding import generator

# Each arm against the primary one, and each against the simpler arm that it has to beat.

_ROUNDS = 10_000


def compare_arms(arms: dict[str, Scored], primary: str | None, job: Design) -> Iterator[Comparison]:
    """All of one cohort and task are one family for Holm's correction."""
    outcomes, settings = job.outcomes, job.settings
    others = [name for name in arms if name != primary]
    wanted = [(name, primary) for name in others] + [(n, job.arm_rows[n].rival) for n in others]
    pairs = [_in_common(arms[a], arms[b], outcomes) for a, b in dict.fromkeys(wanted) if b in arms]
    found = [
        compare(arm, reference, settings)
        for arm, reference in pairs
        if arm.rows and not np.isnan(arm.pairs.value(arm.scores))
    ]
    if found:
        corrected = multipletests([comparison.p for comparison in found], method="holm")[1]
        for comparison, p in zip(found, corrected.tolist(), strict=True):
            yield comparison.model_copy(update={"p_holm": p})


def _in_common(first: Scored, second: Scored, outcomes: Outcomes) -> tuple[Scored, Scored]:
    names = [{(row.patient_id, row.slide_id) for row in arm.rows} for arm in (first, second)]
    both, classes = names[0] & names[1], shared_classes([first.classes, second.classes])

    def kept(arm: Scored) -> Scored:
        rows = [row for row in arm.rows if (row.patient_id, row.slide_id) in both]
        return Scored.join(arm.task, rows, outcomes, classes)

    return kept(first), kept(second)


def _ranks(arm: Scored) -> Floats:
    """Put two arms on one scale, so that a patient's two scores can be swapped."""
    ranks = np.empty(arm.scores.shape)
    for fold in np.unique(arm.folds):
        ranks[arm.folds == fold] = rankdata(arm.scores[arm.folds == fold], axis=0)
    return ranks


def compare(arm: Scored, reference: Scored, settings: EvaluationSettings) -> Comparison:
    pairs, patient, first = arm.pairs, arm.patient, arm.rows[0]
    rng = generator(
        settings.seed, "compare", first.cohort, first.task, first.arm, reference.rows[0].arm
    )

    def gain(weights: Floats) -> Floats:
        return pairs.weighted(arm.scores, weights) - pairs.weighted(reference.scores, weights)

    difference = pairs.value(arm.scores) - pairs.value(reference.scores)
    draws = bootstrap(gain, patient, settings.bootstraps, rng)
    low, high = arm.widen(difference, bca_interval(difference, draws, jackknife(gain, patient)), -1)
    parts = np.bincount(patient, pairs.contributions(_ranks(arm), _ranks(reference)))
    p = sign_flip_p(parts.astype(float), _ROUNDS, rng, arm.widening)
    return Comparison(
        cohort=first.cohort,
        task=first.task,
        metric=HEADLINE_METRIC[first.task],
        arm=first.arm,
        reference=reference.rows[0].arm,
        difference=difference,
        ci_low=low,
        ci_high=high,
        p=p,
        p_holm=p,
        n=len(arm.rows),
    )


# The held-out result again: within sites and labels, without the strata, and in each subgroup.

_MOST_SUBGROUPS_DRAWN = 8


def confounding_metrics(scored: Scored, job: Design) -> Iterator[Metric]:
    name, truth = HEADLINE_METRIC[scored.task], scored.truth
    sites = [job.sites.get(row.patient_id, "") for row in scored.rows]
    if len(set(sites)) > 1:
        yield scored.concordance(f"{name}_within_site", scored.pairs.within(sites), job.settings)
        yield scored.metric("score_by_site_p", _score_by_site_p(scored, sites))
    if isinstance(truth, Survival):
        yield from _within_labels(scored, job)
    if isinstance(truth, Survival) and truth.strata is not None:
        pooled = Pairs(replace(truth, strata=None), scored.folds)
        yield scored.concordance(f"{name}_unstratified", pooled, job.settings)


def _score_by_site_p(scored: Scored, sites: list[str]) -> float:
    """Kruskal and Wallis's test of each patient's rank in their fold, for the clearest class."""
    ranks = pd.DataFrame(scored.scores).groupby(scored.folds)
    centred = (ranks.rank() - 0.5) / ranks.transform("count")
    patients = centred.groupby([np.array(sites), scored.patient]).mean()
    varying = patients.loc[:, patients.nunique() > 1]
    tests = [kruskal(*(own for _, own in varying[c].groupby(level=0))).pvalue for c in varying]
    return float(min([1, *(p * len(tests) for p in tests)]))


def _within_labels(scored: Scored, job: Design) -> Iterator[Metric]:
    """Labels such as cancer types differ in survival, so telling them apart raises the C-index."""
    own, members = defaultdict(set), defaultdict(set)
    for specimen in job.admitted:
        if label := job.outcomes.subtype.get(specimen.slide_id):
            own[specimen.patient_id].add(label)
    label_of = {r.patient_id: " / ".join(sorted(own[r.patient_id])) for r in scored.rows}
    for patient, label in label_of.items():
        if label:
            members[label].add(patient)
    if len(members) < 2:
        return
    labelled = scored.only(set().union(*members.values()))
    pairs = labelled.pairs.within([label_of[row.patient_id] for row in labelled.rows])
    yield labelled.concordance(WITHIN_LABEL, pairs, job.settings)
    for label, patients in sorted(members.items()):
        part = scored.only(patients)
        # From a pair or two, the bootstrap would give a figure such as 0.00 (0.00 to 0.00).
        if isinstance(part.truth, Survival) and part.truth.event.sum() >= FEWEST_EVENTS:
            yield part.concordance(f"{WITHIN_LABEL}={label}", part.pairs, job.settings)


def subgroup_metrics(scored: Scored, job: Design) -> Iterator[SubgroupMetric]:
    for subgroup, part in _parts(scored, job.subgroups):
        found = [part.concordance(HEADLINE_METRIC[part.task], part.pairs, job.settings)]
        if isinstance(part.truth, Survival) and not found[0].note:
            found += risk_group_metrics(part, part.truth)
        yield from (SubgroupMetric(**dict(metric), subgroup=subgroup) for metric in found)


def subgroup_curves(scored: Scored, subgroups: dict[str, list[str]]) -> Iterator[KaplanMeier]:
    for subgroup, part in _parts(scored, subgroups):
        if isinstance(part.truth, Survival) and len(subgroups) <= _MOST_SUBGROUPS_DRAWN:
            yield from kaplan_meier(part, part.truth, subgroup)


def _parts(scored: Scored, subgroups: dict[str, list[str]]) -> Iterator[tuple[str, Scored]]:
    parts = ((name, scored.only(set(patients))) for name, patients in subgroups.items())
    return ((name, part) for name, part in parts if part.rows)
