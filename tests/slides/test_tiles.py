import numpy as np
import pytest

from histoprog.formats.masks import Mask, MaskHeader, PixelClass, QcSettings, SlideStatus
from histoprog.formats.settings import TileSettings
from histoprog.slides.tiles import coarse_tiling, lay_grid


def solid(rows=100, columns=150):
    return np.full((rows, columns), PixelClass.TISSUE, np.uint8)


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
    labels[rows:] = PixelClass.GLASS
    grid = grid_of(labels)
    assert (len(grid.coords), grid.dropped) == (tiles, {})


def test_bare_glass_is_never_a_tile():
    labels = solid(50, 100)
    labels[:, 1:] = PixelClass.GLASS
    assert grid_of(labels, min_tissue=0).coords.tolist() == [[0, 0]]


def test_tiles_finer_than_the_mask_are_counted_exactly():
    assert len(grid_of(solid(3, 5), tile_um=4).coords) == 6 * 10


def test_spoilt_tile_is_counted_once_under_its_main_artefact():
    labels = solid()
    labels[:20, :50], labels[20:30, :50] = PixelClass.FOLD, PixelClass.PEN
    labels[50:, 100:] = PixelClass.BLUR
    grid = grid_of(labels)
    assert (len(grid.coords), grid.dropped) == (4, {"fold": 1, "blur": 1})


def test_trace_of_an_artefact_is_tolerated():
    labels = solid()
    labels[:2] = PixelClass.PEN
    assert len(grid_of(labels).coords) == 6


def test_ink_on_glass_drops_a_tile_of_tissue_but_is_not_tissue_itself():
    labels = solid(50, 100)
    labels[:, 40:] = PixelClass.PEN_ON_GLASS
    grid = grid_of(labels)
    assert (len(grid.coords), grid.dropped) == (0, {"pen": 1})


def test_small_corrupt_part_drops_its_tile_and_spares_the_next():
    labels = solid()
    labels[10:18, 42:51] = PixelClass.UNREADABLE
    grid = grid_of(labels)
    assert (len(grid.coords), grid.dropped) == (5, {"unreadable": 1})


def advice(tiles, tissue_mm2, mpp):
    slides = [SlideStatus(status="ok", tiles=tiles, tissue_mm2=tissue_mm2, mpp=mpp)] * 3
    others = [SlideStatus(status="unreadable"), SlideStatus(status="ok", tiles=40)] * 2
    return " ".join(text for _, text in coarse_tiling(TileSettings(), slides + others))


def test_a_core_is_given_the_scale_at_which_it_holds_25_tiles():
    # One tile of 403 µm is 0.16 mm², and a 25th of 0.79 mm² is 178 µm, or 224 px of 0.79 µm.
    assert advice(1, 0.79, 0.25).endswith("so 79% of it is not seen. Pass --tile_mpp 0.79.")


def test_no_scale_finer_than_the_scans_is_advised():
    assert advice(1, 0.6, 0.7778).endswith("Pass --tile_mpp 0.78.")
    assert advice(1, 0.6, 2).endswith("Lower --tile_px.")


@pytest.mark.parametrize(("tiles", "tissue_mm2"), [(900, 160), (20, 12), (4, 0.7)])
def test_nothing_is_said_of_many_tiles_or_of_few_that_cover_the_tissue(tiles, tissue_mm2):
    assert not advice(tiles, tissue_mm2, 0.25)
