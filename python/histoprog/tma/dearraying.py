"""From a scan, and perhaps its map, to numbered cores."""

from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import KDTree

from histoprog.artefacts.arrays import Floats
from histoprog.artefacts.tma import Core, Orientation
from histoprog.tma.core_map import CoreMap, Position, core_name
from histoprog.tma.discs import core_radius, find_discs
from histoprog.tma.errors import ArrayError, some
from histoprog.tma.fitting import CORRECT, Fit, fit_map, possible_markers
from histoprog.tma.lattice import Lattice, arrange
from histoprog.tma.view import View

MARGIN = 1.05


@dataclass(frozen=True)
class Dearrayed:
    cores: list[Core]
    labels: dict[str, str] = field(default_factory=dict)
    """What the map has at each core, by name."""
    against: set[str] = field(default_factory=set)
    """The names of the cores that contradict the map."""
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def find_lattices(view: View, core_um: float | None) -> list[Lattice]:
    return arrange(find_discs(view.tissue, core_radius(view, core_um)))


def as_found(lattice: Lattice, scale: Floats) -> list[Core]:
    """Numbered from the top left of the scan. A radius stops short of the next core."""
    present = lattice.fill > 0
    radii = np.full(present.shape, MARGIN * lattice.radius)
    centres = lattice.centres[present]
    room = KDTree(centres).query(centres, 2)[0][:, 1] / 2
    radii[present] = np.clip(room, 0.7 * lattice.radius, MARGIN * lattice.radius)
    return [
        _core(
            (i + 1, j + 1),
            lattice.centres[i, j] * scale,
            radii[i, j] * scale[0],
            bool(present[i, j]),
        )
        for i, j in np.ndindex(present.shape)
    ]


def with_map(
    lattices: list[Lattice], scale: Floats, core_map: CoreMap, orientation: Orientation | None
) -> Dearrayed:
    try:
        fit = fit_map(lattices, core_map, orientation)
    except ArrayError as error:
        problem = f"{error} Check the map, or {CORRECT}."
        return Dearrayed(as_found(lattices[0], scale), problems=[problem])
    return _renumbered(as_found(fit.placement.lattice, scale), fit, core_map)


def map_labels(core_map: CoreMap) -> dict[str, str]:
    return {core_name(at): text for at, text in (core_map.patients | core_map.controls).items()}


def _renumbered(found: list[Core], fit: Fit, core_map: CoreMap) -> Dearrayed:
    """Tissue that cannot be placed for certain goes to nobody.

    A refused fit is numbered too, so that the table, if given back, means what the overlay shows.
    """
    lattice, filled = fit.placement.lattice, core_map.filled
    cores: dict[Position, Core] = {}
    astray, scraps = [], lattice.unplaced
    under = fit.placement.positions.reshape(-1, 2).tolist()
    doubtful = lattice.astray | possible_markers(fit.placement, core_map)
    flags = zip((lattice.sure & ~doubtful).flat, doubtful.flat, strict=True)
    for core, (row, column), (sure, off) in zip(found, under, flags, strict=True):
        present = bool(sure or (core.present and not off and (row, column) in filled))
        if row and column:
            update = {"row": row, "column": column, "present": present}
            cores[row, column] = core.model_copy(update=update)
        if off and (row, column) in filled:
            astray.append(core_name((row, column)))
        elif core.present and not present:
            scraps += 1
    # A line that is wholly lost is only drawn, so a plane through the others is close enough.
    known = np.array([(*at, 1) for at in cores])
    plane = np.linalg.lstsq(known, [(core.x, core.y) for core in cores.values()])[0]
    radius = max(core.radius for core in found)
    for at in filled - set(cores):
        cores[at] = _core(at, np.array([*at, 1]) @ plane, radius, False)
    notes = []
    if astray:
        notes.append(
            f"Left out, as the tissue lies between two places or apart from the block: "
            f'{some(astray)}. To keep such a core, set its "present" to 1 in cores.csv, and give '
            'that file as "tma_cores".'
        )
    if scraps:
        notes.append(f"Pieces of tissue left out, as they are at no core of the map: {scraps}.")
    against = {core.name for at, core in cores.items() if core.present and at not in filled}
    problems = [fit.problem] if fit.problem else []
    ordered = [cores[at] for at in sorted(cores)]
    return Dearrayed(ordered, map_labels(core_map), against, problems, notes)


def _core(at: Position, centre: Floats, radius: float, present: bool) -> Core:
    x, y, radius = (round(float(length), 1) for length in (*centre, radius))
    return Core(row=at[0], column=at[1], x=x, y=y, radius=radius, present=bool(present))
