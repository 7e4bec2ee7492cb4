"""Judge every arm's predictions against the outcomes."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from histoprog.formats.evaluation import Refits
from histoprog.formats.predictions import Predictions
from histoprog.formats.study import Design
from histoprog.pipeline.stage import STUDY, FromEvery, Job, Stage, Tasks
from histoprog.progress import working

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class EvaluateJob(Job, Design):
    """The first job to hold a held-out patient's outcome beside that patient's score."""


def plan(study: "Study") -> Tasks:
    if study.has_models:
        yield STUDY, EvaluateJob(**study.design)


def run(
    job: EvaluateJob,
    predictions: Annotated[
        Path,
        FromEvery(
            *(f"{name}/predictions.json" for name in ("regression", "train-mil", "score-mil"))
        ),
    ],
    permutations: Annotated[Path, FromEvery("permutation-test/permutations.json")],
    out: Path,
) -> None:
    from histoprog.endpoints import endpoints_of
    from histoprog.evaluation.study import evaluate, write_tables

    folds = [Predictions.read(path) for path in predictions.glob("*.json")]
    shuffled = [Refits.read(path) for path in permutations.glob("*.json")]
    endpoints = endpoints_of(job.outcomes)
    with working("Evaluating"):
        found, rows = evaluate(job, endpoints, folds, shuffled)
    found.write(out / "evaluation.json")
    write_tables(out / "tables", rows, found, endpoints, job.specimens)


STAGE = Stage(plan, run, outputs=("evaluation.json", "tables"))
