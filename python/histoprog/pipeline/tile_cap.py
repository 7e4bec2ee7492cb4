"""Whether a study embeds every tile of a large slide, or only as many as a proportion needs."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from histoprog.formats.model import Arm
from histoprog.formats.settings import EVERY, USUAL_CAP

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


def settle_max_tiles(study: "Study") -> None:
    """Put the default in place, where neither the user nor a frozen model has given a value."""
    given, parameters = study.given, study.parameters
    if parameters.max_tiles:
        if parameters.tile_cap and study.learns and study.slide_batches:
            study.problems += _clashes(study)
            study.notes += _doubts(study)
        return
    allowed = (
        all(map(_needs_only_proportions, given.arms.values()))
        and parameters.until not in ("qc", "features")
        and parameters.anndata != "tiles"
        # Features from elsewhere are whole, and all slides must be described alike.
        and all(row.is_embedded_here for row in study.rows.values() if row.has_tiles)
        and study.slide_batches
    )
    most = str(USUAL_CAP) if allowed else EVERY
    given.parameters = parameters.model_copy(update={"max_tiles": most})


def _needs_only_proportions(arm: Arm) -> bool:
    averages = arm.slide_encoder == "mean" and not (arm.attention or arm.reads_slides)
    return not arm.grid or arm.takes_vectors or averages


def _clashes(study: "Study") -> Iterator[str]:
    if study.reviews.clusters.artefacts and any(a.reads_slides for a in study.given.arms.values()):
        yield (
            "--max_tiles leaves tiles without a cluster, so the artefacts of --cluster_review "
            "could not be kept from the arms of nuclei and regions. Pass --max_tiles all."
        )


def _doubts(study: "Study") -> Iterator[str]:
    arms = {name: arm for name, arm in study.given.arms.items() if arm.grid == "embeddings"}
    if names := [name for name, arm in arms.items() if not _needs_only_proportions(arm)]:
        yield (
            f"--max_tiles is {study.parameters.max_tiles}, so a small focus on a larger slide "
            f"can be hidden from {', '.join(names)}."
        )
