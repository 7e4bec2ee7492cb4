"""In words: the models that could not be fitted, and the patients who could not be judged."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from histoprog.artefacts.cohort import Task
from histoprog.artefacts.evaluation import Evaluation
from histoprog.artefacts.jobs import EvaluateJob
from histoprog.artefacts.predictions import Prediction, Predictions, Unscored
from histoprog.cohort.sheet import some
from histoprog.evaluation.scored import Scored
from histoprog.models.tuning import FEWEST_PER_CLASS


def shortfalls(
    job: EvaluateJob,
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


def _far(job: EvaluateJob, far: set[str]) -> Iterator[str]:
    for cohort in sorted({s.cohort for s in job.specimens if s.key in far}):
        own = [s for s in job.specimens if s.cohort == cohort]
        slides = [s.slide_id for s in own if s.key in far]
        yield (
            f"Slides of the {cohort} cohort that lie far from the atlas, as another stain or "
            f"tissue does ({len(slides)} of {len(own)}): {some(slides, 3)}. They are scored and "
            "evaluated, and flagged in predictions.csv."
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
