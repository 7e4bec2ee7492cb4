"""Tiles as squares on a slide, and how those of one grid lie on another, or on a raster."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import cv2
import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from histoprog.formats.arrays import Flags, Floats, Integers
from histoprog.formats.embeddings import Embeddings
from histoprog.formats.masks import Mask, PixelClass

Name = TypeVar("Name", bound=Hashable)


@dataclass(frozen=True)
class Squares:
    """Any tiles at all: they may overlap, and need not lie on a raster's cells."""

    coords: Integers
    side: int

    @classmethod
    def of(cls, tiles: Embeddings) -> Self:
        return cls(tiles.coords(), tiles.header.side or 0)

    @property
    def centres(self) -> Floats:
        return self.coords + self.side / 2

    def cover(self, others: Self) -> csr_array:
        """The share of each of these squares, one a row, that each of the others covers."""
        reach, shape = (self.side + others.side) / 2, (len(self.coords), len(others.coords))
        own, theirs = self.centres, others.centres
        pairs = KDTree(own).sparse_distance_matrix(
            KDTree(theirs), reach - 0.25, p=np.inf, output_type="ndarray"
        )
        rows, columns = pairs["i"], pairs["j"]
        lengths = (reach - np.abs(own[rows] - theirs[columns])).clip(
            max=min(self.side, others.side)
        )
        return csr_array((lengths.prod(axis=1) / self.side**2, (rows, columns)), shape)


@dataclass(frozen=True)
class SlideMap(Generic[Name]):
    cell_px: int
    relevance: Floats
    """From the one network that was drawn. NaN off clean tissue."""
    scores: dict[tuple[str, Name], Floats]
    """Each tile's mean over its tissue, by network and grid. NaN for an unfamiliar tile."""


def tissue_cells(mask: Mask, cell: int) -> Flags:
    width, height = mask.header.slide_width, mask.header.slide_height
    size = (-(-width // cell), -(-height // cell))
    labels = cv2.resize(mask.labels, size, interpolation=cv2.INTER_NEAREST_EXACT)
    return np.asarray(labels == PixelClass.TISSUE)


def cell_bounds(squares: Squares, cell: int) -> Integers:
    """Left, top, right and bottom of each tile, in cells."""
    start = np.rint(squares.coords / cell).astype(int)
    end = np.rint((squares.coords + squares.side) / cell).astype(int)
    return np.hstack([start, np.maximum(end, start + 1)])
