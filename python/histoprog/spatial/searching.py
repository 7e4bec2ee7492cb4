"""Lay one pattern of tissue on another, as a whole and block by block."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.fft import irfft2, next_fast_len, rfft2

from histoprog.formats.arrays import Flags, Floats, Integers
from histoprog.spatial.rasters import Raster, affine, apply, blur

# The tissue's pattern at a few sizes of detail, and how alike two patterns are.

_BAND, _NEIGHBOURHOOD = 4, 6
_QUIETEST = 0.3
_FEWEST_PIXELS = 200


@dataclass(frozen=True)
class Likeness:
    """For each plane: the correlation, and that in standard deviations of unrelated tissue's."""

    correlations: Floats
    scores: Floats

    @property
    def evidence(self) -> float:
        return float(self.scores.max())

    @property
    def similarity(self) -> float:
        return float(self.correlations[self.scores.argmax()])

    @property
    def weights(self) -> Floats:
        """In proportion to each plane's part in the likelihood of a shift."""
        weights = self.scores.clip(min=0) ** 2 / self.correlations.clip(min=0.05) + 1e-6
        return np.asarray(weights / weights.sum(), np.float32)


def pattern(maps: Raster, sizes: Sequence[float] = (1,), outline: bool = False) -> Raster:
    """Band-pass each plane at each size in pixels, and even out the contrast.

    Without the `outline`, nothing outside the tissue is seen, and whatever depends only on the
    distance to its edge is taken away: by those, any round core matches any other.
    """
    inside = np.ones_like(maps.inside) if outline else maps.inside
    weight = inside.astype(np.float32)
    depth = cv2.distanceTransform(inside.astype(np.uint8), cv2.DIST_L2, 5)
    rings = depth.clip(max=max(inside.shape)).astype(int)
    counts = np.bincount(rings.ravel())
    planes = []
    for size in sizes:
        sigmas = size, _BAND * size, _NEIGHBOURHOOD * size
        near, far, around = (blur(weight, sigma) + 1e-6 for sigma in sigmas)
        for plane in maps.planes * weight:
            detail = (blur(plane, sigmas[0]) / near - blur(plane, sigmas[1]) / far) * weight
            by_depth = np.bincount(rings.ravel(), detail.ravel()) / (counts + 20 * size)
            detail -= by_depth.astype(np.float32)[rings]
            power = detail**2
            floor = _QUIETEST * float(power.sum()) / max(int(inside.sum()), 1) + 1e-8
            planes.append(detail / np.sqrt(blur(power, sigmas[2]) / around + floor))
    return Raster(np.array(planes), inside, maps.corner, maps.step)


def likeness(one: Raster, other: Raster, area: float) -> Likeness:
    """Of two patterns on one grid. Chance is reckoned from their spectra, after Bartlett.

    What they do not share of the `area` counts as unlike, or a search would find some corner
    that matches.
    """
    shared = one.inside & other.inside
    count = int(shared.sum())
    if count < _FEWEST_PIXELS:
        return Likeness(np.zeros(len(one.planes)), np.zeros(len(one.planes)))
    shape = [next_fast_len(side, real=True) for side in shared.shape]
    correlations, variances = [], []
    for pair in zip(one.planes, other.planes, strict=True):
        a, b = (plane * shared / (np.linalg.norm(plane[shared]) + 1e-6) for plane in pair)
        correlations.append(float((a * b).sum()))
        power = np.abs(rfft2(a, shape) * rfft2(b, shape)) ** 2
        variances.append(float(power.mean()) / count)
    r = np.clip(correlations, -0.99, 0.99)
    # The spectra of related patterns are themselves related, which inflates their product.
    scores = np.arctanh(r) / np.sqrt(np.array(variances) / (1 + r**2) + 1e-12)
    return Likeness(r, scores * min(count * one.step**2 / area, 1) ** 0.5)


# Lay one pattern on another: try every turn and shift, and then climb to the best affine map.

_RIM_STEP_PX = 3
_DISTINCT_PX = 5
# Less overlap counts as this much: among the many ways to overlap a little, some match by chance.
_FAIR_OVERLAP = 0.8
_CLIMBS = 8
# A stretch of 2.5% costs as much as one standard deviation of misfit.
_STIFFNESS = 1 / 0.025**2
_PIXELS_A_SAMPLE = 12


@dataclass(frozen=True)
class Pose:
    score: float
    matrix: Floats


