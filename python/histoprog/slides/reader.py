"""One interface to a slide's pixels."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Protocol

from histoprog.artefacts.arrays import Pixels
from histoprog.artefacts.mask import Disc, Icc, MaskHeader, QcSettings
from histoprog.slides.colour import srgb_converter
from histoprog.slides.core import CoreSlide
from histoprog.slides.errors import (
    NoScaleError,
    UnreadableRegionError,
    UnreadableSlideError,
    UnsuitableSlideError,
)
from histoprog.slides.levels import Pyramid
from histoprog.slides.limits import check_size
from histoprog.slides.opening import open_scan
from histoprog.slides.scale import recorded_mpp

__all__ = [
    "NoScaleError",
    "Slide",
    "UnreadableRegionError",
    "UnreadableSlideError",
    "UnsuitableSlideError",
    "open_slide",
    "reopen",
]

_ICC = QcSettings().icc


class Slide(Protocol):
    """An open slide, for one thread at a time."""

    mpp: float
    width: int
    height: int
    origin: tuple[int, int]
    """Where the scanned area starts on the level-0 plane."""

    def read(self, box: tuple[int, int, int, int], size: tuple[int, int]) -> Pixels:
        """Return the level-0 box (x, y, width, height) as RGB of the given (width, height).

        Whatever was not scanned, or lies outside the slide, is glass. A box that touches corrupt
        data raises UnreadableRegionError. Reading row by row is fastest.
        """


@contextmanager
def open_slide(
    path: Path,
    mpp: float | None = None,
    *,
    icc: Icc = _ICC,
    core: Disc | None = None,
    direct: bool = True,
) -> Iterator[Slide]:
    """Open a slide at its recorded scale, or at `mpp`. Without `direct`, there is no fast path.

    A bad slide raises UnreadableSlideError or UnsuitableSlideError. A fault of the machine doesn't.
    """
    with ExitStack() as resources:
        scan = open_scan(path, direct, resources)
        scale = recorded_mpp(scan.spacing) if mpp is None else mpp
        check_size(scan.levels, scale)
        convert = srgb_converter(scan.profile) if icc == "apply" else None
        whole = Pyramid(scan.levels, scale, scan.background, scan.origin, convert)
        yield CoreSlide(whole, core) if core else whole


def reopen(path: Path, seen: MaskHeader) -> AbstractContextManager[Slide]:
    """Open a specimen as QC did."""
    return open_slide(path, seen.slide_mpp, icc=seen.settings.icc, core=seen.core)
