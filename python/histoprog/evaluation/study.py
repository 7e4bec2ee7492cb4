"""The one evaluator: it reads predictions and outcomes, and judges every arm alike."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from histoprog.cohort.grid import some
from histoprog.cohort.units import Survival
from histoprog.evaluation.adjusted import adjusted_ratios
from histoprog.evaluation.classification import call_metrics, roc_curves
from histoprog.evaluation.comparisons import (
    compare_arms,
    confounding_metrics,
    subgroup_curves,
    subgroup_metrics,
)
from histoprog.evaluation.horizons import Horizon, miscalibration
from histoprog.evaluation.permutation import combined_p, fold_p_values
from histoprog.evaluation.risk_groups import kaplan_meier, risk_group_metrics
from histoprog.evaluation.scored import Scored, group_predictions
from histoprog.formats.cohort import DEVELOPMENT, FINAL, Specimen, Task
from histoprog.formats.evaluation import (
    HEADLINE_METRIC,
    Adjusted,
    Calibration,
    Comparison,
    Control,
    Evaluation,
    Metric,
    Refits,
    SubgroupMetric,
)
from histoprog.formats.files import Record, write_records, write_table
from histoprog.formats.predictions import FAR, Prediction, Predictions, Unscored
from histoprog.formats.settings import EvaluationSettings
from histoprog.formats.study import Design
from histoprog.models.arms import primary_arm
from histoprog.models.tuning import FEWEST_PER_CLASS
from histoprog.seeding import generator

# In words: the models that could not be fitted, and the patients who could not be judged.


def shortfalls(
    job: Design,
    folds: list[Predictions],
    rows: list[Prediction],
    groups: list[Scored],
    found: Evaluation,
) -> Iterator[str]:
    yield from _unfitted(folds)
    for note in sorted({note for fold in folds for note in fold.notes}):
        where = sorted({fold.fold for fold in folds if note in fold.notes})
        yield f"The covariate {note} (folds: {', '.join(where)})."
    yield from _unscored(rows, found.unscored)
    yield from _far(job, set(found.far))
    yield from _rare_subtypes(job, rows, groups)


def _unfitted(folds: list[Predictions]) -> Iterator[str]:
    reasons: dict[tuple[Task, str], dict[str, str]] = defaultdict(dict)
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


def _rare_subtypes(job: Design, rows: list[Prediction], groups: list[Scored]) -> Iterator[str]:
    judged = {(r.cohort, r.slide_id) for scored in groups for r in scored.rows}
    scored_slides = {(r.cohort, r.slide_id) for r in rows if r.slide_id in job.outcomes.subtype}
    left_out = Counter((c, job.outcomes.subtype[str(s)]) for c, s in scored_slides - judged)
    for (cohort, label), slides in sorted(left_out.items()):
        yield (
            f'Subtype "{label}" is left out of the subtype results for the {cohort} cohort '
            f"({slides} of its slides): a class needs {FEWEST_PER_CLASS} training patients "
            "in every fold."
        )


# The one evaluator: it reads predictions and outcomes, and judges every arm alike.


def _gather(folds: list[Predictions], arms: list[str]) -> list[Prediction]:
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
            (row.cohort != DEVELOPMENT, row.cohort, row.task != "survival", row.split),
            (arms.index(row.arm), row.patient_id, row.slide_id or "", row.fold),
        ),
    )


def evaluate(
    job: Design, folds: list[Predictions], refits: list[Refits]
) -> tuple[Evaluation, list[Prediction]]:
    """Also return the rows that were judged."""
    settings, rows = job.settings, _gather(folds, job.arms)
    groups = group_predictions(rows, job.outcomes)
    refits = sorted(refits, key=lambda r: (r.task != "survival", job.arms.index(r.arm)))
    found = Evaluation(
        refits=refits,
        unscored=sorted(
            (row for fold in folds for row in fold.unscored),
            key=lambda u: (u.cohort, u.task, job.arms.index(u.arm), u.patient_id, u.slide_id or ""),
        ),
        far=sorted(key for fold in folds for key in fold.far),
    )
    found.notes.extend(shortfalls(job, folds, rows, groups, found))
    outlooks = {(f.fold, arm): outlook for f in folds for arm, outlook in f.outlooks.items()}
    held_out = [scored for scored in groups if scored.rows[0].split == "held_out"]
    for scored in groups:
        found.metrics.extend(_metrics(scored, refits, job))
    for scored in held_out:
        found.subgroups.extend(subgroup_metrics(scored, job))
        if isinstance(scored.truth, Survival):
            found.kaplan_meier.extend(kaplan_meier(scored, scored.truth))
            horizons = [Horizon(scored, scored.truth, outlooks, time) for time in job.horizons]
            for horizon in horizons:
                found.metrics.extend(horizon.metrics(settings))
                found.calibration.extend(horizon.calibration())
            if gap := miscalibration(horizons):
                found.miscalibrated.append(gap)
        else:
            found.roc.extend(roc_curves(scored, scored.truth, settings.positive_label))
    for (_, task), family in groupby(held_out, lambda s: (s.rows[0].cohort, s.task)):
        arms = {scored.rows[0].arm: scored for scored in family}
        primary = primary_arm(job.arms, job.arm_rows, task)
        found.comparisons.extend(compare_arms(arms, primary, job))
        if task == "survival" and job.covariates:
            found.adjusted.extend(adjusted_ratios(arms, job.covariates, job.arm_rows))
        if primary in arms:
            found.kaplan_meier.extend(subgroup_curves(arms[primary], job.subgroups))
    return found, rows


def _metrics(scored: Scored, refits: list[Refits], job: Design) -> Iterator[Metric]:
    settings, held_out = job.settings, scored.rows[0].split == "held_out"
    headline = scored.concordance(HEADLINE_METRIC[scored.task], scored.pairs, settings)
    if headline.note:
        return
    yield headline
    if held_out:
        yield from _p_values(scored, refits, settings)
        yield from confounding_metrics(scored, job)
    if not isinstance(scored.truth, Survival):
        yield from call_metrics(scored, scored.truth, settings.positive_label)
    elif held_out:
        yield from risk_group_metrics(scored, scored.truth)


def _p_values(
    scored: Scored, refits: list[Refits], settings: EvaluationSettings
) -> Iterator[Metric]:
    """From refits where an arm has them, since they have more power than folds tested apart."""
    first, name = scored.rows[0], HEADLINE_METRIC[scored.task]
    internal = first.cohort == DEVELOPMENT
    refitted = next((r.p for r in refits if (r.task, r.arm) == (first.task, first.arm)), {})
    if internal and refitted:
        yield from (scored.metric(f"{statistic}_p", p) for statistic, p in refitted.items())
        return
    rng = generator(settings.seed, "shuffle", first.cohort, first.task)
    yield scored.metric(f"{name}_p", combined_p(fold_p_values(scored, settings.permutations, rng)))


# The evaluation's CSV files.

_COLUMNS = ["cohort", "task", "arm", "fold", "patient_id", "slide_id", "score", "risk_group"]


def write_tables(
    out: Path, rows: list[Prediction], evaluation: Evaluation, specimens: list[Specimen]
) -> None:
    held_out = [row for row in rows if row.split == "held_out"]
    classes = sorted({label for row in held_out for label in row.probabilities})
    keys = set(evaluation.far)
    far = {(s.patient_id, name) for s in specimens if s.key in keys for name in (s.slide_id, None)}
    write_table(
        out / "predictions.csv",
        [*_COLUMNS, *(f"p_{label}" for label in classes), "flag"],
        (
            dict(row)
            | {f"p_{c}": p for c, p in row.probabilities.items()}
            | {"flag": FAR if (row.patient_id, row.slide_id) in far else None}
            for row in held_out
        ),
    )
    write_records(out / "metrics.csv", Metric, evaluation.metrics)
    write_records(out / "comparisons.csv", Comparison, evaluation.comparisons)
    controls = (control for refits in evaluation.refits for control in refits.controls)
    write_records(out / "controls.csv", Control, controls)
    optional: dict[str, tuple[type[Record], Sequence[Record]]] = {
        "unscored": (Unscored, evaluation.unscored),
        "subgroups": (SubgroupMetric, evaluation.subgroups),
        "calibration": (Calibration, evaluation.calibration),
        "hazard_ratios": (Adjusted, evaluation.adjusted),
    }
    for name, (kind, records) in optional.items():
        if records:
            write_records(out / f"{name}.csv", kind, records)
