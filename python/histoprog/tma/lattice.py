"""Put discs of tissue into rows and columns."""

from dataclasses import dataclass
from itertools import islice, pairwise, product

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from histoprog.artefacts.arrays import Flags, Floats
from histoprog.tma.discs import Discs
from histoprog.tma.errors import ArrayError
from histoprog.tma.lines import MOST_JOINS, Bend, bends, levels

WHOLE_FILL = 0.4
"""With less tissue, a disc may be debris, and has no say in where the lines run."""
IN_PLACE = 0.35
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
        return (self.fill >= WHOLE_FILL) & ~self.astray


def arrange(discs: Discs) -> list[Lattice]:
    """One for each way in which the sectors could line up, with the most compact first."""
    whole = discs.fill >= WHOLE_FILL
    if whole.sum() < 2:
        raise ArrayError(
            "The scan shows fewer than two whole cores. Check that it is a whole array, and that "
            'its µm/px and "core_um" are right.'
        )
    basis = _basis(discs.centres[whole], discs.radius)
    points = discs.centres @ np.linalg.inv(basis)
    shear = -(basis[0] @ basis[1]) / np.sum(basis**2, axis=1)
    ways = product(bends(points[whole], shear[1]), bends(points[whole, ::-1], shear[0]))
    found = [_lattice(discs, basis, *way) for way in islice(ways, MOST_JOINS + 1)]
    return sorted(found, key=lambda each: (each.fill.size, each.astray.sum()))


def _lattice(discs: Discs, basis: Floats, rows: Bend, columns: Bend) -> Lattice:
    def bend(at: Floats) -> Floats:
        return np.column_stack([columns(at[:, ::-1]), rows(at)])

    whole, points = discs.fill >= WHOLE_FILL, discs.centres @ np.linalg.inv(basis)
    straight = points - bend(points)
    across, down = (_with_empty_lines(levels(each)) for each in straight[whole].T)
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
        if not fill[node] and offsets[disc, node] < (1.0 if whole[disc] else IN_PLACE):
            centres[node], fill[node] = discs.centres[disc], discs.fill[disc]
            astray[node] = offsets[disc, node] >= IN_PLACE
    shape = len(down), len(across)
    pitch = np.linalg.norm(basis, axis=1) / (2 * discs.radius)
    return Lattice(
        centres.reshape(*shape, 2),
        fill.reshape(shape),
        astray.reshape(shape),
        int(whole.sum() - np.sum(fill >= WHOLE_FILL)),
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
