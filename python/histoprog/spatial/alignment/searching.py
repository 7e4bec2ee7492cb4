"""Lay one pattern on another: try every turn and shift, and then climb to the best affine map."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.fft import irfft2, next_fast_len, rfft2

from histoprog.artefacts.arrays import Floats
from histoprog.spatial.alignment.rasters import Raster, affine, apply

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
