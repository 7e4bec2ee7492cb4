"""Share a section's cells out among the tiles of its H&E."""

import cv2
import numpy as np

from histoprog.artefacts.arrays import Flags, Floats, Integers, Pixels
from histoprog.artefacts.cells import PlacedCells, TiledCells
from histoprog.artefacts.mask import Ground, Mask
from histoprog.slides.density import Density
from histoprog.slides.tissue import find_stain
from histoprog.spatial.ripley import cell_k

_GAP_UM = 200
"""Where a wider space holds no cell, the section has lost its tissue or was not imaged."""
_CELL_UM, _MISFIT_UM = 8, 24
_LEAST_SHARE_SEEN = 0.5


def tile_cells(
    cells: PlacedCells,
    mask: Mask,
    overview: Pixels,
    corners: Integers,
    side: int,
    relevance: Floats,
) -> TiledCells:
    """The tiles lie on one grid, with level-0 `corners`. One of NaN relevance is left out."""
    covered, seen = _seen_in_both(cells.points_um, mask)
    window = covered * _filled(overview, mask)
    points = cells.points_um[seen]
    tiles = _tile_of_each_pixel(mask, corners, side)
    pixels = np.bincount(tiles.ravel(), window.ravel(), len(corners) + 1)[:-1]
    enough = _LEAST_SHARE_SEEN * (side * mask.header.slide_mpp / mask.mpp) ** 2
    kept = np.flatnonzero((pixels >= enough) & ~np.isnan(relevance))
    columns, rows = (points // mask.mpp).astype(int).T
    own = tiles[rows, columns]
    members = np.flatnonzero(np.isin(own, kept))
    members = members[np.argsort(own[members], kind="stable")]
    return TiledCells(
        names=cells.names,
        relevance=relevance[kept],
        area_mm2=pixels[kept] * mask.mpp**2 / 1e6,
        counts=np.bincount(own, minlength=len(corners))[kept],
        phenotypes=cells.phenotypes[seen][members],
        ripley_k=cell_k(points, window, mask.mpp)[members].astype(np.float32),
    )


def _seen_in_both(points_um: Floats, mask: Mask) -> tuple[Flags, Integers]:
    """Where the section has tissue, and its cells on the H&E's clean tissue.

    Sections never fit exactly, so a cell on the glass just beside that tissue is taken to be of it.
    """
    places = (points_um // mask.mpp).astype(int)
    inside = np.flatnonzero(((places >= 0) & (places < mask.labels.shape[::-1])).all(axis=1))
    columns, rows = places[inside].T
    grow, shrink = (round(um / mask.mpp) for um in (_GAP_UM / 2, _GAP_UM / 2 - _CELL_UM))
    marked = np.zeros(mask.labels.shape, np.uint8)
    marked[rows, columns] = 1
    closed = cv2.erode(cv2.dilate(np.pad(marked, grow + 1), _disc(grow)), _disc(shrink))
    tissue = mask.labels == Ground.TISSUE
    near = cv2.dilate(tissue.astype(np.uint8), _disc(round(_MISFIT_UM / mask.mpp))) > 0
    counted = tissue | (near & (mask.labels == Ground.GLASS))
    return closed[grow + 1 : -grow - 1, grow + 1 : -grow - 1] > 0, inside[counted[rows, columns]]


def _filled(overview: Pixels, mask: Mask) -> Floats:
    """The share of each pixel that is clean tissue, which at an edge is about a half.

    The mask bridges lumens. Counted as tissue, they would pass for sparse cells, or for clusters.
    """
    stain = find_stain(Density.of(overview, mask.mpp)).astype(np.uint8)
    return np.asarray((stain + cv2.erode(stain, _disc(1))) / 2 * (mask.labels == Ground.TISSUE))


def _disc(radius: int) -> cv2.typing.MatLike:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)


def _tile_of_each_pixel(mask: Mask, corners: Integers, side: int) -> Integers:
    """A pixel on no tile has the number after the last."""
    tiles = np.full(mask.labels.shape, len(corners))
    bounds = np.rint(np.hstack([corners, corners + side]) * mask.header.slide_mpp / mask.mpp)
    for number, (left, top, right, bottom) in enumerate(bounds.astype(int)):
        tiles[top:bottom, left:right] = number
    return tiles
