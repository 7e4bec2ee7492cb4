"""Fetch the encoder's weights from Hugging Face or its cache, or check a local copy.

A small encoder is also converted for CPUs here, once for all the tasks that embed.
"""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from histoprog.devices import has_gpu
from histoprog.encoders.converted import CONVERTED, add_graphs
from histoprog.encoders.table import ENCODERS, EncoderRow
from histoprog.formats.arrays import Pixels
from histoprog.pipeline.digests import stage_digest
from histoprog.pipeline.stage import STUDY, FromUser, Job, Stage, Tasks

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class FetchWeightsJob(Job):
    encoder: str
    row: EncoderRow | None = None
    """Of the table of encoders, so that editing it reruns the task."""
    tile_px: int | None = None
    """Of the tiles that it is to be converted for."""
    int8: bool = False


def plan(study: "Study") -> Tasks:
    if study.has_embeddings and study.slide_batches and not study.parameters.pretrain:
        parameters, encoder = study.parameters, study.parameters.encoder
        converts = encoder in CONVERTED and not has_gpu(parameters.device)
        # A model that learned from finer arithmetic, as all older ones did, keeps its scores.
        learned = study.given.card.parameters.get("precision") if study.given.card else "auto"
        job = FetchWeightsJob(
            # The cache of graphs outlives an upgrade, so `predict` needs the digest too.
            code=stage_digest("fetch-weights") if converts else "",
            encoder=encoder,
            row=ENCODERS.get(encoder),
            tile_px=parameters.tile_px if converts else None,
            int8=converts and parameters.precision == learned == "auto",
        )
        yield STUDY, job


def run(job: FetchWeightsJob, local: Annotated[Path, FromUser()], out: Path) -> None:
    from histoprog.encoders.weights import copy_weights, fetch_weights

    if local.exists():
        copy_weights(job.encoder, local, out / "weights")
    else:
        fetch_weights(job.encoder, out / "weights")
    if job.tile_px:
        examples = partial(_examples, job.tile_px) if job.int8 else None
        add_graphs(job.encoder, out / "weights", job.tile_px, examples, job.code)


def _examples(tile_px: int) -> Pixels:
    """They are simulated, so that no patient's features depend on another patient."""
    from histoprog.simulate.tissue import assorted_tiles

    return assorted_tiles(40, tile_px)


STAGE = Stage(plan, run, outputs=("weights",), early=True)
