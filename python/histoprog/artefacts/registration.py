"""How a fluorescence or IHC section lies on its H&E."""

from typing import Literal

import numpy as np
from scipy.ndimage import map_coordinates

from histoprog.artefacts.arrays import Floats
from histoprog.artefacts.files import Document, Record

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
