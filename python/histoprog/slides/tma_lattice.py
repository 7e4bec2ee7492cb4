"""Put a tissue microarray's discs into rows and columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, pairwise, product
from typing import Self

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from histoprog.formats.arrays import Flags, Floats, Integers
from histoprog.slides.tma_discs import Discs
from histoprog.slides.tma_map import ArrayError

# Straighten the rows of an array, or its columns, and find where each lies.
#
# A point is given as its distance along the lines and across them. All lengths are in pitches.

_SAME_LINE = 0.3
_CLOSEST_LINES = 0.62
_BEND_WIDTH = 4.0
_SECTOR_GAP = 1.3
MOST_JOINS = 8
_STIFFNESS = 0.15


@dataclass(frozen=True)
class _Bend:
    """A smooth field: how far the lines stray at each point."""

    knots: Floats
    weights: Floats

    @classmethod
    def of_neighbours(cls, points: Floats) -> Self:
        ends = zip(points.min(axis=0), points.max(axis=0), strict=True)
        axes = [np.linspace(a, b, 2 + min(int((b - a) / _BEND_WIDTH), 12)) for a, b in ends]
        knots = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
        return cls(knots, np.zeros(len(knots) + 1)).refined(points, (1.5, 1.5))

    def __call__(self, points: Floats) -> Floats:
        return self._terms(points) @ self.weights

    def straighten(self, points: Floats) -> Floats:
        return points[:, 1] - self(points)

    def refined(self, points: Floats, reaches: Sequence[float], shift: Floats | float = 0) -> Self:
        """Fit the pairs within each reach that seem to share a line once `shift` is taken off."""
        terms, across, weights = self._terms(points), points[:, 1], self.weights
        for reach in reaches:
            one, other = KDTree(points).query_pairs(reach, output_type="ndarray").T
            straight = across - terms @ weights - shift
            miss = np.abs(straight[one] - straight[other]) / _SAME_LINE
            one, other, trust = one[miss < 1], other[miss < 1], 1 - miss[miss < 1] ** 2
            change = (terms[one] - terms[other]) * trust[:, None]
            penalty = _STIFFNESS * min(reach, 4) * np.eye(len(weights))
            rise = (across[one] - across[other]) * trust
            weights = np.linalg.solve(change.T @ change + penalty, change.T @ rise)
        return type(self)(self.knots, weights)

    def _terms(self, points: Floats) -> Floats:
        bumps = np.exp(-cdist(points, self.knots, "sqeuclidean") / (2 * _BEND_WIDTH**2))
        return np.column_stack([points[:, 0] - self.knots[:, 0].mean(), bumps])


def _bends(points: Floats, square_slope: float) -> list[_Bend]:
    """One for each way in which the lines could carry on across the gaps between sectors.

    A line at right angles to those of the other direction has `square_slope`.
    """
    along = _Bend.of_neighbours(points[:, ::-1]).straighten(points[:, ::-1])
    order = np.argsort(along)
    sectors = np.split(order, np.flatnonzero(np.diff(along[order]) > _SECTOR_GAP) + 1)
    bend = _Bend.of_neighbours(points)
    straight, strayed = bend.straighten(points), bend(points)
    shifts: list[Floats] = [np.zeros(len(points))]
    joined = sectors[0]
    for sector in sectors[1:]:
        before = joined[along[joined] > along[joined].max() - 0.5]
        after = sector[along[sector] < along[sector].min() + 0.5]
        width = along[after].mean() - along[before].mean()
        if_square = square_slope * width - (strayed[after].mean() - strayed[before].mean())
        longer: list[Floats] = []
        for shift in shifts:
            known = _levels((straight - shift)[joined]) + shift[before[0]]
            for step in _joins(known, straight[sector], if_square, width):
                longer.append(_moved(shift, sector, shift[before[0]] + step))
        shifts, joined = longer[: MOST_JOINS + 1], np.concatenate([joined, sector])
    return [bend.refined(points, (7,), shift).refined(points, (7, 12)) for shift in shifts]


def _levels(across: Floats) -> Floats:
    """The most crowded first, so that a displaced core makes no line between two others."""
    crowding = np.exp(-(((across[:, None] - across) / 0.15) ** 2) / 2).sum(axis=1)
    found: list[float] = []
    for at in across[np.argsort(-crowding, kind="stable")]:
        level = float(np.median(across[np.abs(across - at) < _SAME_LINE]))
        if all(abs(level - other) > _CLOSEST_LINES for other in found):
            found.append(level)
    return np.sort(found)


def _joins(known: Floats, across: Floats, if_square: float, width: float) -> list[float]:
    """The steps that align a sector, if lines keep their course over the gap or run square."""
    # This takes half a second to load, which an array without gaps is spared.
    from scipy.signal import find_peaks

    steps = np.linspace(-2, 2, 81)
    misses = np.abs((across - steps[:, None])[..., None] - known).min(axis=2)
    matches = np.exp(-((misses / 0.2) ** 2) / 2).sum(axis=1)
    peaks = steps[find_peaks(matches, height=max(0.5, 0.4 * matches.max()), distance=12)[0]]
    slack = min(0.45 + 0.06 * width, 0.8)
    near = [float(step) for step in peaks if min(abs(step), abs(step - if_square)) <= slack]
    return sorted(near, key=lambda step: abs(step - if_square / 2)) or [0.0]


def _moved(shift: Floats, sector: Integers, by: float) -> Floats:
    moved = shift.copy()
    moved[sector] = by
    return moved


# Give each disc a position where a row meets a column.

_WHOLE_FILL = 0.4
"""With less tissue, a disc may be debris, and has no say in where the lines run."""
_IN_PLACE = 0.35
"""Further from its row or column, in pitches, a core might belong to the next."""
_MOST_POSITIONS = 10_000


@dataclass(frozen=True)
class Lattice:
    """Every position, indexed by row and column from the top left, in pixels of the view."""

    centres: Floats
    fill: Floats
    """Zero where there is no core."""
    astray: Flags
    """Cores that lie between positions, each given the nearest free one."""
    unplaced: int
    """How many more found none."""
    radius: float
    levels: tuple[Floats, Floats]
    """Where each row lies, and each column, in core diameters."""

    @property
    def sure(self) -> Flags:
        return (self.fill >= _WHOLE_FILL) & ~self.astray


def arrange(discs: Discs) -> list[Lattice]:
    """One for each way in which the sectors could line up, with the most compact first."""
    whole = discs.fill >= _WHOLE_FILL
    if whole.sum() < 2:
        raise ArrayError(
            "The scan shows fewer than two whole cores. Check that it is a whole array, and that "
            'its µm/px and "core_um" are right.'
        )
    basis = _basis(discs.centres[whole], discs.radius)
    points = discs.centres @ np.linalg.inv(basis)
    shear = -(basis[0] @ basis[1]) / np.sum(basis**2, axis=1)
    ways = product(_bends(points[whole], shear[1]), _bends(points[whole, ::-1], shear[0]))
    found = [_lattice(discs, basis, *way) for way in islice(ways, MOST_JOINS + 1)]
    return sorted(found, key=lambda each: (each.fill.size, each.astray.sum()))


def _lattice(discs: Discs, basis: Floats, rows: _Bend, columns: _Bend) -> Lattice:
    def bend(at: Floats) -> Floats:
        return np.column_stack([columns(at[:, ::-1]), rows(at)])

    whole, points = discs.fill >= _WHOLE_FILL, discs.centres @ np.linalg.inv(basis)
    straight = points - bend(points)
    across, down = (_with_empty_lines(_levels(each)) for each in straight[whole].T)
    if len(down) * len(across) > _MOST_POSITIONS:
        raise ArrayError('The tissue forms no grid. Check the scan\'s µm/px and "core_um".')
    nodes = np.stack(np.meshgrid(across, down), axis=-1).reshape(-1, 2)
    expected = nodes
    for _ in range(5):
        expected = nodes + bend(expected)
    centres, fill, astray = expected @ basis, np.zeros(len(nodes)), np.zeros(len(nodes), bool)

    offsets = cdist(straight, nodes, "chebyshev")
    for disc in np.lexsort((offsets.min(axis=1), ~whole)):
        node = np.where(fill > 0, np.inf, offsets[disc]).argmin()
        if not fill[node] and offsets[disc, node] < (1.0 if whole[disc] else _IN_PLACE):
            centres[node], fill[node] = discs.centres[disc], discs.fill[disc]
            astray[node] = offsets[disc, node] >= _IN_PLACE
    shape = len(down), len(across)
    pitch = np.linalg.norm(basis, axis=1) / (2 * discs.radius)
    return Lattice(
        centres.reshape(*shape, 2),
        fill.reshape(shape),
        astray.reshape(shape),
        int(whole.sum() - np.sum(fill >= _WHOLE_FILL)),
        discs.radius,
        (down * pitch[1], across * pitch[0]),
    )


def _basis(centres: Floats, radius: float) -> Floats:
    """The usual step to the next core in a row, and to the next in a column."""
    distances, nearest = KDTree(centres).query(centres, min(len(centres), 13))
    steps = (centres[nearest[:, 1:]] - centres[:, None]) @ np.array([1, 1j])
    close = distances[:, 1:] <= 1.2 * np.median(distances[:, 1])
    # Four times its angle is the same for a step in any of the grid's four directions.
    turn = np.exp(1j * np.angle(np.sum((steps[close] / np.abs(steps[close])) ** 4)) / 4)
    basis = []
    for direction in (turn, turn * 1j):
        ahead = steps / direction
        in_line = (ahead.real > 0) & (np.abs(ahead.imag) < 0.45 * np.median(distances[:, 1]))
        found = ahead[np.arange(len(ahead)), in_line.argmax(axis=1)][in_line.any(axis=1)]
        step = complex(max(np.median(distances[:, 1]), 2 * radius))
        if len(found):
            usual = found[found.real <= 1.3 * np.quantile(found.real, 0.1)]
            step = complex(np.median(usual.real), np.median(usual.imag))
        basis.append([(step * direction).real, (step * direction).imag])
    return np.array(basis)


def _with_empty_lines(lines: Floats) -> Floats:
    """A gap gets as many lines as it has room for, since they may have been lost."""
    runs = [np.linspace(a, b, max(1, int(b - a + 0.3)) + 1)[:-1] for a, b in pairwise(lines)]
    return np.concatenate([*runs, lines[-1:]])
