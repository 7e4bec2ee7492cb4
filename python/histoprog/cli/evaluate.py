from pathlib import Path
from typing import Annotated

import typer

from histoprog.cli.options import JobText, Out, working


def evaluate(
    job: JobText,
    predictions: Annotated[Path, typer.Option(help="Folder of every fold's output of `score`")],
    refits: Annotated[Path, typer.Option(help="Folder of every output of `refit`")],
    out: Out = Path(),
) -> None:
    """Judge every arm's predictions against the outcomes, in tables/ and evaluation.json."""
    from histoprog.artefacts.evaluation import Refits
    from histoprog.artefacts.jobs import EvaluateJob
    from histoprog.artefacts.predictions import Predictions
    from histoprog.evaluation import study
    from histoprog.evaluation.tables import write_tables

    task = EvaluateJob.model_validate_json(job.read())
    folds = [Predictions.read(path) for path in predictions.glob("*.json")]
    shuffled = [Refits.read(path) for path in refits.glob("*.json")]
    with working("Evaluating"):
        found, rows = study.evaluate(task, folds, shuffled)
    found.write(out / "evaluation.json")
    write_tables(out / "tables", rows, found, task.specimens)
