"""Accept a placement of the map only if no other could be the true one."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from histoprog.artefacts.arrays import Flags
from histoprog.artefacts.tma import Orientation
from histoprog.tma.core_map import CoreMap, core_name
from histoprog.tma.errors import ArrayError, some
from histoprog.tma.lattice import Lattice
from histoprog.tma.lines import MOST_JOINS
from histoprog.tma.placements import ORIENTATIONS, Placement, placements

MOST_LOST = 0.4
MOST_ASTRAY = 0.1
CORRECT = 'correct "row", "column" and "present" in cores.csv and give that file as "tma_cores"'


@dataclass(frozen=True)
class Fit:
    placement: Placement
    """With a problem, the one that comes closest."""
    problem: str | None = None


def fit_map(lattices: list[Lattice], core_map: CoreMap, stated: Orientation | None) -> Fit:
    if len(lattices) > MOST_JOINS:
        raise ArrayError("The scan's sectors could line up in too many ways.")
    ways = product(lattices, ORIENTATIONS)
    every = [each for lattice, turn in ways for each in placements(lattice, core_map, turn)]
    fits = [each for each in every if not each.against.any()]
    # Some maps are spaced out only to be easier to read.
    gaps_count = any(each.gaps_agree for each in fits)
    fits = [each for each in fits if each.gaps_agree or not gaps_count]
    wanted = stated or "0"
    own = [each for each in every if each.orientation == wanted]
    fitting = (each for each in fits if each.orientation == wanted)
    chosen = min(fitting, key=lambda each: each.lattice.astray.sum(), default=None)
    if chosen is None:
        closest = min(own, key=lambda each: (each.against.sum(), not each.gaps_agree))
        return Fit(closest, _misfit(closest, fits, core_map, stated))

    # One marker or crumb outside the block must not be all that rules out a shift.
    shifts = [each for each in own if each.only_strays and (each.gaps_agree or not gaps_count)]
    shifts = [e for e in shifts if e.lattice is chosen.lattice or not e.against.any()]
    shifts = [each for each in shifts if _disputed(chosen, each)]
    turns = [] if stated else [e for e in fits if e.orientation != wanted]
    turns = [each for each in turns if _disputed(chosen, each)]
    problem = _too_poor(chosen.lattice, core_map) or _ambiguity(chosen, shifts, turns, core_map)
    return Fit(chosen, problem)


def possible_markers(placement: Placement, core_map: CoreMap) -> Flags:
    """Patients' cores that stand apart from the block, in an outer line that is mostly lost."""
    sure, places = placement.lattice.sure, placement.positions.tolist()
    patients = np.array([[tuple(at) in core_map.patients for at in row] for row in places])
    apart = np.zeros(sure.shape, bool)
    for axis, levels in enumerate(placement.lattice.levels):
        found, mapped = sure.sum(axis=1 - axis), patients.sum(axis=1 - axis)
        seen = np.flatnonzero(found)
        steps = np.diff(levels[seen])
        for end in (0, -1) if len(steps) else ():
            if steps[end] > 1.3 * steps.min() and 2 * found[seen[end]] <= mapped[seen[end]]:
                apart.swapaxes(0, axis)[seen[end]] = True
    return np.asarray(apart & patients & (placement.lattice.fill > 0))


def _disputed(one: Placement, other: Placement) -> list[tuple[float, ...]]:
    theirs = other.places()
    return [centre for centre, at in one.places().items() if theirs.get(centre, at) != at]


def _too_poor(lattice: Lattice, core_map: CoreMap) -> str | None:
    found, mapped = int(np.sum(lattice.fill > 0)), len(core_map.filled)
    if found < (1 - MOST_LOST) * mapped:
        return (
            f"{core_map.name} has {mapped} cores, but the scan shows only {found}, too few to be "
            f"sure of the fit. Check that the map is this array's. If it is, {CORRECT}."
        )
    if (astray := lattice.astray.sum() + lattice.unplaced) > max(2, MOST_ASTRAY * found):
        return (
            f"{astray} cores lie between rows or columns, so {core_map.name} "
            f"cannot be placed safely. Instead, {CORRECT}."
        )
    return None


def _misfit(
    closest: Placement, fits: list[Placement], core_map: CoreMap, stated: Orientation | None
) -> str:
    how = f'with "tma_orientation" {stated}' if stated else "as drawn"
    names = [
        core_name((row, column))
        for row, column in sorted(closest.positions[closest.against].tolist())
    ]
    why = (
        f"at best, it has nothing where the scan has tissue at {some(names)} (red in the overlay)"
        if names
        else "it draws a gap where the scan has none"
    )
    if turns := list(dict.fromkeys(each.orientation for each in fits)):
        remedy = (
            f"It would fit in the orientation {' or '.join(turns)}. If the section does lie that "
            'way on the slide, say so in "tma_orientation". Otherwise correct the map'
        )
    else:
        remedy = 'Check that the map is this array\'s and has any orientation cores, as "marker"'
    return f"{core_map.name} does not fit the scan {how}: {why}. {remedy}, or {CORRECT}."


def _ambiguity(
    chosen: Placement, shifts: list[Placement], turns: list[Placement], core_map: CoreMap
) -> str | None:
    reasons, remedies = [], []
    if turns:
        names = list(dict.fromkeys(each.orientation for each in turns))
        reasons.append(f"It fits as drawn, but also in the orientation {' or '.join(names)}.")
        remedies.append('state the orientation in "tma_orientation" (0 if it is as drawn)')
    if shifts:
        centre = _disputed(chosen, shifts[0])[0]
        places = (each.places().get(centre) for each in (chosen, *shifts))
        marked, *options = dict.fromkeys(core_name(at) for at in places if at)
        lost = shifts[0].lattice is chosen.lattice
        unknown = "which row or column was lost" if lost else "how the sectors line up"
        reasons.append(
            f"The core marked {marked} in the overlay could also be the map's "
            f"{' or '.join(options)}, since nothing shows {unknown}."
        )
    if not reasons:
        return None
    remedy = CORRECT if shifts else ", or ".join([*remedies, CORRECT])
    return (
        f"{core_map.name} fits the scan in more than one way. {' '.join(reasons)} Compare the "
        f"overlay with the block, and {remedy}."
    )
