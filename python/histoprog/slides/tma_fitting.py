"""Lay a map over a scan's cores, and accept it only if no other way could be true."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product
from typing import get_args

import numpy as np

from histoprog.cohort.grid import some
from histoprog.formats.arrays import Flags, Floats, Integers
from histoprog.formats.tma import Orientation
from histoprog.slides.tma_lattice import MOST_JOINS, Lattice
from histoprog.slides.tma_map import ArrayError, CoreMap, core_name

# Every way to lay a map over the cores of a scan, and the cores that speak against each.

_ORIENTATIONS: tuple[Orientation, ...] = get_args(Orientation)
_OFF = -1
"""Where a line of the scan lies on no line of the map."""
_NO_GAP = 1.1
"""In pitches: lines this close have no sector gap between them."""
_TIGHTEST_PITCH = 1.2
"""In core diameters."""
_SPARSE = 0.25
"""A line with this share of the fullest one's cores may be debris, or markers."""
_MOST_WAYS, _MOST_KEPT = 3000, 50


@dataclass(frozen=True)
class Placement:
    lattice: Lattice
    orientation: Orientation
    positions: Integers
    """The map's row and column at each of the lattice's positions.

    Off the map, a line with cores is numbered after the map's last, and any other is zero.
    """
    against: Flags
    """The cores that lie where the map has nothing."""
    only_strays: bool
    """Whether all of those are in sparse lines that it leaves out."""
    gaps_agree: bool
    """Whether the scan shows each gap that the map draws."""

    def places(self) -> dict[tuple[float, ...], tuple[int, int]]:
        """By its centre, where each core that agrees with the map is put."""
        kept = self.lattice.sure & ~self.against
        pairs = zip(self.lattice.centres[kept].tolist(), self.positions[kept].tolist(), strict=True)
        return {tuple(centre): (row, column) for centre, (row, column) in pairs}


@dataclass(frozen=True)
class _Axis:
    ways: Integers
    """For each way, the map's line under each of the lattice's lines."""
    gaps_agree: Flags
    sparse: Flags


def _placements(lattice: Lattice, core_map: CoreMap, orientation: Orientation) -> list[Placement]:
    """Those against which only strays speak, and at least the one with the fewest against it."""
    positions = _turned(_drawn_positions(core_map), orientation)
    taken = core_map.filled
    filled = np.array([[tuple(at) in taken for at in row] for row in positions.tolist()])
    sure = lattice.sure
    down = _axis(lattice.levels[0], sure.sum(axis=1), np.any(filled, axis=1))
    across = _axis(lattice.levels[1], sure.sum(axis=0), np.any(filled, axis=0))
    # The last row and column, which OFF indexes, hold nothing.
    nothing = ~np.pad(filled, (0, 1))
    sideways = _ORIENTATIONS.index(orientation) % 2
    numbers = positions[:, 0, sideways], positions[0, :, 1 - sideways]
    left_out = [(axis.ways == _OFF) & axis.sparse for axis in (down, across)]
    columns = np.arange(sure.shape[1])
    counts, firm = np.zeros((2, len(down.ways), len(across.ways)), np.int16)
    for n, way in enumerate(down.ways):
        counts[n] = (sure.T.astype(int) @ nothing[way])[columns, across.ways].sum(axis=1)
        kept = (sure & ~left_out[0][n, :, None]).T.astype(int)
        firm[n] = ((kept @ nothing[way])[columns, across.ways] * ~left_out[1]).sum(axis=1)
    agree = down.gaps_agree[:, None] & across.gaps_agree
    chosen = np.argwhere((firm == 0) | (counts == counts.min()))
    order = np.lexsort([key[tuple(chosen.T)] for key in (counts, ~agree, counts > counts.min())])
    found = []
    for i, j in chosen[order[:_MOST_KEPT]]:
        against = sure & nothing[np.ix_(down.ways[i], across.ways[j])]
        rows = _numbered(down.ways[i], numbers[0], np.any(sure, axis=1))
        files = _numbered(across.ways[j], numbers[1], np.any(sure, axis=0))
        under = np.stack(np.meshgrid(rows, files, indexing="ij"), axis=-1)
        flags = not firm[i, j], bool(agree[i, j])
        under = under[..., ::-1] if sideways else under
        found.append(Placement(lattice, orientation, under, against, *flags))
    return found


