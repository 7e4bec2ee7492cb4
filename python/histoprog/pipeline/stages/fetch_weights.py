"""Fetch the encoder's weights from Hugging Face or its cache, or check a local copy."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from histoprog.encoders.table import ENCODERS, EncoderRow
from histoprog.pipeline.stage import STUDY, FromUser, Job, Stage, Tasks

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class FetchWeightsJob(Job):
    encoder: str
    row: EncoderRow | None = None
    """Of the table of encoders, so that editing it reruns the task."""


def plan(study: "Study") -> Tasks:
    if study.has_embeddings and study.slide_batches and not study.parameters.pretrain:
        encoder = study.parameters.encoder
        yield STUDY, FetchWeightsJob(encoder=encoder, row=ENCODERS.get(encoder))


def run(job: FetchWeightsJob, local: Annotated[Path, FromUser()], out: Path) -> None:
    from histoprog.encoders.weights import copy_weights, fetch_weights

    if local.exists():
        copy_weights(job.encoder, local, out / "weights")
    else:
        fetch_weights(job.encoder, out / "weights")


STAGE = Stage(plan, run, outputs=("weights",), early=True)
