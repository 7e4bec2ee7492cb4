import numpy as np
import pytest

from histoprog.formats.masks import Ground, Mask, MaskHeader, QcSettings
from histoprog.slides.tiles import lay_grid


def solid(rows=100, columns=150):
    return np.full((rows, columns), Ground.TISSUE, np.uint8)


def grid_of(labels, tile_um=400, min_tissue=0.6):
    """The mask is at 8 µm/px over a slide at 0.5, so a tile of 400 µm is 50 mask pixels."""
    height, width = (16 * side for side in labels.shape)
    header = MaskHeader(
        slide_mpp=0.5, slide_width=width, slide_height=height, settings=QcSettings()
    )
    return lay_grid(Mask(header, labels), tile_um, min_tissue)


def test_whole_tiles_are_listed_row_by_row_from_the_origin():
    grid = grid_of(solid(149, 120))
    assert grid.side == 800
    assert grid.coords.dtype == np.int64
    assert grid.coords.tolist() == [[0, 0], [800, 0], [0, 800], [800, 800]]


@pytest.mark.parametrize("shape", [(40, 40), (40, 200), (200, 40)])
def test_slide_narrower_than_a_tile_has_no_tiles(shape):
    assert grid_of(solid(*shape)).coords.shape == (0, 2)


@pytest.mark.parametrize(("rows", "tiles"), [(29, 0), (30, 1)])
def test_tile_needs_its_share_of_tissue(rows, tiles):
    labels = solid(50, 50)
    labels[rows:] = Ground.GLASS
    grid = grid_of(labels)
    assert (len(grid.coords), grid.dropped) == (tiles, {})


def test_bare_glass_is_never_a_tile():
    labels = solid(50, 100)
    labels[:, 1:] = Ground.GLASS
    assert grid_of(labels, min_tissue=0).coords.tolist() == [[0, 0]]


def test_tiles_finer_than_the_mask_are_counted_exactly():
    assert len(grid_of(solid(3, 5), tile_um=4).coords) == 6 * 10


def test_spoilt_tile_is_counted_once_under_its_main_artefact():
    labels = solid()
    labels[:20, :50], labels[20:30, :50] = Ground.FOLD, Ground.PEN
    labels[50:, 100:] = Ground.BLUR
    grid = grid_of(labels)
    assert (len(grid.coords), grid.dropped) == (4, {"fold": 1, "blur": 1})


def test_trace_of_an_artefact_is_tolerated():
    labels = solid()
    labels[:2] = Ground.PEN
    assert len(grid_of(labels).coords) == 6


def test_ink_on_glass_drops_a_tile_of_tissue_but_is_not_tissue_itself():
    labels = solid(50, 100)
    labels[:, 40:] = Ground.PEN_ON_GLASS
    grid = grid_of(labels)
    assert (len(grid.coords), grid.dropped) == (0, {"pen": 1})


def test_small_corrupt_part_drops_its_tile_and_spares_the_next():
    labels = solid()
    labels[10:18, 42:51] = Ground.UNREADABLE
    grid = grid_of(labels)
    assert (len(grid.coords), grid.dropped) == (5, {"unreadable": 1})
