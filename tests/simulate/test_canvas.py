import numpy as np
import openslide
import pytest

from histoprog.simulate.canvas import write_pyramid

PINK = np.full((300, 500, 3), (220, 120, 180), np.uint8)


def test_openslide_finds_the_scale_and_levels(tmp_path):
    write_pyramid(tmp_path / "a.svs", PINK, mpp=0.25, downsamples=(1, 2, 4))
    with openslide.OpenSlide(tmp_path / "a.svs") as slide:
        assert slide.properties["openslide.vendor"] == "aperio"
        assert float(slide.properties["openslide.mpp-x"]) == 0.25
        assert slide.level_dimensions == ((500, 300), (250, 150), (125, 75))


@pytest.mark.parametrize("colour", ["ycbcr", "rgb"])
def test_openslide_reads_the_colour_that_was_written(tmp_path, colour):
    write_pyramid(tmp_path / "a.svs", PINK, mpp=1, colour=colour)
    with openslide.OpenSlide(tmp_path / "a.svs") as slide:
        pixel = slide.read_region((100, 100), 1, (1, 1)).getpixel((0, 0))
    assert pixel == pytest.approx((220, 120, 180, 255), abs=2)
