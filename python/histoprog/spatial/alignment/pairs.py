"""Fit a map to pairs of points, and say how far it misses each pair that it has not seen."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.spatial.distance import cdist

from histoprog.artefacts.arrays import Floats
from histoprog.artefacts.registration import Bend, Transform
from histoprog.spatial.alignment.rasters import affine

PAIRS_TO_BEND = 12
_PAIRS_TO_STRETCH = 5
# Of a bend: its reach as a share of the points' spread, and its variance over that of the noise.
_REACHES, _SUPPLENESS = (0.5, 1.5), (3, 30, 300)
_GAIN_TO_BEND = 0.85
_GRID = 64


@dataclass(frozen=True)
class PairFit:
    transform: Transform
    misses: Floats
    """When each pair is left out, in the units of the targets."""

    @property
    def error(self) -> float:
        return upper_quartile(self.misses)


def upper_quartile(distances: Floats) -> float:
    """Of a few distances, the largest or next to it."""
    return float(np.quantile(distances, 0.75, method="higher"))


def as_transform(matrix: Floats, bend: Bend | None = None) -> Transform:
    return Transform(matrix=matrix[:2].tolist(), bend=bend)


def fit_pairs(sources: Floats, targets: Floats, bending: bool = True) -> PairFit:
    """A similarity, an affine map or a smooth bend, as the left-out pairs prefer. Needs three."""
    flat = [_similarity(sources, targets, mirror) for mirror in (False, True)]
    if len(sources) >= _PAIRS_TO_STRETCH:
        flat.append(_supple(sources, targets, 1, 0))
    best = min(flat, key=lambda fit: fit.error)
    if not bending or len(sources) < PAIRS_TO_BEND:
        return best
    bent = (_supple(sources, targets, *shape) for shape in product(_REACHES, _SUPPLENESS))
    supple = min(bent, key=lambda fit: fit.error)
    return supple if supple.error < _GAIN_TO_BEND * best.error else best


def _similarity(sources: Floats, targets: Floats, mirror: bool) -> PairFit:
    flip = np.array([-1 if mirror else 1, 1])
    source_middle, target_middle = sources.mean(axis=0), targets.mean(axis=0)
    u, v = ((sources - source_middle) * flip) @ [1, 1j], (targets - target_middle) @ [1, 1j]
    spread = np.vdot(u, u).real + 1e-9
    factor = np.vdot(u, v) / spread
    leverage = 1 / len(u) + np.abs(u) ** 2 / spread
    linear = np.array([[factor.real, -factor.imag], [factor.imag, factor.real]]) * flip
    matrix = affine(linear, target_middle - linear @ source_middle)
    return PairFit(as_transform(matrix), np.abs(v - factor * u) / (1 - leverage).clip(min=1e-9))


def _supple(sources: Floats, targets: Floats, reach: float, suppleness: float) -> PairFit:
    """An affine map plus a Matérn process, in which a pair weighs less the more it is missed."""
    count, middle = len(sources), sources.mean(axis=0)
    spread = float(np.sqrt(sources.var(axis=0).sum())) + 1e-9

    def kernel(points: Floats) -> Floats:
        distance = cdist(points, sources) * np.sqrt(3) / (reach * spread)
        return np.asarray(suppleness * (1 + distance) * np.exp(-distance))

    design = np.column_stack([(sources - middle) / spread, np.ones(count)])
    system = np.block([[kernel(sources), design], [design.T, -1e-9 * np.eye(3)]])
    noise = np.ones(count)
    for _ in range(5 if count >= PAIRS_TO_BEND else 1):
        inverse = np.linalg.inv(system + np.diag([*noise, 0, 0, 0]))
        solution = inverse[:, :count] @ targets
        # Rippa's rule gives the left-out misses without a refit.
        misses = np.hypot(*solution[:count].T) / inverse.diagonal()[:count].clip(min=1e-12)
        noise = 1 + (misses / (2.5 * np.median(misses) + 1e-9)).clip(max=30) ** 4
    linear = solution[count:-1].T / spread
    matrix = affine(linear, solution[-1] - linear @ middle)
    if not suppleness:
        return PairFit(as_transform(matrix), misses)
    side = 1.3 * float(np.ptp(sources, axis=0).max())
    corner = (sources.min(axis=0) + sources.max(axis=0) - side) / 2
    spacing = side / (_GRID - 1)
    nodes = corner + spacing * np.indices((_GRID, _GRID))[::-1].reshape(2, -1).T
    across, down = (kernel(nodes) @ solution[:count]).T.reshape(2, _GRID, _GRID).round(2).tolist()
    bend = Bend(left=corner[0], top=corner[1], spacing=spacing, across=across, down=down)
    return PairFit(as_transform(matrix, bend), misses)


def in_pixels(transform: Transform, slide_mpp: float, section_mpp: float) -> Transform:
    """From a transform between micrometres."""
    matrix = np.array(transform.matrix) * (slide_mpp, slide_mpp, 1) / section_mpp
    if (bend := transform.bend) is not None:
        across, down = (np.array([bend.across, bend.down]) / section_mpp).round(2).tolist()
        left, top, spacing = np.array([bend.left, bend.top, bend.spacing]) / slide_mpp
        bend = Bend(left=left, top=top, spacing=spacing, across=across, down=down)
    return as_transform(matrix, bend)