def _drawn_positions(core_map: CoreMap) -> Integers:
    numbers = ([number or 0 for number in line] for line in (core_map.rows, core_map.columns))
    return np.stack(np.meshgrid(*numbers, indexing="ij"), axis=-1)


def _turned(cells: Integers, orientation: Orientation) -> Integers:
    mirrored, quarters = divmod(_ORIENTATIONS.index(orientation), 4)
    return np.rot90(cells[:, ::-1] if mirrored else cells, -quarters)


def _numbered(way: Integers, numbers: Integers, has_cores: Flags) -> Integers:
    beyond = (way == _OFF) & has_cores
    return np.where(way == _OFF, beyond * (numbers.max() + beyond.cumsum()), numbers[way])


def _axis(levels: Floats, cores: Integers, filled: Flags) -> _Axis:
    """Lines keep their order, and a lost line needs room. A gap may be drawn or not."""
    seen, drawn = np.flatnonzero(cores), np.flatnonzero(filled)
    sparse = (cores <= max(1, _SPARSE * cores.max())) & (cores < cores.max())
    steps = np.diff(levels[seen[~sparse[seen]]])
    usual = steps[steps <= 1.2 * np.quantile(steps, 0.2)] if len(steps) else steps
    # Among few lines the usual step may itself hide a lost one, so only the cores' width is sure.
    pitch = float(np.median(usual)) if len(usual) > 2 else _TIGHTEST_PITCH
    tight = _NO_GAP * float(np.median(usual)) if len(usual) > 1 else 0.0
    excess = max(0, len(seen) - len(drawn))

    def extend(way: list[int], last: tuple[int, int] | None, spare: int) -> Iterator[list[int]]:
        """`last` is the latest line laid on the map, and `spare` how many may overhang it."""
        if len(way) == len(seen):
            yield way
            return
        line, start, stop = seen[len(way)], 0, len(drawn)
        if last:
            room = max(1, int((levels[line] - levels[last[0]]) / pitch + 0.4))
            start, stop = last[1] + 1, min(stop, last[1] + 1 + room)
        needed = np.sum(~sparse[seen[len(way) + 1 :]]) - spare
        for at in range(start, min(stop, len(drawn) - needed)):
            yield from extend([*way, drawn[at]], (line, at), spare)
        if sparse[line]:
            yield from extend([*way, _OFF], last, spare)
        elif spare and (last is None or start == len(drawn)):
            yield from extend([*way, _OFF], last, spare - 1)

    found = list(islice(extend([], None, excess), _MOST_WAYS))
    if len(found) == _MOST_WAYS:
        raise ArrayError("The scan has too many gaps and stray cores to place the map on it.")
    ways = np.full((len(found), len(cores)), _OFF)
    ways[:, seen] = found
    agree = [
        not np.any((np.diff(np.cumsum(~filled)[way[on]]) > 0) & (np.diff(levels[on]) < tight))
        for way, on in zip(ways, ways != _OFF, strict=True)
    ]
    return _Axis(ways, np.array(agree), sparse)


# Accept a placement of the map only if no other could be the true one.

_MOST_LOST = 0.4
_MOST_ASTRAY = 0.1
CORRECT = 'correct "row", "column" and "present" in cores.csv and give that file as "tma_cores"'


@dataclass(frozen=True)
class Fit:
    placement: Placement
    """With a problem, the one that comes closest."""
    problem: str | None = None


def fit_map(lattices: list[Lattice], core_map: CoreMap, stated: Orientation | None) -> Fit:
    if len(lattices) > MOST_JOINS:
        raise ArrayError("The scan's sectors could line up in too many ways.")
    ways = product(lattices, _ORIENTATIONS)
    every = [each for lattice, turn in ways for each in _placements(lattice, core_map, turn)]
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
    if found < (1 - _MOST_LOST) * mapped:
        return (
            f"{core_map.name} has {mapped} cores, but the scan shows only {found}, too few to be "
            f"sure of the fit. Check that the map is this array's. If it is, {CORRECT}."
        )
    if (astray := lattice.astray.sum() + lattice.unplaced) > max(2, _MOST_ASTRAY * found):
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
