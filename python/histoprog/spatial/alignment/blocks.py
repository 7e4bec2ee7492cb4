"""Match each part of the tissue by itself, to see how far off a fit is there."""

import math

import cv2
import numpy as np

from histoprog.artefacts.arrays import Flags, Floats, Integers
from histoprog.spatial.alignment.patterns import Likeness
from histoprog.spatial.alignment.rasters import Raster, apply

_EVIDENCE_A_BLOCK = 4.5
_FEWEST_BLOCKS, _MOST_BLOCKS = 4, 400
_HANDICAP = 0.7
_SIDE, _SIDES, _PIXELS_FOR_SIDES = 0.28, 16, 100_000
_LEAST_OF_THE_REST, _LEAST_COVERED, _EVIDENCE_ELSEWHERE = 0.4, 0.85, 3.3


class _Slider:
    """Scores some pixels of one pattern against the other, at every shift up to `margin`."""

    def __init__(self, fixed: Raster, moved: Raster, alike: Likeness, margin: int) -> None:
        self._margin = margin
        self._weighted = fixed.planes * alike.weights[:, None, None]
        self._padded = np.pad(moved.planes, ((0, 0), (margin, margin), (margin, margin)))
        self._energy = np.tensordot(alike.weights, self._padded**2, 1)
        self.distances = np.hypot(*np.indices((2 * margin + 1,) * 2) - margin)

    def scores(self, pixels: Integers) -> Floats:
        (top, left), (bottom, right) = pixels.min(axis=0), pixels.max(axis=0) + 1
        own = np.zeros((bottom - top, right - left), np.float32)
        own[tuple((pixels - (top, left)).T)] = 1
        blocks = self._weighted[:, top:bottom, left:right] * own
        around = np.s_[..., top : bottom + 2 * self._margin, left : right + 2 * self._margin]
        products = [
            cv2.matchTemplate(field, block, cv2.TM_CCORR)
            for field, block in zip(self._padded[around], blocks, strict=True)
        ]
        power = cv2.matchTemplate(self._energy[around], own, cv2.TM_CCORR).astype(float)
        return np.asarray(np.sum(products, axis=0) / np.sqrt(power + 0.3 * power.max() + 1e-9))


def match_blocks(
    fixed: Raster, moved: Raster, alike: Likeness, reach: float
) -> tuple[Floats, Floats]:
    """Each block's middle, and the shift within `reach` at which it matches best.

    Blocks are as small as the evidence allows, and all count: one that matches nowhere gets a
    shift by chance, which is most likely large.
    """
    count = int(np.clip((alike.evidence / _EVIDENCE_A_BLOCK) ** 2, _FEWEST_BLOCKS, _MOST_BLOCKS))
    margin = max(math.ceil(reach / fixed.step), 3)
    slider = _Slider(fixed, moved, alike, margin)
    # So many far shifts are tried that one must win clearly.
    far = _HANDICAP * ((slider.distances / margin - 0.4) / 0.3).clip(0, 1)
    middles, shifts = [], []
    for pixels in _divide(np.argwhere(fixed.inside & moved.inside), count):
        scores = slider.scores(pixels)
        middles.append(pixels.mean(axis=0)[::-1])
        shifts.append(_peak(scores - scores.std() * far) - margin)
    return apply(fixed.to_um, np.array(middles)), np.array(shifts) * fixed.step


def is_torn(fixed: Raster, moved: Raster, alike: Likeness, expected: Flags, near: float) -> bool:
    """Whether the least alike side is partly missing, or matches farther away than `near`.

    A flap that has slid may be out of the blocks' reach, and share them with sound tissue.
    """
    side, likeness = _weakest_side(fixed, moved, alike, expected)
    if likeness > _LEAST_OF_THE_REST:
        return False
    if moved.inside[tuple(side.T)].mean() < _LEAST_COVERED:
        return True
    slider = _Slider(fixed, moved, alike, math.ceil(0.7 * math.sqrt(len(side))))
    scores = slider.scores(side)
    far = slider.distances.flat[scores.argmax()] * fixed.step > near
    return bool(far and scores.max() > _EVIDENCE_ELSEWHERE * scores.std())


def _weakest_side(
    fixed: Raster, moved: Raster, alike: Likeness, expected: Flags
) -> tuple[Integers, float]:
    """Of those that a straight cut takes off, and its likeness over that of the rest."""
    pixels = np.argwhere(expected)
    every = max(len(pixels) // _PIXELS_FOR_SIDES, 1)
    a, b = (each.planes[:, expected][:, ::every] for each in (fixed, moved))
    moments = alike.weights @ np.array([a * b, a * a])
    sides = []
    for angle in np.arange(_SIDES) * math.tau / _SIDES:
        normal = math.cos(angle), math.sin(angle)
        along = pixels[::every] @ normal
        edge = np.quantile(along, 1 - _SIDE)
        sums = moments @ np.column_stack([along >= edge, along < edge])
        side, rest = sums[0] / (sums[1] + 1e-9)
        sides.append((side / max(rest, 1e-9), normal, edge))
    likeness, normal, edge = min(sides)
    return pixels[pixels @ normal >= edge], likeness


def _divide(pixels: Integers, count: int) -> list[Integers]:
    """Into compact parts of equal area."""
    if count == 1 or len(pixels) < 2 * count:
        return [pixels]
    order = np.argsort(pixels[:, pixels.std(axis=0).argmax()], kind="stable")
    first, second = np.split(pixels[order], [len(pixels) * (count // 2) // count])
    return _divide(first, count // 2) + _divide(second, count - count // 2)


def _peak(scores: Floats) -> Floats:
    """As x and y, between pixels by a parabola."""
    row, column = np.unravel_index(scores.argmax(), scores.shape)
    peak = []
    for line, at in ((scores[row], int(column)), (scores[:, column], int(row))):
        before, top, after = line[at - 1 : at + 2] if 0 < at < len(line) - 1 else (0, 0, 0)
        peak.append(at + (after - before) / (2 * (2 * top - before - after) + 1e-9))
    return np.array(peak)
