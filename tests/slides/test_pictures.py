import numpy as np
import pytest

from histoprog.formats.masks import Mask, MaskHeader, PixelClass, QcSettings
from histoprog.slides.pictures import KEPT, TINTS, draw_overlay
from histoprog.slides.tiles import lay_grid

PINK = (220, 150, 190)


def overlay_of(labels, tile_um=None):
    height, width = (8 * side for side in labels.shape)
    header = MaskHeader(slide_mpp=1, slide_width=width, slide_height=height, settings=QcSettings())
    mask = Mask(header, labels.astype(np.uint8))
    grid = lay_grid(mask, tile_um, 0.6) if tile_um else None
    return draw_overlay(np.full((*labels.shape, 3), PINK, np.uint8), mask, grid)


@pytest.mark.parametrize("shape", [(1, 1), (3000, 20), (1, 3000), (1500, 1500)])
def test_any_slide_fits_the_page_and_leaves_room_for_the_legend(shape):
    height, width, _ = overlay_of(np.full(shape, PixelClass.TISSUE), tile_um=400).shape
    assert 1000 < max(height, width) <= 1200
    assert width >= 600


def test_clean_tissue_is_untinted_and_each_artefact_has_its_own_tint():
    picture = overlay_of(np.tile(np.arange(PixelClass.TISSUE, PixelClass.UNREADABLE + 1), (6, 1)))
    colours = [tuple(picture[500, x]) for x in range(95, 1140, 190)]
    assert colours[0] == PINK
    assert len(set(colours)) == 6


def test_kept_tiles_are_outlined_in_one_colour_and_dropped_ones_in_their_reasons():
    labels = np.full((50, 200), PixelClass.TISSUE)
    labels[:10, 50:100], labels[:10, 100:150], labels[:, 150:] = (
        PixelClass.BLUR,
        PixelClass.PEN,
        PixelClass.OUTSIDE,
    )
    row = overlay_of(labels, tile_um=400)[200]
    for tile, colour in enumerate([KEPT, TINTS[PixelClass.BLUR], TINTS[PixelClass.PEN]]):
        outline = np.flatnonzero((row == colour).all(axis=1))
        assert [outline.min(), outline.max()] == pytest.approx(
            [285 * tile, 285 * (tile + 1)], abs=3
        )
    assert len(np.unique(row[860:], axis=0)) == 1
    assert tuple(row[1000]) != PINK
