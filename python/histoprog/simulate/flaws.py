"""The flaws that a slide gets in a laboratory, for a demonstration of quality control."""

from collections.abc import Callable

import cv2
import numpy as np

from histoprog.formats.arrays import Pixels
from histoprog.simulate.canvas import GLASS

Flaw = Callable[[Pixels, float], Pixels]
"""Of a square slide's pixels, and their µm/px."""

_GREEN_INK = (45, 165, 135)
_PEN_UM, _FOLD_UM, _DEFOCUS_UM = 300, 120, 8


def pen(pixels: Pixels, mpp: float) -> Pixels:
    under = _stroke(len(pixels), 0.12, _PEN_UM / mpp)
    pixels[under] = pixels[under] * np.divide(_GREEN_INK, GLASS)
    return pixels


def fold(pixels: Pixels, mpp: float) -> Pixels:
    """The light passes through three layers of the section."""
    under = _stroke(len(pixels), 0.42, _FOLD_UM / mpp)
    pixels[under] = GLASS * np.minimum(pixels[under] / GLASS, 1) ** 3
    return pixels


def out_of_focus(pixels: Pixels, mpp: float) -> Pixels:
    return np.asarray(cv2.GaussianBlur(pixels, (0, 0), _DEFOCUS_UM / mpp))


def blurred_strip(pixels: Pixels, mpp: float) -> Pixels:
    """As where a scanner loses its focus for one pass."""
    strip = np.s_[:, : len(pixels) // 3]
    pixels[strip] = out_of_focus(pixels[strip], mpp)
    return pixels


def _stroke(side: int, start: float, width: float) -> tuple[np.ndarray, ...]:
    """The pixels of a curve across the slide, which begins that far down it."""
    across = np.linspace(0.1, 0.9, 30)
    points = side * np.column_stack([across, start + 0.3 * across**2 + 0.02 * np.sin(9 * across)])
    drawn = np.zeros((side, side), np.uint8)
    cv2.polylines(drawn, [points.astype(np.int32)], False, 1, max(1, round(width)))
    return np.nonzero(drawn)


FLAWS: tuple[Flaw, ...] = (pen, out_of_focus, fold, blurred_strip)
