"""Show as glass the unscanned area that some scanners and converters fill with opaque black."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from histoprog.formats.arrays import Flags, Pixels
from histoprog.slides.formats import UnreadableRegionError
from histoprog.slides.levels import Box, Colour, Level, overlap, within

# In grey levels. Stray light keeps ink and pigment above the first, and JPEG's ripples beside an
# edge stay below the second.
_BLACK, _RIPPLE = 3, 64
_LIT = 100
_SOLID_PX = 7
# JPEG ripples across a block, and shrinking leaves a grey fringe.
_RIPPLE_PX, _FRINGE_PX = 16, 2
_REACH_PX = _SOLID_PX + _RIPPLE_PX + _FRINGE_PX


def without_black_filling(levels: list[Level], glass: Colour) -> list[Level]:
    return [replace(level, read=partial(_read, level, glass)) for level in levels]


def _read(level: Level, glass: Colour, box: Box) -> Pixels:
    pixels = level.read(box)
    # A filling covers a pixel of this coarse grid, or juts in at an edge. Most boxes have none.
    grid = pixels[::_SOLID_PX, ::_SOLID_PX]
    if not any(map(_has_black, (grid, pixels[-1], pixels[:, -1]))):
        return pixels
    x, y, width, height = box
    wider = x - _REACH_PX, y - _REACH_PX, width + 2 * _REACH_PX, height + 2 * _REACH_PX
    with suppress(UnreadableRegionError):
        wider = overlap(wider, (0, 0, level.width, level.height))
        pixels[_filling(level.read(wider))[within(box, wider)]] = glass
    return pixels


def _has_black(pixels: Pixels) -> bool:
    return bool((pixels[..., 0] | pixels[..., 1] | pixels[..., 2]).min() <= _BLACK)


def _filling(pixels: Pixels) -> Flags:
    black, dark = (cv2.inRange(pixels, np.full(3, 0), np.full(3, top)) for top in (_BLACK, _RIPPLE))
    solid = cv2.erode(black, np.ones((_SOLID_PX,) * 2, np.uint8))
    filled = _grow(solid > 0, _SOLID_PX // 2 + _RIPPLE_PX) & (dark > 0)
    # A filling ends at once in lit glass or tissue. The black of fluorescence shades into its glow.
    rim = pixels[_grow(filled, _SOLID_PX) & ~filled]
    return _grow(filled, _FRINGE_PX) & (not len(rim) or np.median(rim.mean(axis=1)) > _LIT)


def _grow(flags: Flags, by: int) -> Flags:
    return np.asarray(cv2.dilate(flags.view(np.uint8), np.ones((2 * by + 1,) * 2, np.uint8)) > 0)
