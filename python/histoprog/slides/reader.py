"""One interface to a slide's pixels."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Protocol

from histoprog.artefacts.arrays import Pixels
from histoprog.slides.errors import NoScaleError, UnreadableRegionError, UnreadableSlideError
from histoprog.slides.general import GeneralReader
from histoprog.slides.levels import Pyramid
from histoprog.slides.scale import recorded_mpp
from histoprog.slides.stored_tiles import read_directly
from histoprog.slides.tiff_grids import PLAIN_TIFF_VENDORS, read_grids

__all__ = ["NoScaleError", "Slide", "UnreadableRegionError", "UnreadableSlideError", "open_slide"]


class Slide(Protocol):
    """An open slide, for one thread at a time."""

    mpp: float
    width: int
    height: int

    def read(self, box: tuple[int, int, int, int], size: tuple[int, int]) -> Pixels:
        """Return the level-0 box (x, y, width, height) as RGB of the given (width, height).

        Whatever was not scanned, or lies outside the slide, is glass. A box that touches corrupt
        data raises UnreadableRegionError. Reading row by row is fastest.
        """


@contextmanager
def open_slide(path: Path, mpp: float | None = None, *, direct: bool = True) -> Iterator[Slide]:
    """Open a slide at its recorded scale, or at `mpp`. Without `direct`, only OpenSlide reads it.

    A bad slide raises UnreadableSlideError or NoScaleError. A fault of the machine does not.
    """
    with path.open("rb") as file, closing(GeneralReader(path)) as general:
        vendor = general.properties["openslide.vendor"]
        grids = read_grids(file) if vendor in PLAIN_TIFF_VENDORS else []
        levels = read_directly(file, grids, general.levels, vendor) if direct else general.levels
        scale = recorded_mpp(general.properties) if mpp is None else mpp
        yield Pyramid(levels, scale, general.background)
