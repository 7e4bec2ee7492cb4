"""Choose the sharpest of a scan's focal planes."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import product

import cv2
import numpy as np

from histoprog.slides.formats import UnreadableRegionError
from histoprog.slides.levels import Box, Level, overlap

_WINDOW_PX = 256
_WINDOWS_ACROSS = 8
_FIELDS = 16
# In grey levels, between a pixel's brightest and darkest colours.
_MIN_STAIN = 20


def sharpest(count: int, open_plane: Callable[[int], list[Level]]) -> list[Level]:
    """One plane serves the whole slide. It is judged on the same few fields at every opening."""
    middle = open_plane(count // 2)
    fields = _stained_fields(middle) if count > 1 else []
    if not fields:
        return middle
    bases = (open_plane(plane)[0] for plane in range(count))
    detail = np.array([[_detail(base, field) for field in fields] for base in bases])
    # Each field has one vote, or a pen mark on the coverslip could outweigh all the tissue.
    return open_plane(int((detail / (detail.sum(axis=0) + 1e-9)).sum(axis=1).argmax()))


def _stained_fields(levels: list[Level]) -> list[Box]:
    base, widest = levels[0], _WINDOW_PX * _WINDOWS_ACROSS
    coarse = next((at for at in levels if max(at.width, at.height) <= widest), levels[-1])
    points = list(_stained_points(coarse))
    corners = (
        (x * base.width // coarse.width, y * base.height // coarse.height)
        for x, y in points[:: len(points) // _FIELDS + 1]
    )
    return [_window(base, x - _WINDOW_PX // 2, y - _WINDOW_PX // 2) for x, y in corners]


def _stained_points(level: Level) -> Iterator[tuple[int, int]]:
    step = _WINDOW_PX // 16
    tops, lefts = (
        range(0, side, max(_WINDOW_PX, -(-side // _WINDOWS_ACROSS)))
        for side in (level.height, level.width)
    )
    for top, left in product(tops, lefts):
        with suppress(UnreadableRegionError):
            pixels = level.read(_window(level, left, top))[::step, ::step]
            for row, column in np.argwhere(np.ptp(pixels, axis=2) > _MIN_STAIN).tolist():
                yield left + column * step, top + row * step


def _window(level: Level, x: int, y: int) -> Box:
    return overlap((x, y, _WINDOW_PX, _WINDOW_PX), (0, 0, level.width, level.height))


def _detail(level: Level, field: Box) -> float:
    """The energy of the edges, once the camera's noise is smoothed away."""
    try:
        green = cv2.GaussianBlur(level.read(field)[..., 1].astype(np.float32), (0, 0), 1)
    except UnreadableRegionError:
        return 0
    return float(sum(np.square(np.diff(green, axis=axis)).sum() for axis in (0, 1)))
