"""The one evaluator: it reads predictions and outcomes, and judges every arm alike."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from histoprog.cohort.folds import fold_and_repeat, repeat_of
from histoprog.cohort.grid import some
from histoprog.evaluation.clinic import clinic_metrics
from histoprog.evaluation.comparisons import compare_arms, site_metrics
from histoprog.evaluation.permutation import combined_p, fold_p_values, holm
from histoprog.evaluation.repeats import averaged
from histoprog.evaluation.scored import Scorable, Scored, group_predictions
from histoprog.formats.cohort import DEVELOPMENT, FINAL, Specimen
from histoprog.formats.evaluation import (
    Comparison,
    Control,
    Evaluation,
    Metric,
    Refits,
    SubgroupMetric,
    with_task,
)
from histoprog.formats.files import Record, write_records, write_table
from histoprog.formats.predictions import FAR, Prediction, Predictions, Unscored
from histoprog.formats.settings import EvaluationSettings
from histoprog.formats.study import Design
from histoprog.seeding import generator

_COLUMNS = ["cohort", "task", "arm", "repeat", "fold", "patient_id", "slide_id"]
_COLUMNS += ["score", "risk_group"]


def evaluate(
    job: Design, endpoints: Sequence[Scorable[Any]], folds: list[Predictions], refits: list[Refits]
) -> tuple[Evaluation, list[Prediction]]:
    """Also return the rows that were judged."""
    tasks = [endpoint.name for endpoint in endpoints]
    rows = _gather(folds, tasks, job.arms)
    groups = group_predictions(rows, endpoints)
    found = Evaluation(
        metrics=[metric for scored in groups for metric in _metrics(scored, refits, job)],
        refits=sorted(refits, key=lambda r: (tasks.index(r.task), job.arms.index(r.arm))),
        scores=_primary_scores(job, endpoints, folds),
        calibrations={
            a: own for f in folds if f.fold == FINAL for a, own in f.calibrations.items()
        },
        unscored=sorted(
            dict.fromkeys(row for fold in folds for row in fold.unscored),
            key=lambda u: (u.cohort, u.task, job.arms.index(u.arm), u.patient_id, u.slide_id or ""),
        ),
        far=sorted(key for fold in folds if repeat_of(fold.fold) == 1 for key in fold.far),
        time_unit=job.time_unit,
    )
    for suffix in ("_p", "_within_site_p"):
        found.metrics.extend(list(across_endpoints(found.metrics, endpoints, job, suffix)))
    found.notes.extend(
        [
            *_unfitted(folds),
            *_dropped(folds),
            *_unscored(rows, found.unscored),
            *_far(job, set(found.far)),
        ]
    )
    judged = {(row.task, row.patient_id, row.slide_id) for scored in groups for row in scored.rows}
    unjudged = [row for row in rows if (row.task, row.patient_id, row.slide_id) not in judged]
    for endpoint in endpoints:
        own, _ = endpoint.known(row for row in unjudged if row.task == endpoint.name)
        found.notes.extend(endpoint.notes(own))
    held_out = [scored for scored in groups if scored.held_out]
    for scored in held_out:
        found.subgroups.extend(averaged(_subgroups(each, job) for each in scored.repeats))
    for (_, endpoint), family in groupby(held_out, lambda s: (s.cohort, s.endpoint)):
        arms = {scored.arm: scored for scored in family}
        found.comparisons.extend(compare_arms(arms, job))
        for row in averaged(endpoint.examine(each, job, folds) for each in _by_repeat(arms)):
            found.add(endpoint.name, row)
    return found, rows


def _primary_scores(
    job: Design, endpoints: Sequence[Scorable[Any]], folds: list[Predictions]
) -> list[Prediction]:
    primary = {each.name: each.primary(job.arms, job.arm_rows) for each in endpoints}
    rows = (row for fold in folds if repeat_of(fold.fold) == 1 for row in fold.rows)
    kept = (r for r in rows if r.split == "held_out" or r.fold == FINAL)
    return sorted(
        (row for row in kept if row.arm == primary.get(row.task)),
        key=lambda row: (row.patient_id, row.task, row.slide_id or "", row.fold),
    )


def _by_repeat(arms: dict[str, Scored[Any]]) -> list[dict[str, Scored[Any]]]:
    repeats: dict[int, dict[str, Scored[Any]]] = defaultdict(dict)
    for name, scored in arms.items():
        for each in scored.repeats:
            repeats[repeat_of(each.rows[0].fold)][name] = each
    return [repeats[number] for number in sorted(repeats)]


def _gather(folds: list[Predictions], tasks: list[str], arms: list[str]) -> list[Prediction]:
    """Put all rows in a fixed order. Training figures come from the folds, if there are any."""
    cross_validated = any(fold.fold != FINAL for fold in folds)
    rows = [
        row
        for fold in folds
        for row in fold.rows
        if row.split == "held_out" or fold.fold != FINAL or not cross_validated
    ]
    return sorted(
        rows,
        key=lambda row: (
            (row.cohort != DEVELOPMENT, row.cohort, tasks.index(row.task), row.split),
            (
                arms.index(row.arm),
                repeat_of(row.fold),
                row.patient_id,
                row.slide_id or "",
                row.fold,
            ),
        ),
    )


def _metrics(scored: Scored[Any], refits: list[Refits], job: Design) -> Iterator[Metric]:
    (headline,) = averaged([each.headline(job.settings)] for each in scored.repeats)
    if headline.note:
        return
    yield headline
    if scored.held_out:
        yield from _p_values(scored, refits, job.settings)
        yield from averaged(site_metrics(each, job) for each in scored.repeats)
        yield from averaged(clinic_metrics(each, job) for each in scored.repeats)
    yield from averaged(each.endpoint.metrics(each, job) for each in scored.repeats)


def _p_values(
    scored: Scored[Any], refits: list[Refits], settings: EvaluationSettings
) -> Iterator[Metric]:
    """From refits where an arm has them, since they have more power than folds tested apart."""
    task, name = scored.endpoint.name, scored.endpoint.metric
    refitted = next((r.p for r in refits if (r.task, r.arm) == (task, scored.arm)), {})
    if scored.cohort == DEVELOPMENT and refitted:
        yield from (scored.metric(f"{statistic}_p", p) for statistic, p in refitted.items())
        return
    rng = generator(settings.seed, "shuffle", scored.cohort, task)
    yield scored.metric(f"{name}_p", combined_p(fold_p_values(scored, settings.permutations, rng)))


def across_endpoints(
    metrics: list[Metric], endpoints: Sequence[Scorable[Any]], job: Design, suffix: str = "_p"
) -> Iterator[Metric]:
    """Holm's correction of each test of the concordance, among a cohort's endpoints.

    The primary arms are one family. Any other arm is its own, with the primary one standing in
    for an endpoint that it was not tested on.
    """
    primary = {each.name: each.primary(job.arms, job.arm_rows) for each in endpoints}
    names = {each.name: each.metric + suffix for each in endpoints}
    tests = {(m.cohort, m.task, m.arm): m for m in metrics if m.metric == names[m.task]}
    tests = {key: test for key, test in tests.items() if not test.note}
    for (cohort, task, arm), test in tests.items():
        family = [test.value]
        for other in (name for name in names if name != task):
            arms = [primary[other]] if arm == primary[task] else [arm, primary[other]]
            family += [tests[key].value for a in arms if (key := (cohort, other, a)) in tests][:1]
        if family[1:]:
            # Three times a sixtieth must not come to more than 0.05.
            p = round(holm(test.value, family), 12)
            yield test.model_copy(update={"metric": f"{test.metric}_holm", "value": p})


def _subgroups(scored: Scored[Any], job: Design) -> Iterator[SubgroupMetric]:
    for subgroup, part in scored.subgroups(job.subgroups):
        headline = part.headline(job.settings)
        for metric in [headline, *(() if headline.note else part.endpoint.subgroup_metrics(part))]:
            yield SubgroupMetric(**dict(metric), subgroup=subgroup)


def write_tables(
    out: Path,
    rows: list[Prediction],
    evaluation: Evaluation,
    endpoints: Sequence[Scorable[Any]],
    specimens: list[Specimen],
) -> None:
    held_out = [row for row in rows if row.split == "held_out"]
    classes = sorted({label for row in held_out for label in row.probabilities})
    keys = set(evaluation.far)
    far = {(s.patient_id, name) for s in specimens if s.key in keys for name in (s.slide_id, None)}
    repeated = any(repeat_of(row.fold) > 1 for row in held_out)
    write_table(
        out / "predictions.csv",
        [
            *(name for name in _COLUMNS if repeated or name != "repeat"),
            *(f"p_{label}" for label in classes),
            "flag",
        ],
        (
            dict(row)
            | dict(zip(("fold", "repeat"), fold_and_repeat(row.fold), strict=True))
            | {f"p_{c}": p for c, p in row.probabilities.items()}
            | {"flag": FAR if (row.patient_id, row.slide_id) in far else None}
            for row in held_out
        ),
    )
    unit = {"time_unit": evaluation.time_unit}
    at_times = (
        dict(m) | (unit if "@" in m.metric.split("=")[0] else {}) for m in evaluation.metrics
    )
    write_table(out / "metrics.csv", [*Metric.model_fields, *unit], at_times)
    write_records(out / "comparisons.csv", Comparison, evaluation.comparisons)
    controls = (control for refits in evaluation.refits for control in refits.controls)
    write_records(out / "controls.csv", Control, controls)
    optional: dict[str, tuple[type[Record], Sequence[Record]]] = {
        "unscored": (Unscored, evaluation.unscored),
        "subgroups": (SubgroupMetric, evaluation.subgroups),
    }
    for name, kind in {n: kind for e in endpoints for n, kind in e.tables.items()}.items():
        own = ((e.name, dict(row)) for e in endpoints for row in evaluation.rows(e.name, kind))
        if named := [with_task(row, task, evaluation.time_unit) for task, row in own]:
            write_table(out / f"{name}.csv", list(named[0]), named)
    for name, (kind, records) in optional.items():
        if records:
            write_records(out / f"{name}.csv", kind, records)


# In words: the models that could not be fitted, and the patients who could not be judged.


def _unfitted(folds: list[Predictions]) -> Iterator[str]:
    reasons: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for fold in sorted(folds, key=lambda fold: fold.fold):
        for arm, tasks in fold.unfitted.items():
            for task, reason in tasks.items():
                reasons[task, arm][fold.fold] = reason
    arms, every = defaultdict(list), {fold.fold for fold in folds}
    for (task, arm), by_fold in sorted(reasons.items()):
        where = "" if by_fold.keys() == every else f" in these folds: {', '.join(by_fold)}"
        arms[task, where, list(by_fold.values())[-1]].append(arm)
    for (task, where, reason), names in arms.items():
        yield f"There is no {task} model for {', '.join(names)}{where}. {reason}"


def _dropped(folds: list[Predictions]) -> Iterator[str]:
    for note in sorted({note for fold in folds for note in fold.notes}):
        where = sorted({fold.fold for fold in folds if note in fold.notes})
        yield f"The covariate {note} (folds: {', '.join(where)})."


def _unscored(rows: list[Prediction], unscored: list[Unscored]) -> Iterator[str]:
    """An arm without any model has a note of its own."""
    fitted = {(row.task, row.arm) for row in rows}
    patients: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for row in unscored:
        if (row.task, row.arm) in fitted:
            patients[row.cohort][row.arm].add(row.patient_id)
    for cohort, arms in patients.items():
        counts = ", ".join(f"{arm} ({len(own)})" for arm, own in arms.items())
        yield (
            f"Patients of the {cohort} cohort whom an arm could not score: {counts}. "
            "unscored.csv gives the reasons."
        )


def _far(job: Design, far: set[str]) -> Iterator[str]:
    for cohort in sorted({s.cohort for s in job.specimens if s.key in far}):
        own = [s for s in job.specimens if s.cohort == cohort]
        slides = [s.slide_id for s in own if s.key in far]
        yield (
            f"Slides of the {cohort} cohort that lie far from the atlas, as another stain or "
            f"tissue does ({len(slides)} of {len(own)}): {some(slides, 3)}. They are scored and "
            "evaluated, and flagged in predictions.csv."
        )
