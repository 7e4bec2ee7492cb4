"""Fetch the weights of the small network that regions are seen through, or check a local copy."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from histoprog.errors import HistoprogError
from histoprog.formats.regions import TEXTURE_ENCODER
from histoprog.pipeline.stage import STUDY, FromUser, Job, Stage, Tasks

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


def plan(study: "Study") -> Tasks:
    if study.has_texture and study.slide_batches:
        yield STUDY, Job()


def run(job: Job, texture_local: Annotated[Path, FromUser()], out: Path) -> None:
    from histoprog.encoders.weights import WrongWeightsError, copy_weights, fetch_weights

    try:
        if texture_local.exists():
            copy_weights(TEXTURE_ENCODER, texture_local, out / "weights")
        else:
            fetch_weights(TEXTURE_ENCODER, out / "weights")
    except WrongWeightsError as error:
        raise HistoprogError(
            f"Regions are learned through {TEXTURE_ENCODER}, and "
            + str(error).replace("--weights", "--texture_weights")
        ) from None


STAGE = Stage(plan, run, outputs=("weights",), early=True)
