"""The table of slide-level encoders, which turn a slide's tile embeddings into one vector.

Each row is also the regression arm of its name.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from histoprog.formats.arrays import Floats
from histoprog.formats.embeddings import Embeddings


@dataclass(frozen=True)
class SlideEncoder:
    summary: str
    encode: Callable[[Embeddings], Floats | None]
    """Given the tiles and their coordinates. None for a slide that it cannot describe."""
    revision: str = ""
    """Of its weights or its function. A frozen arm is scored by no other."""
    sums_tiles: bool = False
    """The vector is yet to be divided by the patient's tiles. Otherwise slides count alike."""


def _sum(tiles: Embeddings) -> Floats:
    return np.asarray(sum(block.sum(axis=0, dtype=np.float64) for block in tiles.blocks()))


SLIDE_ENCODERS = {
    "mean": SlideEncoder("the mean tile embedding", _sum, sums_tiles=True),
}


def slide_encoders() -> dict[str, SlideEncoder]:
    """By what a frozen arm stores: the name, and then any revision after an @."""
    return {f"{name}@{row.revision}".removesuffix("@"): row for name, row in SLIDE_ENCODERS.items()}
