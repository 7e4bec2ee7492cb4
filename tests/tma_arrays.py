"""Tissue microarrays with a planted truth, drawn coarsely."""

from dataclasses import dataclass

import cv2
import numpy as np

from histoprog.formats.tma import Orientation
from histoprog.slides.dearraying import find_lattices, with_map
from histoprog.slides.levels import Level, Pyramid
from histoprog.slides.tma_discs import Discs, View
from histoprog.slides.tma_lattice import arrange
from histoprog.slides.tma_map import CoreMap

MPP, RADIUS = 30.0, 10.0
GLASS = (243, 242, 244)
TURNS = {
    "0": lambda x, y: (x, y),
    "90": lambda x, y: (-y, x),
    "180": lambda x, y: (-x, -y),
    "270": lambda x, y: (y, -x),
    "mirrored": lambda x, y: (-x, y),
    "mirrored-90": lambda x, y: (-y, -x),
    "mirrored-180": lambda x, y: (x, -y),
    "mirrored-270": lambda x, y: (y, x),
}


@dataclass
class Planted:
    cells: list[list[str]]
    """The map, with any spacer rows and columns."""
    centres: np.ndarray
    owners: list[str]
    """Of each centre. Tissue that is not in the map has an empty one."""
    orientation: Orientation
    lost_line: bool
    """Whether a whole row or column of the map is missing from the glass."""

    def core_map(self):
        filled = np.array(self.cells) != ""
        rows, columns = (
            [n if used else None for n, used in enumerate(filled.any(axis=a), 1)] for a in (1, 0)
        )
        patients = {(i + 1, j + 1): self.cells[i][j] for i, j in np.argwhere(filled).tolist()}
        return CoreMap("map.csv", rows, columns, patients, {}, [])

    def discs(self):
        return Discs(self.centres, np.ones(len(self.centres)), RADIUS)

    def owner_at(self, x, y):
        distances = np.hypot(*(self.centres - (x, y)).T)
        return self.owners[distances.argmin()] if distances.min() < RADIUS else None


def plant(
    shape=(5, 6),
    *,
    blanks=((0, 1), (1, 3), (1, 4)),
    lost=(),
    extra=(),
    gaps=((0, 0), (0, 0)),
    spacers=False,
    pitch=(30, 30),
    degrees=0,
    bend=0,
    jitter=0.02,
    orientation="0",
    seed=0,
):
    """Places count from 0. A gap is the row, or column, that it precedes and its extra pitches."""
    cells = np.array([[f"P{i:02}{j:02}" for j in range(shape[1])] for i in range(shape[0])])
    for at in blanks:
        cells[at] = ""
    places = [at for at in np.ndindex(shape) if cells[at] and at not in lost]
    owners = [*(str(cells[at]) for at in places), *[""] * len(extra)]
    points = np.array([*places, *extra], float)
    for axis, (before, width) in enumerate(gaps):
        points[:, axis] += width * (points[:, axis] >= before)
        if width and spacers:
            cells = np.insert(cells, before, "", axis)
    points += np.random.default_rng(seed).normal(0, jitter, points.shape)
    points[:, 0] += bend * np.sin(np.pi * points[:, 1] / shape[1])
    x, y = TURNS[orientation](points[:, 1] * pitch[1], points[:, 0] * pitch[0])
    turned = (x + 1j * y) * np.exp(1j * np.radians(degrees))
    centres = np.column_stack([turned.real, turned.imag])
    centres += 3 * RADIUS - centres.min(axis=0)
    lines = [len({at[axis] for at in places}) for axis in (0, 1)]
    lost_line = lines != [(cells != "").any(axis=axis).sum() for axis in (1, 0)]
    return Planted(cells.tolist(), centres, owners, orientation, lost_line)


