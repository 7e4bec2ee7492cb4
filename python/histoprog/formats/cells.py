"""How a stained section lies on its H&E, and its cells by tile and by region."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np

from histoprog.formats.arrays import Floats, Integers
from histoprog.formats.files import Document, Record, create_hdf5, open_hdf5

_INVERSION_STEPS = 30

Row = tuple[float, float, float]


class Bend(Record):
    """Shifts in the section's pixels, on a square grid over the H&E's. Its edge values go on."""

    left: float
    top: float
    spacing: float
    across: list[list[float]]
    down: list[list[float]]

    def at(self, points: Floats) -> Floats:
        from scipy.ndimage import map_coordinates

        places = ((points - (self.left, self.top)) / self.spacing).T[::-1]
        grids = np.array([self.across, self.down])
        return np.column_stack(
            [map_coordinates(grid, places, order=1, mode="nearest") for grid in grids]
        )


class Transform(Record):
    """From the H&E to the section. Points are rows of x and y, in level-0 pixels."""

    matrix: tuple[Row, Row]
    bend: Bend | None = None

    def to_section(self, points: Floats) -> Floats:
        matrix = np.array(self.matrix)
        flat: Floats = points @ matrix[:, :2].T + matrix[:, 2]
        return flat + self.bend.at(points) if self.bend else flat

    def to_he(self, points: Floats) -> Floats:
        matrix = np.array(self.matrix)
        back = np.linalg.inv(matrix[:, :2]).T
        guess: Floats = (points - matrix[:, 2]) @ back
        for _ in range(_INVERSION_STEPS if self.bend else 0):
            guess = guess + 0.7 * (points - self.to_section(guess)) @ back
        return guess


class Fit(Document):
    """The registration of a whole slide, or of one core."""

    accepted: bool
    reason: str = ""
    """Why it is refused, with the remedy."""
    method: Literal["image", "landmarks"]
    tolerance_um: float
    error_um: float | None = None
    """Three quarters of the shared tissue are estimated to be off by no more than this."""
    similarity: float | None = None
    """The correlation of the two inner tissue patterns."""
    evidence: float | None = None
    """The same, in standard deviations of what unrelated tissue gives."""
    covered: float | None = None
    """The share of the H&E's tissue that the section also has."""
    box: tuple[int, int, int, int]
    """The part of the H&E that the fit is for: x, y, width and height."""
    transform: Transform | None = None
    """Of a refused fit, only the best guess."""

    def to_he(self, points: Floats) -> Floats:
        return self._trusted().to_he(points)

    def to_section(self, points: Floats) -> Floats:
        return self._trusted().to_section(points)

    def _trusted(self) -> Transform:
        if not self.accepted or self.transform is None:
            raise ValueError(f"A refused fit maps no points. {self.reason}")
        return self.transform


# The cells: on their H&E, by tile, and compared between regions.

Side = Literal["hot", "cold"]
Measure = Literal["density", "share", "shannon", "simpson", "clustering"]
EVERY = "all cells"


class SectionStatus(Record):
    """What became of one specimen's section."""

    key: str
    status: Literal["registered", "refused", "unreadable"]
    reason: str = ""
    method: str | None = None
    error_um: float | None = None
    similarity: float | None = None
    cells: int | None = None


class SectionStatuses(Document):
    rows: list[SectionStatus]


class _Names(Document):
    names: list[str]


@dataclass(frozen=True)
class PlacedCells:
    names: list[str]
    phenotypes: Integers
    """Each cell's index into `names`."""
    points_um: Floats
    """From the corner of the specimen's own plane."""

    def write(self, path: Path) -> None:
        with create_hdf5(path, _Names(names=self.names)) as file:
            file["phenotypes"], file["points_um"] = self.phenotypes, self.points_um

    @classmethod
    def read(cls, path: Path) -> Self:
        with open_hdf5(path) as file:
            return cls(_Names.from_hdf5(file).names, file["phenotypes"][:], file["points_um"][:])


_TILED = ("relevance", "area_mm2", "counts", "phenotypes", "ripley_k")


@dataclass(frozen=True)
class TiledCells:
    """The tiles that have a relevance and are seen in both sections, and their cells in order."""

    names: list[str]
    relevance: Floats
    area_mm2: Floats
    counts: Integers
    phenotypes: Integers
    ripley_k: Floats
    """A row for each cell, whose mean over any cells is their K."""

    def write(self, path: Path) -> None:
        with create_hdf5(path, _Names(names=self.names)) as file:
            for name in _TILED:
                file[name] = getattr(self, name)

    @classmethod
    def read(cls, path: Path) -> Self:
        with open_hdf5(path) as file:
            return cls(_Names.from_hdf5(file).names, *(file[name][:] for name in _TILED))


class Paired(Record):
    """One measure in one patient's two regions."""

    cohort: str
    subtype: str | None
    patient_id: str
    measure: Measure
    phenotype: str
    hot: float
    cold: float


class PairedTest(Record):
    cohort: str
    subtype: str | None
    measure: Measure
    phenotype: str
    patients: int
    mean_hot: float
    mean_cold: float
    difference: float
    ci_low: float
    ci_high: float
    p: float
    fdr_q: float


class RipleyPoint(Record):
    """The patients' mean of L(r) - r, and 95% of that mean when hot and cold are swapped."""

    cohort: str
    phenotype: str
    region: Side
    patients: int
    r_um: float
    l_minus_r: float
    null_low: float
    null_high: float


class CellComparison(Document):
    pairs: list[Paired] = []
    tests: list[PairedTest] = []
    ripley: list[RipleyPoint] = []
