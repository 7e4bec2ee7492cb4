import numpy as np
import pytest
import tifffile
from PIL import Image

from histoprog.spatial.sections import SectionError, open_section

NAMES = ["DAPI", "CD8", "CD20", "CD4", "PanCK"]
STACK = np.random.default_rng(0).integers(0, 4000, (5, 96, 128), dtype=np.uint16)
WHOLE = (0, 0, 128, 96), (128, 96)


def ome(path):
    about = {"axes": "CYX", "Channel": {"Name": NAMES}, "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    with tifffile.TiffWriter(path, ome=True) as tiff:
        tiff.write(STACK, subifds=1, tile=(32, 32), compression="zlib", metadata=about)
        tiff.write(np.full((5, 24, 32), 7, np.uint16), subfiletype=1, tile=(32, 32))


def akoya(path):
    with tifffile.TiffWriter(path) as tiff:
        for name, plane in zip(NAMES, STACK.astype(np.float32), strict=True):
            tiff.write(
                plane,
                software="PerkinElmer-QPI",
                description=f'<?xml version="1.0" encoding="utf-16"?><D><Name>{name}</Name></D>',
                resolution=(20_000, 20_000),
                resolutionunit="CENTIMETER",
                compression="lzw",
                metadata=None,
            )


def imagej(path, stack=STACK, axes="ZYX", labels=NAMES):
    about = {"axes": axes, "Labels": labels, "unit": "um"}
    tifffile.imwrite(path, stack, imagej=True, resolution=(2, 2), metadata=about)


def focal_planes(path):
    imagej(path, np.stack([0 * STACK, STACK, 0 * STACK]), "ZCYX", 3 * NAMES)


@pytest.mark.parametrize("write", [ome, akoya, imagej, focal_planes])
def test_each_format_gives_its_names_scale_and_intensities(write, tmp_path):
    write(tmp_path / "a.tif")
    with open_section(tmp_path / "a.tif") as section:
        assert (section.channels, section.mpp, section.fluorescent) == (NAMES, 0.5, True)
        np.testing.assert_array_equal(section.read(*WHOLE), np.moveaxis(STACK, 0, 2))


def test_reading_averages_uses_the_pyramid_and_is_dark_outside(tmp_path):
    ome(tmp_path / "a.tif")
    with open_section(tmp_path / "a.tif") as section:
        halved = section.read((-2, 0, 4, 2), (2, 1))
        np.testing.assert_allclose(halved[0], [[0] * 5, STACK[:, :2, :2].mean(axis=(1, 2))])
        assert (section.read(WHOLE[0], (32, 24)) == 7).all()
        assert not section.read((500, 500, 9, 9), (9, 9)).any()


@pytest.mark.parametrize(("ground", "outside"), [(4, 0), (240, 255)])
def test_a_picture_is_fluorescent_if_its_ground_is_dark(ground, outside, tmp_path):
    pixels = np.full((96, 128, 3), ground, np.uint8)
    pixels[30:50, 30:50] = 60, 40, 200
    Image.fromarray(pixels).save(tmp_path / "a.png")
    with open_section(tmp_path / "a.png", 1) as section:
        assert section.fluorescent == (ground == 4)
        np.testing.assert_array_equal(section.read(*WHOLE), pixels)
        assert (section.read((-9, -9, 4, 4), (4, 4)) == outside).all()


def test_a_missing_scale_names_the_sections_own_column(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", STACK)
    with pytest.raises(SectionError, match=r'a\.tif.*"if_mpp"'), open_section(tmp_path / "a.tif"):
        pass
    with open_section(tmp_path / "a.tif", 2) as section:
        assert (section.mpp, section.channels) == (2, ["1", "2", "3", "4", "5"])


@pytest.mark.parametrize("kept", [0, 6, 300, 60_000])
def test_a_file_that_is_cut_short_is_refused(kept, tmp_path):
    ome(path := tmp_path / "a.tif")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(SectionError, match=r"a\.tif"), open_section(path, 1):
        pass
