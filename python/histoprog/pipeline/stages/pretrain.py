"""Train an encoder on the study's own tiles, by Barlow Twins."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from histoprog.encoders.table import ENCODERS, EncoderRow
from histoprog.formats.embeddings import Precision
from histoprog.formats.pretraining import PretrainSettings, TileSample
from histoprog.pipeline.stage import STUDY, FromEvery, Job, Stage, Tasks
from histoprog.progress import progress

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class PretrainJob(Job):
    settings: PretrainSettings
    precision: Precision
    device: str
    row: EncoderRow | None = None
    """Of the table of encoders, so that editing it reruns the task."""


def plan(study: "Study") -> Tasks:
    parameters = study.parameters
    if study.has_embeddings and parameters.pretrain:
        job = PretrainJob(
            settings=parameters.only(PretrainSettings),
            precision=parameters.precision,
            device=parameters.device,
            row=ENCODERS.get(parameters.pretrain),
        )
        yield STUDY, job


def run(
    job: PretrainJob,
    pixels: Annotated[Path, FromEvery("sample-tiles/pixels")],
    out: Path,
    threads: int = 1,
    checkpoints: str | None = None,
    save_every: float = 300,
) -> None:
    """`checkpoints` is a folder or a bucket's address, and gets one every `save_every` seconds."""
    files = sorted(pixels.glob("*/*.h5"), key=lambda path: path.name)
    train_on(list(map(TileSample.read, files)), job, out, threads, checkpoints, save_every)


def train_on(
    samples: list[TileSample],
    job: PretrainJob,
    out: Path,
    threads: int,
    checkpoints: str | None = None,
    save_every: float = 300,
) -> None:
    from histoprog.devices import choose_device
    from histoprog.encoders.pretraining import Pretraining

    checkpoints, device = checkpoints or str(out / "checkpoints"), choose_device(job.device)
    training = Pretraining(job.settings, job.precision, samples, device, checkpoints, job.code)
    if done := training.remaining.start:
        print(f"Going on after step {done} of {training.remaining.stop}", file=sys.stderr)
    list(progress(training.run(threads, save_every), "Training", len(training.remaining)))
    training.write(out)


STAGE = Stage(plan, run, outputs=("weights", "loss.json", "loss.csv"), early=True)
