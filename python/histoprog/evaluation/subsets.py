"""The held-out result again: within sites, without the strata, and in each subgroup."""

from collections.abc import Iterator
from dataclasses import replace

from histoprog.artefacts.evaluation import HEADLINE_METRIC, KaplanMeier, Metric, SubgroupMetric
from histoprog.artefacts.jobs import EvaluateJob
from histoprog.cohort.units import Survival
from histoprog.evaluation.pairs import Pairs
from histoprog.evaluation.risk_groups import kaplan_meier, risk_group_metrics
from histoprog.evaluation.scored import Scored

_MOST_SUBGROUPS_DRAWN = 8


def confounding_metrics(scored: Scored, job: EvaluateJob) -> Iterator[Metric]:
    name, truth = HEADLINE_METRIC[scored.task], scored.truth
    sites = [job.sites.get(row.patient_id, "") for row in scored.rows]
    if len(set(sites)) > 1:
        yield scored.concordance(f"{name}_within_site", scored.pairs.within(sites), job.settings)
    if isinstance(truth, Survival) and truth.strata is not None:
        pooled = Pairs(replace(truth, strata=None), scored.folds)
        yield scored.concordance(f"{name}_unstratified", pooled, job.settings)


def subgroup_metrics(scored: Scored, job: EvaluateJob) -> Iterator[SubgroupMetric]:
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
