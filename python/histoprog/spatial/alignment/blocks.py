"""Match each part of the tissue by itself, to see how far off a fit is there."""

import math

import cv2
import numpy as np

from histoprog.artefacts.arrays import Flags, Floats, Integers
from histoprog.spatial.alignment.patterns import Likeness
from histoprog.spatial.alignment.rasters import Raster, apply

_EVIDENCE_A_BLOCK = 4.5
_HANDICAP = 0.7
_SIDE, _SIDES, _PIXELS_FOR_SIDES = 0.28, 16, 100_000
_LEAST_OF_THE_REST, _EVIDENCE_A_SIDE = 0.33, 3
_FEWEST_BLOCKS, _MOST_BLOCKS = 4, 400


def match_blocks(
    fixed: Raster, moved: Raster, alike: Likeness, reach: float
) -> tuple[Floats, Floats]:
    """Each block's middle, and the shift within `reach` at which it matches best.

    Blocks are as small as the evidence allows, and all count: one that matches nowhere gets a
    shift by chance, which is most likely large.
    """
    count = int(np.clip((alike.evidence / _EVIDENCE_A_BLOCK) ** 2, _FEWEST_BLOCKS, _MOST_BLOCKS))
    margin = max(math.ceil(reach / fixed.step), 3)
    padded = np.pad(moved.planes, ((0, 0), (margin, margin), (margin, margin)))
    weighted = fixed.planes * alike.weights[:, None, None]
    energy = np.tensordot(alike.weights, padded**2, 1)
    # So many far shifts are tried that one must win clearly. Near ones get no help.
    distance = np.hypot(*np.indices((2 * margin + 1,) * 2) - margin) / margin
    far = _HANDICAP * ((distance - 0.4) / 0.3).clip(0, 1)
    middles, shifts = [], []
    for pixels in _divide(np.argwhere(fixed.inside & moved.inside), count):
        (top, left), (bottom, right) = pixels.min(axis=0), pixels.max(axis=0) + 1
        own = np.zeros((bottom - top, right - left), np.float32)
        own[tuple((pixels - (top, left)).T)] = 1
        blocks = weighted[:, top:bottom, left:right] * own
        around = np.s_[..., top : bottom + 2 * margin, left : right + 2 * margin]
        scores = [
            cv2.matchTemplate(field, block, cv2.TM_CCORR)
            for field, block in zip(padded[around], blocks, strict=True)
        ]
        power = cv2.matchTemplate(energy[around], own, cv2.TM_CCORR)
        score = np.sum(scores, axis=0) / np.sqrt(power + 0.3 * power.max() + 1e-9)
        middles.append(pixels.mean(axis=0)[::-1])
        shifts.append(_peak(score - score.std() * far) - margin)
    return apply(fixed.to_um, np.array(middles)), np.array(shifts) * fixed.step


def has_unlike_side(fixed: Raster, moved: Raster, alike: Likeness, expected: Flags) -> bool:
    """Whether a straight cut takes off a side with little of the likeness that the rest has.

    A flap that has torn or folded matches nowhere near, and may share its blocks with sound tissue.
    """
    every = max(int(expected.sum()) // _PIXELS_FOR_SIDES, 1)
    pixels = np.argwhere(expected)[::every]
    a, b = (each.planes[:, expected][:, ::every] for each in (fixed, moved))
    moments = alike.weights @ np.array([a * b, a * a])
    # Tissue may be far richer in pattern elsewhere, so a side can also pass by its own evidence.
    least = min(_LEAST_OF_THE_REST, _EVIDENCE_A_SIDE / (max(alike.evidence, 1) * _SIDE**0.5))
    for angle in np.arange(_SIDES) * math.tau / _SIDES:
        along = pixels @ (math.cos(angle), math.sin(angle))
        cut = along > np.quantile(along, 1 - _SIDE)
        sums = np.array([moments[:, cut].sum(axis=1), moments[:, ~cut].sum(axis=1)])
        side, rest = sums[:, 0] / (sums[:, 1] + 1e-9)
        if side < least * rest:
            return True
    return False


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
