"""The flaws that a slide gets in a laboratory, to demonstrate quality control and to measure it."""

from collections.abc import Callable

import cv2
import numpy as np

from histoprog.formats.arrays import Flags, Floats, Pixels
from histoprog.simulate.canvas import GLASS

INKS = {
    "green": (45, 165, 135),
    "blue": (40, 90, 200),
    "red": (215, 40, 60),
    "black": (35, 33, 35),
}
"""As each looks on bare glass."""
# In grey levels: what reaches the camera however dark the slide.
_STRAY_LIGHT = 8
# Ink lies on the coverslip, above the plane of focus.
_INK_DEFOCUS_UM = 20
_FOLD_SHIFT_UM = 100
_RIM_UM, _RIM_LIGHT, _BUBBLE_LIGHT = 25, 0.25, 0.88


def stroke(side: int, start: float, width: float, margin: float = 0.1) -> Flags:
    """A curve across a square picture. `start` and `margin` are shares of its side."""
    across = np.linspace(margin, 1 - margin, 30)
    points = side * np.column_stack([across, start + 0.3 * across**2 + 0.02 * np.sin(9 * across)])
    drawn = np.zeros((side, side), np.uint8)
    cv2.polylines(drawn, [points.astype(np.int32)], False, 1, max(1, round(width)))
    return drawn > 0


def inked(pixels: Pixels, mpp: float, depth: Flags | Floats, colour: str) -> Pixels:
    """`depth` is 1 under a fresh pen."""
    soft = cv2.GaussianBlur(depth.astype(np.float32), (0, 0), _INK_DEFOCUS_UM / mpp)
    return _behind(pixels, np.exp(soft[..., None] * np.log(_light(np.array(INKS[colour])))))


def folded(pixels: Pixels, mpp: float, under: Flags, layers: int) -> Pixels:
    """The further layers come from the tissue beside the fold."""
    step, light = round(_FOLD_SHIFT_UM / mpp), _light(pixels)
    above = np.prod([np.roll(light, layer * step, axis=0) for layer in range(1, layers)], axis=0)
    return _behind(pixels, np.where(under[..., None], above, 1))


def defocused(pixels: Pixels, mpp: float, under: Flags, sigma_um: float) -> Pixels:
    return np.where(under[..., None], cv2.GaussianBlur(pixels, (0, 0), sigma_um / mpp), pixels)


def bubbled(pixels: Pixels, mpp: float, under: Flags) -> Pixels:
    """Air under the coverslip dims what it covers, and its rim bends the light away."""
    depth_um = mpp * cv2.distanceTransform(under.astype(np.uint8), cv2.DIST_L2, 5)
    light = np.select([~under, depth_um <= _RIM_UM], [1, _RIM_LIGHT], _BUBBLE_LIGHT)
    soft = np.asarray(cv2.GaussianBlur(light, (0, 0), _RIM_UM / 6 / mpp), np.float32)
    return _behind(pixels, soft[..., None])


def _light(colours: Pixels) -> Floats:
    """The share that each lets through."""
    shares = (colours.astype(np.float32) - _STRAY_LIGHT) / (np.array(GLASS, "f4") - _STRAY_LIGHT)
    return np.asarray(shares.clip(1e-3, 1), np.float32)


def _behind(pixels: Pixels, light: Floats) -> Pixels:
    return np.asarray(np.rint(pixels * light + _STRAY_LIGHT * (1 - light)), np.uint8)


# The demonstration's flaws.

Flaw = Callable[[Pixels, float], Pixels]
"""Of a square slide's pixels, and their µm/px."""

_PEN_UM, _FOLD_UM, _DEFOCUS_UM = 300, 120, 8


def pen(pixels: Pixels, mpp: float) -> Pixels:
    return inked(pixels, mpp, stroke(len(pixels), 0.12, _PEN_UM / mpp), "green")


def fold(pixels: Pixels, mpp: float) -> Pixels:
    return folded(pixels, mpp, stroke(len(pixels), 0.42, _FOLD_UM / mpp), 3)


def out_of_focus(pixels: Pixels, mpp: float) -> Pixels:
    return defocused(pixels, mpp, np.ones((1, 1), bool), _DEFOCUS_UM)


def blurred_strip(pixels: Pixels, mpp: float) -> Pixels:
    """As where a scanner loses its focus for one pass."""
    return defocused(pixels, mpp, np.arange(len(pixels)) < len(pixels) // 3, _DEFOCUS_UM)


FLAWS: tuple[Flaw, ...] = (pen, out_of_focus, fold, blurred_strip)
