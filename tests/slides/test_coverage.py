import pytest

from histoprog.formats.masks import SlideStatus
from histoprog.formats.settings import TileSettings
from histoprog.slides.tiles import coarse_tiling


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
