import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from histoprog.cli.app import app
from histoprog.nuclei.segmentation import ImageError, write_mask
from nuclei.drawing import lattice, picture_of


@pytest.fixture(scope="module")
def field():
    """Twelve nuclei in 256 × 192 px."""
    return Image.fromarray(picture_of(lattice(32))[:192])


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def segment(image, mpp="0.5", out="mask.png"):
    arguments = ["segment", image, "--mpp", mpp, "--out", out]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def written():
    with Image.open("mask.png") as image:
        return np.array(image)


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.png", "RGB"), ("a.jpg", "RGB"), ("a.tif", "RGB"), ("a.tif", "CMYK")]
    + [("a.png", mode) for mode in ("L", "LA", "RGBA", "P")],
)
def test_any_kind_of_image_gives_a_16_bit_mask_of_its_size(field, name, mode):
    field.convert(mode, palette=Image.Palette.ADAPTIVE).save(name)
    assert segment(name).output == "12 nuclei in mask.png\n"
    assert (written().dtype, written().shape, written().max()) == (np.uint16, (192, 256), 12)


def test_16_bit_grey_is_scaled(field):
    Image.fromarray(np.array(field.convert("L"), np.uint16) * 257).save("a.png")
    assert segment("a.png").output.startswith("12 nuclei")


def test_transparent_parts_are_glass(field):
    pixels = np.array(field.convert("RGBA"))
    pixels[64:, :, 3] = 0
    Image.fromarray(pixels).save("a.png")
    assert segment("a.png").output.startswith("4 nuclei")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"image": "text.png"}, "text.png is not an image"),
        ({"image": "cut.png"}, "cut.png cannot be read"),
        ({"image": "absent.png"}, "absent.png cannot be read: No such file"),
        ({"image": "huge.png", "mpp": "2"}, "too large"),
        ({"image": "a.png", "mpp": "40"}, "--mpp is 40"),
        ({"image": "a.png", "mpp": "nan"}, "--mpp is nan"),
        ({"image": "a.png", "out": "mask.jpg"}, "cannot hold a 16-bit mask"),
        ({"image": "a.png", "out": "a.png"}, "would overwrite"),
        ({"image": "a.png", "out": "text.png/mask.png"}, "cannot be written"),
    ],
)
def test_a_mistake_is_named_and_no_mask_is_written(field, tmp_path, arguments, message):
    field.save("a.png")
    Image.new("1", (2100, 2100)).save("huge.png")
    (tmp_path / "text.png").write_text("no pixels")
    (tmp_path / "cut.png").write_bytes((tmp_path / "a.png").read_bytes()[:200])
    result = segment(**arguments)
    assert result.exit_code == 1
    assert message in result.output
    assert not list(tmp_path.glob("*mask*"))


def test_a_mask_holds_65535_nuclei_and_refuses_more(tmp_path):
    labels = np.arange(2**16).reshape(256, 256)
    write_mask(tmp_path / "mask.png", labels)
    assert np.array_equal(written(), labels)
    with pytest.raises(ImageError, match="65,536 nuclei"):
        write_mask(tmp_path / "mask.png", labels + 1)