def search(fixed: Raster, moving: Raster, mirrors: Sequence[bool], keep: int) -> list[Pose]:
    """The best distinct rigid maps from `fixed` to `moving`, which have the same step."""
    if not (fixed.inside.any() and moving.inside.any()):
        return []
    step, (middle, radius) = fixed.step, fixed.circle()
    side = 2 * math.ceil(radius / step) + 1
    frame = Raster(np.empty(0), np.ones((side, side), bool), np.full(2, -side * step / 2), step)
    shape = [next_fast_len(length + side, real=True) for length in moving.inside.shape]
    spectra = rfft2(np.array([*moving.planes, moving.inside], np.float32), shape)
    turns = max(math.ceil(math.tau * radius / step / _RIM_STEP_PX), 12)
    least = _FAIR_OVERLAP * min(int(fixed.inside.sum()), int(moving.inside.sum()))
    poses = []
    for mirror in mirrors:
        for angle in np.arange(turns) * math.tau / turns:
            cos, sin = math.cos(angle), math.sin(angle)
            turn = np.array([[cos, -sin], [sin, cos]]) * (-1 if mirror else 1, 1)
            turned = fixed.onto(frame, affine(turn.T, middle))
            stack = np.array([*turned.planes, turned.inside], np.float32)[:, ::-1, ::-1]
            products = spectra * rfft2(stack, shape)
            overlap = irfft2(products[-1], shape).clip(min=least)
            scores = irfft2(products[:-1].sum(axis=0), shape) / np.sqrt(overlap)
            row, column = np.unravel_index(scores.argmax(), scores.shape)
            place = apply(moving.to_um, np.array([column, row], float) - side // 2)
            poses.append(Pose(float(scores[row, column]), affine(turn, place - turn @ middle)))
    return distinct(poses, middle, radius, _DISTINCT_PX * step, keep)


def distinct(
    poses: Sequence[Pose], middle: Floats, radius: float, apart: float, keep: int
) -> list[Pose]:
    """The best poses, none of which moves a disc to within `apart` of where a better one does."""
    marks = middle + 0.7 * radius * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
    kept: list[Pose] = []
    for pose in sorted(poses, key=lambda pose: -pose.score):
        gaps = (np.hypot(*apply(pose.matrix - other.matrix, marks).T).mean() for other in kept)
        if len(kept) < keep and all(gap > apart for gap in gaps):
            kept.append(pose)
    return kept


def climb(fixed: Raster, moving: Raster, matrix: Floats) -> Floats:
    """Gauss-Newton steps on the patterns' difference, with a pull towards a rigid map."""
    slopes = _slopes(fixed.planes)
    for _ in range(_CLIMBS):
        moved = moving.onto(fixed, matrix)
        shared = fixed.inside & moved.inside
        if shared.sum() < 4 * _PIXELS_A_SAMPLE:
            break
        both = (slopes + _slopes(moved.planes))[:, :, shared] / (2 * fixed.step)
        misfit = (fixed.planes - moved.planes)[:, shared]
        points = apply(fixed.to_um, np.argwhere(shared)[:, ::-1].astype(float))
        middle = points.mean(axis=0)
        design = np.column_stack([points - middle, np.ones(len(points))])
        tensor = np.einsum("icn,jcn->ijn", both, both)
        curvature = np.block([[(design.T * each) @ design for each in row] for row in tensor])
        pull = (np.einsum("icn,cn->in", both, misfit) @ design).ravel()

        # The unknowns are the rows of a small affine step about the middle.
        strains = np.array([[1, 0, 0, 0, 0, 0], [0, 0, 0, 0, 1, 0], [0, 0.7, 0, 0.7, 0, 0]])
        stretch = (matrix[:2, :2].T @ matrix[:2, :2] - np.eye(2)) / 2
        stiffness = _STIFFNESS * _PIXELS_A_SAMPLE * len(misfit) * strains.T @ strains
        present = np.column_stack([stretch, np.zeros(2)]).ravel()
        change = np.linalg.solve(
            curvature + stiffness + 1e-9 * np.eye(6), pull - stiffness @ present
        ).reshape(2, 3)
        matrix = matrix @ affine(np.eye(2) + change[:, :2], change[:, 2] - change[:, :2] @ middle)
        if np.abs(design @ change.T).max() < 0.05 * fixed.step:
            break
    return matrix


def _slopes(planes: Floats) -> Floats:
    padded = np.pad(planes, ((0, 0), (1, 1), (1, 1)), mode="edge")
    across = padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2]
    return np.array([across, padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1]]) / 2


# Match each part of the tissue by itself, to see how far off a fit is there.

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
