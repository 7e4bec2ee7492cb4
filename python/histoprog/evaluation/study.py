"""The one evaluator: it reads predictions and outcomes, and judges every arm alike."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import groupby

import numpy as np

from histoprog.artefacts.cohort import DEVELOPMENT, FINAL
from histoprog.artefacts.evaluation import HEADLINE_METRIC, Evaluation, Metric, Refits
from histoprog.artefacts.jobs import EvaluateJob
from histoprog.artefacts.predictions import Prediction, Predictions
from histoprog.artefacts.settings import EvaluationSettings
from histoprog.cohort.units import Survival
from histoprog.evaluation.classification import call_metrics, roc_curves
from histoprog.evaluation.comparisons import compare_arms
from histoprog.evaluation.resampling import bootstrap, percentile_interval
from histoprog.evaluation.risk_groups import kaplan_meier, risk_group_metrics
from histoprog.evaluation.scored import Scored, group_predictions
from histoprog.models.logistic import FEWEST_PER_CLASS
from histoprog.seeding import generator


def gather(folds: list[Predictions], arms: list[str]) -> list[Prediction]:
    """Put all rows in a fixed order. Training figures come from the folds, if there are any."""
    rows = [
        row
        for fold in folds
        for row in fold.rows
        if row.split == "held_out" or fold.fold != FINAL or len(folds) == 1
    ]
    return sorted(
        rows,
        key=lambda row: (
            (row.cohort != DEVELOPMENT, row.cohort, row.task != "survival", row.split),
            (arms.index(row.arm), row.patient_id, row.slide_id or "", row.fold),
        ),
    )


def evaluate(job: EvaluateJob, folds: list[Predictions], refits: list[Refits]) -> Evaluation:
    settings, rows = job.settings, gather(folds, job.arms)
    groups = group_predictions(rows, job.outcomes)
    refits = sorted(refits, key=lambda r: (r.task != "survival", job.arms.index(r.arm)))
    found = Evaluation(
        metrics=[metric for scored in groups for metric in _metrics(scored, refits, settings)],
        refits=refits,
        notes=[*_unfitted(folds), *_rare_subtypes(job, rows, groups)],
    )
    held_out = [scored for scored in groups if scored.rows[0].split == "held_out"]
    for scored in held_out:
        if isinstance(scored.truth, Survival):
            found.kaplan_meier.extend(kaplan_meier(scored, scored.truth))
        else:
            found.roc.extend(roc_curves(scored, scored.truth, settings.positive_label))
    for _, (first, *others) in groupby(held_out, lambda s: (s.rows[0].cohort, s.task)):
        if first.rows[0].arm == job.arms[0]:
            found.comparisons.extend(compare_arms(first, others, job.outcomes, settings))
    return found


def _metrics(
    scored: Scored, refits: list[Refits], settings: EvaluationSettings
) -> Iterator[Metric]:
    first, pairs = scored.rows[0], scored.pairs
    held_out, value = first.split == "held_out", pairs.value(scored.scores)
    if np.isnan(value):
        return
    rng = generator(settings.seed, "bootstrap", first.cohort, first.task)
    statistic = partial(pairs.weighted, scored.scores)
    draws = bootstrap(statistic, scored.patient, settings.bootstraps, rng) if held_out else []
    interval = percentile_interval(np.asarray(draws))
    yield scored.metric(HEADLINE_METRIC[first.task], value, pairs.by_fold(scored.scores), interval)
    for refit in refits if held_out and first.cohort == DEVELOPMENT else ():
        if (refit.task, refit.arm) == (first.task, first.arm):
            yield from (scored.metric(f"{name}_p", p) for name, p in refit.p.items())
    if not isinstance(scored.truth, Survival):
        yield from call_metrics(scored, scored.truth, settings.positive_label)
    elif held_out:
        yield from risk_group_metrics(scored, scored.truth)


def _unfitted(folds: list[Predictions]) -> Iterator[str]:
    lacking = defaultdict(list)
    for fold in sorted(folds, key=lambda fold: fold.fold):
        for task, reason in fold.unfitted.items():
            lacking[task].append((fold.fold, reason))
    for task, cases in sorted(lacking.items()):
        names = ", ".join(fold for fold, _ in cases)
        where = (
            "" if len(cases) == len(folds) else f" in these folds, so they score nobody: {names}"
        )
        yield f"There is no {task} model{where}. The cause is {cases[-1][1]}."


def _rare_subtypes(job: EvaluateJob, rows: list[Prediction], groups: list[Scored]) -> Iterator[str]:
    judged = {(r.cohort, r.slide_id) for scored in groups for r in scored.rows}
    scored_slides = {(r.cohort, r.slide_id) for r in rows if r.slide_id in job.outcomes.subtype}
    left_out = Counter((c, job.outcomes.subtype[str(s)]) for c, s in scored_slides - judged)
    for (cohort, label), slides in sorted(left_out.items()):
        yield (
            f'Subtype "{label}" is left out of the subtype results for the {cohort} cohort '
            f"({slides} of its slides): a class needs {FEWEST_PER_CLASS} training patients "
            "in every fold."
        )
