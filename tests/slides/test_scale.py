import numpy as np
import pytest
import tifffile

from histoprog.simulate.canvas import write_pyramid
from histoprog.slides.reader import NoScaleError, open_slide

PIXELS = np.full((64, 64, 3), 200, np.uint8)


def tiff(folder, **tags):
    tifffile.imwrite(folder / "scan.tiff", PIXELS, tile=(32, 32), **tags)
    return folder / "scan.tiff"


def scale_of(path, mpp=None):
    with open_slide(path, mpp) as slide:
        return slide.mpp


def test_the_recorded_scale_counts_and_the_objective_power_does_not(tmp_path):
    write_pyramid(tmp_path / "labelled-20x.svs", PIXELS, mpp=0.2527)
    assert scale_of(tmp_path / "labelled-20x.svs") == 0.2527


def test_a_given_scale_overrides_the_recorded_one(tmp_path):
    write_pyramid(tmp_path / "a.svs", PIXELS, mpp=0.25)
    assert scale_of(tmp_path / "a.svs", mpp=0.5) == 0.5


@pytest.mark.parametrize(("pixels_per_unit", "unit"), [(20_000, "centimeter"), (50_800, "inch")])
def test_a_plain_tiff_takes_its_scale_from_its_resolution(tmp_path, pixels_per_unit, unit):
    path = tiff(tmp_path, resolution=(pixels_per_unit, pixels_per_unit), resolutionunit=unit)
    assert scale_of(path) == pytest.approx(0.5)


@pytest.mark.parametrize(
    "dpi", [(72, 72), (96, 96), (300, 300), (1200, 1200), (10**7, 10**7), (50_800, 25_400), None]
)
def test_a_tiff_without_a_credible_scale_opens_only_when_given_one(tmp_path, dpi):
    path = tiff(tmp_path, resolution=dpi)
    with pytest.raises(NoScaleError, match='"mpp" column') as refusal:
        scale_of(path)
    assert path.name not in str(refusal.value)
    assert scale_of(path, mpp=0.5) == 0.5


def test_an_objective_power_alone_is_no_scale(tmp_path):
    write_pyramid(tmp_path / "labelled-20x.svs", PIXELS, mpp=None)
    with pytest.raises(NoScaleError):
        scale_of(tmp_path / "labelled-20x.svs")
