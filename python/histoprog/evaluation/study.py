"""The one evaluator: it reads predictions and outcomes, and judges every arm alike."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import groupby

import numpy as np

from histoprog.artefacts.cohort import DEVELOPMENT, FINAL, Task
from histoprog.artefacts.evaluation import HEADLINE_METRIC, Evaluation, Metric, Refits
from histoprog.artefacts.jobs import EvaluateJob
from histoprog.artefacts.predictions import Prediction, Predictions
from histoprog.artefacts.settings import EvaluationSettings
from histoprog.cohort.units import Survival, Truth
from histoprog.evaluation.classification import call_metrics, roc_curves
from histoprog.evaluation.comparisons import compare_arms
from histoprog.evaluation.pairs import Pairs
from histoprog.evaluation.permutation import permutation_test
from histoprog.evaluation.resampling import Interval, bootstrap, percentile_interval
from histoprog.evaluation.risk_groups import kaplan_meier, risk_group_metrics
from histoprog.evaluation.scored import Scored, group_predictions
from histoprog.models.arms import primary_arm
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
        notes=[*_unfitted(folds), *_unscored(rows), *_rare_subtypes(job, rows, groups)],
    )
    held_out = [scored for scored in groups if scored.rows[0].split == "held_out"]
    for scored in held_out:
        if isinstance(scored.truth, Survival):
            found.kaplan_meier.extend(kaplan_meier(scored, scored.truth))
        else:
            found.roc.extend(roc_curves(scored, scored.truth, settings.positive_label))
    for (_, task), family in groupby(held_out, lambda s: (s.rows[0].cohort, s.task)):
        arms = {scored.rows[0].arm: scored for scored in family}
        primary = primary_arm(job.arms, task)
        found.comparisons.extend(compare_arms(arms, primary, job.outcomes, settings))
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
    interval: Interval = (None, None)
    if held_out:
        draws = bootstrap(statistic, scored.patient, settings.bootstraps, rng)
        interval = percentile_interval(draws)
    yield scored.metric(HEADLINE_METRIC[first.task], value, pairs.by_fold(scored.scores), interval)
    if held_out:
        yield from _p_values(scored, refits, settings)
    if not isinstance(scored.truth, Survival):
        yield from call_metrics(scored, scored.truth, settings.positive_label)
    elif held_out:
        yield from risk_group_metrics(scored, scored.truth)


def _p_values(
    scored: Scored, refits: list[Refits], settings: EvaluationSettings
) -> Iterator[Metric]:
    """Shuffling against fixed scores is exact in an external cohort, and too bold in folds."""
    first, name = scored.rows[0], HEADLINE_METRIC[scored.task]
    internal = first.cohort == DEVELOPMENT
    refitted = next((r.p for r in refits if (r.task, r.arm) == (first.task, first.arm)), {})
    if internal and refitted:
        yield from (scored.metric(f"{statistic}_p", p) for statistic, p in refitted.items())
        return

    def statistics(truth: Truth) -> dict[str, float]:
        return {name: Pairs(truth, scored.folds, scored.classes).value(scored.scores)}

    rng = generator(settings.seed, "shuffle", first.cohort, first.task)
    rounds = range(settings.permutations)
    test = permutation_test(statistics, scored.truth, scored.folds, rounds, rng)
    yield scored.metric(f"{name}_p_conditional" if internal else f"{name}_p", test.p[name])


def _unfitted(folds: list[Predictions]) -> Iterator[str]:
    reasons: dict[tuple[Task, str], dict[str, str]] = defaultdict(dict)
    for fold in sorted(folds, key=lambda fold: fold.fold):
        for arm, tasks in fold.unfitted.items():
            for task, reason in tasks.items():
                reasons[task, arm][fold.fold] = reason
    arms = defaultdict(list)
    for (task, arm), by_fold in sorted(reasons.items()):
        where = "" if len(by_fold) == len(folds) else f" in these folds: {', '.join(by_fold)}"
        arms[task, where, list(by_fold.values())[-1]].append(arm)
    for (task, where, reason), names in arms.items():
        yield f"There is no {task} model for {', '.join(names)}{where}. {reason}"


def _unscored(rows: list[Prediction]) -> Iterator[str]:
    """Name the arms that fall short of another on the same cohort."""
    patients: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for row in rows:
        if row.split == "held_out" and row.task == "survival":
            patients[row.cohort][row.arm].add(row.patient_id)
    fitted = dict.fromkeys(row.arm for row in rows if row.task == "survival")
    for cohort, arms in patients.items():
        anyone = set.union(*arms.values())
        if short := [f"{a} ({len(anyone - arms[a])})" for a in fitted if anyone - arms[a]]:
            yield (
                f"Patients of the {cohort} cohort whom an arm could not score, for want of "
                f"an eligible tile or a model: {', '.join(short)}."
            )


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
