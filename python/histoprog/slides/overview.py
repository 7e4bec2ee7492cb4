"""Read a whole slide at low resolution, around any parts that are corrupt."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product
from math import sqrt
from typing import NamedTuple, Self

import cv2
import numpy as np

from histoprog.artefacts.arrays import Flags, Pixels
from histoprog.slides.reader import Slide, UnreadableRegionError

MAX_PIXELS = 12_000_000
BLOCK_PX = 128
# The finest scale that QC reads at.
DETAIL_MPP = 2.0
# A failed read is slow, so wide damage is outlined more coarsely than a single bad tile.
MAX_WINDOWS_TO_SPLIT = 512


class Window(NamedTuple):
    """A rectangle of overview pixels."""

    top: int
    bottom: int
    left: int
    right: int

    @property
    def pixels(self) -> tuple[slice, slice]:
        return np.s_[self.top : self.bottom, self.left : self.right]

    def quarters(self) -> list["Window"]:
        rows = sorted({self.top, (self.top + self.bottom) // 2, self.bottom})
        columns = sorted({self.left, (self.left + self.right) // 2, self.right})
        return list(_between(rows, columns))


@dataclass(frozen=True)
class Frame:
    """A coarse raster that spans a slide's level-0 plane."""

    slide: Slide
    shape: tuple[int, int]

    @classmethod
    def over(cls, slide: Slide, mpp: float) -> Self:
        step = max(1, mpp / slide.mpp, sqrt(slide.width * slide.height / MAX_PIXELS))
        return cls(slide, (max(1, round(slide.height / step)), max(1, round(slide.width / step))))

    @property
    def mpp(self) -> float:
        return self.slide.mpp * self.slide.width / self.shape[1]

    def window(self, box: tuple[int, int, int, int]) -> Window:
        """The pixels that show a level-0 box."""
        x, y, width, height = box
        top, bottom = (round(at * self.shape[0] / self.slide.height) for at in (y, y + height))
        left, right = (round(at * self.shape[1] / self.slide.width) for at in (x, x + width))
        return Window(top, bottom, left, right)

    def read(self, window: Window, mpp: float) -> Pixels:
        """Read the window from detail of about `mpp`, at one pixel for each of its own."""
        y, y_end = (round(at * self.slide.height / self.shape[0]) for at in window[:2])
        x, x_end = (round(at * self.slide.width / self.shape[1]) for at in window[2:])
        width, height = window.right - window.left, window.bottom - window.top
        zoom = max(1, round(self.mpp / max(mpp, self.slide.mpp)))
        pixels = self.slide.read((x, y, x_end - x, y_end - y), (zoom * width, zoom * height))
        return np.asarray(cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA))


def read_overview(frame: Frame) -> tuple[Pixels, Flags]:
    """Return the picture, white where it is corrupt, and where that is."""
    picture = np.full((*frame.shape, 3), 255, np.uint8)

    def paste(window: Window, mpp: float) -> None:
        picture[window.pixels] = frame.read(window, mpp)

    rows, columns = ([*range(0, side, BLOCK_PX), side] for side in frame.shape)
    failed = _failures(partial(paste, mpp=frame.mpp), _between(rows, columns))
    # One bad tile of a coarse level hides millimetres that a finer level may still hold.
    return picture, locate_damage(partial(paste, mpp=DETAIL_MPP), failed, frame.shape)


def locate_damage(
    read: Callable[[Window], object], windows: list[Window], shape: tuple[int, int]
) -> Flags:
    """Read every window, quartering those that fail, and flag what could never be read."""
    failed = _failures(read, windows)
    while len(failed) <= MAX_WINDOWS_TO_SPLIT:
        quarters = [quarter for window in failed for quarter in window.quarters()]
        if quarters == failed:
            break
        failed = _failures(read, quarters)
    damaged = np.zeros(shape, bool)
    for window in failed:
        damaged[window.pixels] = True
    return damaged


def _failures(read: Callable[[Window], object], windows: Iterable[Window]) -> list[Window]:
    failed = []
    for window in windows:
        try:
            read(window)
        except UnreadableRegionError:
            failed.append(window)
    return failed


def _between(rows: list[int], columns: list[int]) -> Iterator[Window]:
    for down, across in product(pairwise(rows), pairwise(columns)):
        yield Window(*down, *across)
