from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from histoprog.cli.options import JobText, Out, Threads, device_or_fail, fail, progress

if TYPE_CHECKING:
    from histoprog.artefacts.encoder_jobs import PretrainJob
    from histoprog.artefacts.pretraining import Harvest


SAVE_EVERY = 300


def pretrain(
    job: JobText,
    harvests: Annotated[Path, typer.Option(help="Folder of every batch's output of `harvest`")],
    checkpoints: Annotated[Path, typer.Option(help="A folder that outlives this task")],
    out: Out = Path(),
    threads: Threads = 1,
    save_every: Annotated[
        float, typer.Option(min=0, help="Seconds between checkpoints")
    ] = SAVE_EVERY,
) -> None:
    """Train an encoder by Barlow Twins, into weights/, loss.csv and loss.json."""
    from histoprog.artefacts.encoder_jobs import PretrainJob
    from histoprog.artefacts.pretraining import Harvest

    task = PretrainJob.model_validate_json(job.read())
    files = sorted(harvests.glob("*/*.h5"), key=lambda path: path.name)
    train_on(list(map(Harvest.read, files)), task, checkpoints, out, threads, save_every)


def train_on(
    harvests: list["Harvest"],
    task: "PretrainJob",
    checkpoints: Path,
    out: Path,
    threads: int,
    save_every: float,
) -> None:
    from histoprog.encoders.folder import WrongWeightsError
    from histoprog.pretraining.checkpoints import TrainingError
    from histoprog.pretraining.training import Training

    checkpoints.mkdir(parents=True, exist_ok=True)
    try:
        training = Training(task, harvests, device_or_fail(task.device), checkpoints)
        if done := training.remaining.start:
            typer.echo(f"Going on after step {done} of {training.remaining.stop}", err=True)
        list(progress(training.run(threads, save_every), "Training", len(training.remaining)))
    except (TrainingError, WrongWeightsError) as error:
        fail(error)
    training.write(out)
