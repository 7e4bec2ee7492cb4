"""Carry a registered section's cells onto its H&E."""

from dataclasses import dataclass

import numpy as np

from histoprog.artefacts.arrays import Flags, Floats
from histoprog.artefacts.cells import PlacedCells
from histoprog.artefacts.mask import MaskHeader, corner_of
from histoprog.artefacts.registration import Fit
from histoprog.slides.levels import Box
from histoprog.spatial.cells import OTHER, Cells
from histoprog.spatial.detection import detect_cells
from histoprog.spatial.markers import Marker
from histoprog.spatial.sections import Section

_LATTICE = np.mgrid[0:1:9j, 0:1:9j].reshape(2, -1).T


@dataclass(frozen=True)
class Listed:
    """The cells of a table."""

    cells: Cells
    names: list[str]

    def within(self, box: Box) -> Cells:
        x, y, width, height = box
        kept = _inside(self.cells.points - (x, y), width, height)
        return Cells(self.cells.points[kept], self.cells.phenotypes[kept])


@dataclass(frozen=True)
class Detected:
    """The cells of an image, found when they are asked for."""

    section: Section
    markers: list[Marker]

    @property
    def names(self) -> list[str]:
        return sorted({OTHER, *(marker.name for marker in self.markers)})

    def within(self, box: Box) -> Cells:
        return detect_cells(self.section, self.markers, self.section.nuclear, box)


def place_cells(source: Listed | Detected, fit: Fit, specimen: MaskHeader) -> PlacedCells:
    corner, size = corner_of(specimen.core), (specimen.slide_width, specimen.slide_height)
    outline = fit.to_section(corner + _LATTICE * size)
    left, top = np.floor(outline.min(axis=0)).astype(int).tolist()
    right, bottom = np.ceil(outline.max(axis=0)).astype(int).tolist()
    cells = source.within((left, top, right - left, bottom - top))
    points = fit.to_he(cells.points) - corner
    kept = _inside(points, *size)
    phenotypes = np.searchsorted(source.names, cells.phenotypes[kept].astype(str))
    return PlacedCells(source.names, phenotypes, points[kept] * specimen.slide_mpp)


def _inside(points: Floats, width: int, height: int) -> Flags:
    return np.asarray(((points >= 0) & (points < (width, height))).all(axis=1))
