"""The table of slide-level encoders, which turn a slide's tile embeddings into one vector.

Each row is also the regression arm of its name.
"""

from collections.abc import Callable
from dataclasses import dataclass

from histoprog.formats.arrays import Floats
from histoprog.formats.embeddings import Embeddings


@dataclass(frozen=True)
class SlideEncoder:
    summary: str
    encode: Callable[[Embeddings], Floats | None] | None = None
    """Given the tiles and their coordinates. It gives None for a slide that it cannot describe.

    A patient's slides then count alike. Without it, the vector is the mean of the patient's tiles.
    """
    revision: str = ""
    """Of its weights or its function. A frozen arm is scored by no other."""


SLIDE_ENCODERS = {
    "mean": SlideEncoder("the mean tile embedding"),
}


def slide_encoders() -> dict[str, SlideEncoder]:
    """By what a frozen arm stores: the name, and then any revision after an @."""
    return {f"{name}@{row.revision}".removesuffix("@"): row for name, row in SLIDE_ENCODERS.items()}