def plant_at_random(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(4, 13, 2).tolist())
    places = list(np.ndindex(shape))
    blanks = [places[n] for n in rng.choice(len(places), rng.integers(0, 7), replace=False)]
    share = rng.uniform(0, 0.2)
    lost = {at for at in places if rng.random() < share}
    for axis in (0, 1):
        if rng.random() < 0.25:
            line = rng.choice([0, shape[axis] - 1, rng.integers(shape[axis])])
            lost |= {at for at in places if at[axis] == line}
    outside = (rng.choice([-1, shape[0]]), rng.integers(shape[1]))
    return plant(
        shape,
        blanks=blanks,
        lost=lost,
        extra=[outside] if rng.random() < 0.1 else [],
        gaps=[(rng.integers(1, n), rng.uniform(0.2, 2.5) * (rng.random() < 0.5)) for n in shape],
        spacers=rng.random() < 0.5,
        pitch=rng.uniform(24, 40, 2),
        degrees=rng.uniform(-20, 20),
        bend=rng.uniform(-0.06, 0.06) * shape[1],
        jitter=rng.uniform(0.01, 0.06),
        orientation=rng.choice(list(TURNS)) if rng.random() < 0.3 else "0",
        seed=seed,
    )


def draw(planted, *, strength=1.0, torn=0.0, specks=0, seed=0):
    """`torn` is the share of cores that lose a strip, through the middle or at one side."""
    rng = np.random.default_rng(seed)
    width, height = (planted.centres.max(axis=0) + 3 * RADIUS).astype(int)
    density = np.zeros((height, width), np.float32)
    for x, y in rng.uniform(0, (width, height), (specks, 2)).astype(int).tolist():
        cv2.circle(density, (x, y), int(rng.integers(1, 3)), 1.0, cv2.FILLED)
    down, across = np.mgrid[:height, :width] + 0.5
    for x, y in planted.centres:
        near = np.s_[int(y - RADIUS) : int(y + RADIUS) + 2, int(x - RADIUS) : int(x + RADIUS) + 2]
        offsets = (across[near] - x + 1j * (down[near] - y)) * np.exp(2j * np.pi * rng.random())
        inside = np.abs(offsets) <= RADIUS
        if rng.random() < torn:
            inside &= np.abs(offsets.real) > 2 if rng.random() < 0.5 else offsets.real < 2
        density[near][inside] = rng.uniform(0.5, 1)
    density *= strength * rng.uniform(0.6, 1.4, density.shape)
    pixels = GLASS - density[..., None] * (70, 100, 45) + rng.normal(0, 0.7, (height, width, 3))
    return pixels.clip(0, 255).astype(np.uint8)


def view_of(pixels):
    def read(box):
        return pixels[box[1] : box[1] + box[3], box[0] : box[0] + box[2]].copy()

    return View.of(Pyramid([Level(*pixels.shape[1::-1], read)], MPP, GLASS))


def dearray(planted, stated, drawn=False):
    if drawn:
        lattices = find_lattices(view_of(draw(planted, strength=0.4, torn=0.1, specks=30)), None)
    else:
        lattices = arrange(planted.discs())
    return with_map(lattices, np.ones(2), planted.core_map(), stated)


def outcome(planted, stated, drawn=False):
    """Right, wrong, or what in the planted truth explains a stop."""
    result = dearray(planted, planted.orientation if stated else None, drawn)
    if not result.problems:
        cores = [core for core in result.cores if core.present]
        owners = [planted.owner_at(core.x, core.y) for core in cores]
        if owners != [result.labels[core.name] for core in cores]:
            return "wrong"
        return "right" if {*owners} >= {*planted.owners} - {""} else "right, with a core left out"
    (problem,) = result.problems
    reasons = {
        "a core that is not in the map": "" in planted.owners,
        "turned, and not stated": not stated and planted.orientation != "0",
        "over 40% lost": len(planted.owners) < 0.6 * len(planted.core_map().patients),
        "a lost row or column could be another": planted.lost_line and "was lost" in problem,
        "sectors could line up otherwise": "sectors line up" in problem,
        "fits turned as well": "also in the orientation" in problem,
        "needlessly": True,
    }
    return f"stopped: {next(reason for reason, holds in reasons.items() if holds)}"
