import struct
import tracemalloc
import zlib

import cv2
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps

from histoprog.formats.masks import QcSettings
from histoprog.simulate.tissue import render
from histoprog.slides.formats import NoScaleError, UnreadableRegionError
from histoprog.slides.qc import inspect_slide
from histoprog.slides.reader import open_slide
from histoprog.spatial.sections import open_section
from slide_files import (
    in_adobe_rgb,
    label,
    padded_level,
    shows_label,
    write_dicom_series,
    write_mrxs,
)

TILED = {"tile": (128, 128)}
OME = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}


@pytest.fixture(scope="module")
def scene():
    return render("glands", (512, 256))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "core.tif"


def whole(path, shrink=1, **options):
    with open_slide(path, mpp=1, **options) as slide:
        size = slide.width // shrink, slide.height // shrink
        return slide.read((0, 0, slide.width, slide.height), size)


def scale_of(path):
    with open_slide(path) as slide:
        return slide.mpp


def difference(one, other):
    assert np.shape(other) in (np.shape(one), (3,))
    return np.abs(np.asarray(one, float) - np.asarray(other)).mean()


def status_of(path, mpp=1):
    return inspect_slide(path, mpp, QcSettings()).status


def planar(pixels):
    return np.moveaxis(pixels, 2, 0)


def pillow(kind, mode="RGB", **options):
    return lambda path, pixels: Image.fromarray(pixels).convert(mode).save(path, kind, **options)


def tiff(change=np.asarray, **options):
    options = {"photometric": "rgb"} | options
    return lambda path, pixels: tifffile.imwrite(path, change(pixels), **options)


def deep_png(bits):
    def write(path, pixels):
        path.write_bytes(cv2.imencode(".png", pixels[..., ::-1].astype("u2") << bits - 8)[1])

    return write


def channels(*names):
    metadata = {"axes": "CYX", "Channel": {"Name": list(names)}}
    return tiff(planar, ome=True, photometric="minisblack", metadata=metadata, **TILED)


LOSSLESS = {
    "png": pillow("png"),
    "png with alpha": pillow("png", "RGBA"),
    "png of 16 bits": deep_png(16),
    "png of 12 bits in 16": deep_png(12),
    "untiled": pillow("tiff"),
    "untiled lzw": pillow("tiff", compression="tiff_lzw"),
    "untiled cmyk": pillow("tiff", "CMYK"),
    "uneven strips": tiff(rowsperstrip=100, compression="zlib", predictor=True),
    "untiled planar": tiff(planar, planarconfig="separate"),
    "planar tiles": tiff(planar, planarconfig="separate", compression="zlib", tile=(96, 96)),
    "big-endian 16 bits": tiff(lambda pixels: pixels.astype("u2") * 257, byteorder=">"),
    "tiles of 12 bits in 16": tiff(lambda pixels: pixels.astype("u2") << 4, **TILED),
    "ome": tiff(ome=True, compression="zlib", **TILED),
    "ome planar": tiff(planar, ome=True, planarconfig="separate", **TILED),
    "ome with a page for each colour": channels("Red", "Green", "Blue"),
}
LOSSY = {
    "untiled ycbcr": pillow("tiff", "YCbCr"),
    "jpeg": pillow("jpeg", quality=95),
    "progressive jpeg": pillow("jpeg", quality=95, progressive=True),
    "cmyk jpeg": pillow("jpeg", "CMYK", quality=95),
    "jpeg strips": pillow("tiff", compression="jpeg", quality=95),
    "ome jpeg": tiff(ome=True, compression="jpeg", compressionargs={"level": 95}, tile=(96, 96)),
}


@pytest.mark.parametrize("writer", LOSSLESS | LOSSY)
def test_one_scene_gives_the_same_pixels_in_every_format(path, scene, writer):
    (LOSSLESS | LOSSY)[writer](path, scene)
    with open_slide(path, mpp=1) as slide:
        assert (slide.width, slide.height) == (512, 256)
        pixels = slide.read((37, 21, 475, 235), (475, 235))
    assert difference(pixels, scene[21:, 37:]) <= (6 if writer in LOSSY else 0)


@pytest.mark.parametrize("kind", ["png", "tiff"])
def test_a_palette_gives_its_colours(path, scene, kind):
    picture = Image.fromarray(scene).quantize(64, Image.Quantize.FASTOCTREE)
    picture.save(path, kind)
    assert difference(whole(path), picture.convert("RGB")) == 0


@pytest.mark.parametrize("kind", ["png", "tiff"])
def test_transparent_black_around_a_core_is_glass(path, scene, kind):
    pixels = np.dstack([scene, np.full(scene.shape[:2], 255, "u1")])
    pixels[:, :100] = 0
    Image.fromarray(pixels).save(path, kind)
    assert whole(path)[:, :100].min() == 255
    assert difference(whole(path)[:, 100:], scene[:, 100:]) == 0


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["jpeg", "tiff"])
def test_a_picture_is_turned_as_a_viewer_turns_it(path, scene, kind, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(scene).save(path, kind, exif=exif)
    with path.open("rb") as file, open_slide(path, mpp=1) as slide:
        shown = np.asarray(ImageOps.exif_transpose(Image.open(file)))
        assert (slide.height, slide.width) == shown.shape[:2]
        assert difference(slide.read((10, 30, 90, 50), (90, 50)), shown[30:80, 10:100]) == 0


@pytest.mark.parametrize("kind", ["png", "jpeg", "tiff"])
def test_dpi_is_a_scale_only_if_a_microscope_could_have_it(path, scene, kind):
    pillow(kind, dpi=(50_800, 50_800))(path, scene)
    assert scale_of(path) == pytest.approx(0.5)
    for options in ({"dpi": (300, 300)}, {}):
        pillow(kind, **options)(path, scene)
        with pytest.raises(NoScaleError):
            scale_of(path)


@pytest.mark.parametrize(("size", "unit"), [(0.25, None), (250, "nm"), (0.00025, "mm")])
def test_ome_pixel_size_outranks_the_tiffs_resolution(path, scene, size, unit):
    metadata = {f"PhysicalSize{axis}": size for axis in "XY"}
    metadata |= {f"PhysicalSize{axis}Unit": unit for axis in "XY" if unit}
    tiff(ome=True, metadata=metadata, resolution=(72, 72), **TILED)(path, scene)
    assert scale_of(path) == pytest.approx(0.25)


def test_imagej_gives_its_scale_in_microns(path, scene):
    tiff(imagej=True, resolution=(4, 4), metadata={"unit": "micron"})(path, scene)
    assert scale_of(path) == 0.25


@pytest.mark.parametrize("layout", ["interleaved", "planar", "pages"])
def test_an_ome_pyramids_small_levels_are_used(path, scene, layout):
    options = TILED | {"photometric": "minisblack" if layout == "pages" else "rgb"}
    change = np.asarray if layout == "interleaved" else planar
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(change(scene), subifds=1, metadata=OME, **options)
        file.write(change(np.full((64, 128, 3), (9, 99, 199), "u1")), subfiletype=1, **options)
    assert scale_of(path) == 0.5
    assert difference(whole(path), scene) == 0
    assert difference(whole(path, shrink=4), (9, 99, 199)) == 0


def padded_tiff(ome=False, downsamples=(2, 4, 8), **first):
    def write(path, pixels):
        options = {"tile": (64, 64), "photometric": "rgb"}
        with tifffile.TiffWriter(path, ome=ome) as file:
            subifds = len(downsamples) if ome else None
            file.write(pixels, subifds=subifds, metadata={} if ome else None, **first, **options)
            for by in downsamples:
                file.write(padded_level(pixels, by, 64), subfiletype=1, metadata=None, **options)

    return write


PADDED = {
    "tiff": padded_tiff(),
    "tiff in thirds": padded_tiff(downsamples=(3,)),
    "svs": padded_tiff(description="Aperio Image\n|MPP = 1"),
    "ome": padded_tiff(ome=True),
    "dicom": lambda path, pixels: write_dicom_series(path.parent, pixels, 1, "{}")[0].rename(path),
}


@pytest.mark.parametrize("shape", [(704, 704), (384, 384), (448, 832)])
@pytest.mark.parametrize("writer", PADDED)
def test_levels_padded_to_whole_tiles_show_the_tissue_where_it_is(path, writer, shape):
    pixels = np.full((*shape, 3), 240, np.uint8)
    pixels[192:352, 224:368] = 40
    PADDED[writer](path, pixels)
    for shrink in (2, 4, 8, 16):
        expected = Image.fromarray(pixels).reduce(shrink)
        assert difference(whole(path, shrink), expected) < 1.5
        with open_section(path, 1) as section:
            assert difference(section.read((0, 0, *shape[::-1]), expected.size), expected) < 1.5


def test_a_padded_level_is_still_used(path):
    with tifffile.TiffWriter(path) as file:
        file.write(np.full((1100, 1100, 3), 200, np.uint8), **TILED)
        file.write(padded_level(np.full((1100, 1100, 3), 9, "u1"), 4, 128), subfiletype=1, **TILED)
    assert whole(path, shrink=4).max() == 9


@pytest.mark.parametrize(("second_px", "second_mpp"), [(512, 1), (300, 1), (200, 2)])
def test_both_scenes_of_an_ome_tiff_are_read_but_no_overview_or_copy(path, second_px, second_mpp):
    first, second = render("glands", (512, 512)), render("stroma", (second_px,) * 2, second_mpp)
    copy = np.asarray(Image.fromarray(first).reduce(4))
    with tifffile.TiffWriter(path, ome=True) as file:
        for pixels, mpp in ((first, 1), (second, second_mpp), (copy, 4), (label(300, 100), 20)):
            file.write(pixels, metadata={"PhysicalSizeX": mpp, "PhysicalSizeY": mpp}, **TILED)
    side = second_px * second_mpp
    with open_slide(path) as slide:
        assert (slide.mpp, slide.width, slide.height) == (1, 512, 2048 + side)
        assert difference(slide.read((0, 0, 512, 512), (512, 512)), first) == 0
        assert difference(slide.read((0, 2048, side, side), (second_px,) * 2), second) < 5
    assert status_of(path, None).tissue_mm2 == pytest.approx(0.512**2 + side**2 / 1e6, rel=0.03)


def test_images_without_pixel_sizes_are_not_stacked_since_one_may_be_a_label(path, scene):
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(scene, **TILED)
        file.write(label(300, 100), **TILED)
    status = status_of(path, 1)
    assert status.status == "excluded"
    assert "bfconvert -series" in status.reason


@pytest.mark.parametrize("true_spacing", [True, False])
def test_the_levels_of_a_flattened_pyramid_are_no_scenes(path, true_spacing):
    with tifffile.TiffWriter(path, ome=True) as file:
        for size in ((512, 512), (401, 300)):
            for by in (1, 2, 4):
                level = np.asarray(Image.new("RGB", size, "pink").reduce(by))
                mpp = by if true_spacing else 1
                file.write(level, metadata={"PhysicalSizeX": mpp, "PhysicalSizeY": mpp}, **TILED)
    with open_slide(path) as slide:
        assert (slide.width, slide.height) == (512, 2048 + 300)


@pytest.mark.parametrize("names", [["Blue", "Green", "Red"], ["g", "b", "r"], ["R", "G", "B"]])
def test_ome_channels_are_ordered_by_their_names(path, scene, names):
    planes = planar(scene)[["rgb".index(name[0].lower()) for name in names]]
    metadata = {"axes": "CYX", "Channel": {"Name": names}}
    tifffile.imwrite(path, planes, ome=True, photometric="minisblack", metadata=metadata)
    assert difference(whole(path), scene) == 0


def test_an_mrxs_is_read_where_it_was_scanned(tmp_path):
    scene = render("glands", (500, 250))
    with open_slide(write_mrxs(tmp_path / "x.mrxs", scene, 0.5, (10_000, 20_000))) as slide:
        assert (slide.mpp, slide.origin) == (0.5, (10_000, 20_000))
        assert difference(slide.read((10_000, 20_000, 500, 250), (500, 250)), scene) < 4
        assert slide.read((9_900, 20_000, 100, 100), (100, 100)).min() == 255


def test_an_mrxs_without_its_folder_names_it_and_is_not_taken_for_a_jpeg(tmp_path):
    Image.fromarray(label()).save(tmp_path / "case 7.mrxs", "jpeg")
    found = inspect_slide(tmp_path / "case 7.mrxs", 1, QcSettings())
    assert (found.status.status, found.overview) == ("unreadable", None)
    assert '"case 7"' in found.status.reason


def test_any_of_five_linked_dicom_files_opens_the_one_slide(tmp_path, scene):
    for file in write_dicom_series(tmp_path / "series", scene, 0.5):
        (tmp_path / file.name).symlink_to(file)
    for link in tmp_path.glob("*.dcm"):
        assert scale_of(link) == pytest.approx(0.5)
        assert difference(whole(link), scene) == 0
        assert not shows_label(whole(link, shrink=8))


@pytest.mark.parametrize(
    ("first", "planted", "tags"),
    [
        ({"description": "Aperio Image\n|MPP = 1"}, label(128, 64), {"description": "x\nlabel 1"}),
        ({}, label(128, 64), {"description": "Macro", "subfiletype": 9, **TILED}),
        ({}, label(100, 100), {"subfiletype": 1, **TILED}),
        ({"ome": True}, label(600, 600), {"metadata": {"Name": "macro image"}}),
        ({"tile": None}, label(600, 600), {"description": "label"}),
    ],
    ids=["aperio", "shaped like a level", "unnamed", "ome, larger than the core", "untiled"],
)
def test_a_label_or_macro_image_is_never_shown(path, scene, first, planted, tags):
    first = TILED | first
    with tifffile.TiffWriter(path, ome=first.pop("ome", False)) as file:
        file.write(scene, **first, metadata={} if "metadata" in tags else None)
        file.write(planted, **{"metadata": None} | tags)
    overview = inspect_slide(path, 1, QcSettings()).overview
    assert shows_label(planted)
    assert difference(overview, Image.fromarray(scene).reduce(8)) < 1


def aperio(path, pixels, profile):
    tiff(description="Aperio Image\n|MPP = 1", metadata=None, iccprofile=profile, **TILED)(
        path, pixels
    )


PROFILED = {
    "svs": aperio,
    "ome": lambda path, pixels, profile: tiff(ome=True, iccprofile=profile)(path, pixels),
    "png": lambda path, pixels, profile: pillow("png", icc_profile=profile)(path, pixels),
    "dicom": lambda path, pixels, profile: write_dicom_series(
        path.parent, pixels, 1, "{}", profile
    )[0].rename(path),
}


@pytest.mark.parametrize("writer", PROFILED)
def test_one_scene_is_the_same_with_and_without_a_profile(path, scene, writer):
    stored, profile = in_adobe_rgb(scene)
    PROFILED[writer](path, stored, profile)
    assert difference(stored, scene) > 4
    assert difference(whole(path), scene) < 0.5
    assert difference(whole(path, icc="ignore"), stored) == 0


def test_qc_follows_the_policy_on_profiles_and_stores_it(path, scene):
    aperio(path, *in_adobe_rgb(scene))
    applied, ignored = (inspect_slide(path, 1, QcSettings(icc=icc)) for icc in ("apply", "ignore"))
    expected = Image.fromarray(scene).reduce(8)
    assert difference(applied.overview, expected) < 1 < difference(ignored.overview, expected)
    assert ignored.mask.header.settings.icc == "ignore"


@pytest.mark.parametrize("profile", ["sRGB", "LAB", "damaged"])
@pytest.mark.parametrize("writer", ["svs", "png"])
def test_a_profile_that_is_srgb_or_useless_changes_nothing(path, scene, writer, profile):
    content = bytes(200)
    if profile != "damaged":
        content = ImageCms.ImageCmsProfile(ImageCms.createProfile(profile)).tobytes()
    PROFILED[writer](path, scene, content)
    assert difference(whole(path), scene) == 0


def fluorescence(pixels):
    """Blue nuclei in green cytoplasm, with a black third."""
    glow = np.dstack([0 * pixels[..., 0], (255 - pixels[..., 1]) // 2, 255 - pixels[..., 0]])
    glow[:, :170] = 3
    return glow


def grey_pages(count, kind, **options):
    def stack(pixels):
        return np.stack([pixels[..., 0]] * count).astype(kind)

    return tiff(stack, photometric="minisblack", **options)


NOT_BRIGHTFIELD = {
    "five ome channels": grey_pages(5, "u1", ome=True, **TILED),
    "three deep channels": grey_pages(3, "u2", ome=True),
    "three dyes": channels("DAPI", "FITC", "Cy5"),
    "floats": grey_pages(6, "f4"),
    "grey tiles": grey_pages(1, "u1", **TILED),
    "grey png": pillow("png", "L"),
    "grey dicom": lambda path, p: write_dicom_series(path.parent, p[..., 0], 1)[0].rename(path),
    "rgb on black": tiff(fluorescence, **TILED),
    "rgb without background": tiff(lambda pixels: fluorescence(pixels)[:, 170:]),
    "rgb without black": tiff(lambda pixels: fluorescence(pixels)[:, 170:] // 2 + 50),
    "a negative": tiff(lambda pixels: 255 - np.hstack([pixels, np.full_like(pixels, 243)])),
}


@pytest.mark.parametrize("writer", NOT_BRIGHTFIELD)
def test_what_is_not_brightfield_is_excluded_as_such(path, scene, writer):
    NOT_BRIGHTFIELD[writer](path, scene)
    status = status_of(path)
    assert status.status == "excluded"
    assert "not brightfield" in status.reason


@pytest.mark.parametrize(
    "darken",
    [
        pytest.param(lambda pixels: pixels * 0.45, id="underexposed"),
        pytest.param(lambda pixels: 243 * (pixels / 243) ** 2, id="overstained"),
        pytest.param(lambda pixels: np.pad(pixels, ((0, 400), (0, 0), (0, 0))), id="black beside"),
    ],
)
def test_a_dark_brightfield_slide_is_not_taken_for_fluorescence(path, darken):
    tiff()(path, darken(render("solid tumour", (256, 256))).astype("u1"))
    assert status_of(path).tissue_mm2 > 0.05


@pytest.mark.parametrize(
    "layout",
    [{}, {"rowsperstrip": 16, "compression": "zstd"}, {"ome": True, "tile": (16, 8192)}],
    ids=["one raw strip", "compressed strips", "ome tiles"],
)
def test_a_large_image_without_a_pyramid_is_read_in_bounded_memory(path, layout, monkeypatch):
    for budget in ("TILE_CACHE_BYTES", "STRIP_CACHE_BYTES"):
        monkeypatch.setattr(f"histoprog.slides.tiff._{budget}", 2**20)
    shades = (100 + np.arange(4096) // 32).astype("u1")[:, None, None]
    tiff(**layout)(path, np.broadcast_to(shades, (4096, 8192, 3)))
    tracemalloc.start()
    thumbnail = whole(path, shrink=32)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    path.unlink()
    assert (thumbnail == np.arange(100, 228)[:, None, None]).all()
    assert peak < 4096 * 8192 * 3 / 4


def with_tags(path, **values):
    with tifffile.TiffFile(path, mode="r+") as file:
        for name, value in values.items():
            file.pages[0].tags[name].overwrite(value, dtype="I")


@pytest.mark.parametrize(
    "tags",
    [{"TileWidth": 2**30}, {"TileLength": 2**24}, {"TileWidth": 0}, {"ImageWidth": 900_000}],
    ids=str,
)
@pytest.mark.parametrize("description", ["", "Aperio Image\n|MPP = 1"], ids=["generic", "aperio"])
def test_a_corrupt_size_never_reaches_openslide(path, scene, tags, description, monkeypatch):
    tiff(description=description, metadata=None, **TILED)(path, scene)
    with_tags(path, **tags)
    monkeypatch.setattr(openslide.OpenSlide, "__init__", lambda *_: pytest.fail("It was opened."))
    assert status_of(path).status == "unreadable"


@pytest.mark.parametrize(
    "tags", [{"ImageLength": 0}, {"SamplesPerPixel": 38}, {"PhotometricInterpretation": 5}], ids=str
)
def test_an_untiled_tiff_with_impossible_tags_is_unreadable(path, scene, tags):
    LOSSLESS["untiled"](path, scene)
    with_tags(path, **tags)
    assert status_of(path).status == "unreadable"


def png_that_claims(path, side):
    pillow("png")(path, label())
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">2I", side, side)
    content[29:33] = zlib.crc32(content[12:29]).to_bytes(4)
    path.write_bytes(content)


def strip_that_claims(path, side):
    tiff(compression="zlib", metadata=None)(path, label())
    with_tags(path, ImageWidth=side, ImageLength=side, RowsPerStrip=side)


def empty_tiles(path, width, height):
    nothing = iter([b""] * (-(-width // 8192) * -(-height // 8192)))
    layout = {"shape": (height, width, 3), "dtype": "u1", "tile": (8192, 8192)}
    tifffile.imwrite(path, nothing, compression="zlib", **layout)


@pytest.mark.parametrize(
    ("write", "mpp", "limit"),
    [
        (lambda path: png_that_claims(path, 60_000), 0.25, "268,435,456"),
        (lambda path: strip_that_claims(path, 60_000), 0.25, "268,435,456"),
        (lambda path: empty_tiles(path, 1_000_001, 100), 0.1, "1,000,000"),
        (lambda path: empty_tiles(path, 300_000, 300_000), 0.25, "40,000,000,000"),
        (lambda path: empty_tiles(path, 100_000, 100), 20, "2,000 mm"),
    ],
)
def test_an_image_past_a_limit_is_excluded_by_name_of_it(path, write, mpp, limit):
    write(path)
    status = status_of(path, mpp)
    assert status.status == "excluded"
    assert limit in status.reason


@pytest.mark.parametrize("share_kept", [0.0001, 0.001, 0.6])
@pytest.mark.parametrize(
    "writer", ["png", "png of 16 bits", "jpeg", "untiled", "untiled lzw", "ome"]
)
def test_a_truncated_picture_is_unreadable(path, scene, writer, share_kept):
    (LOSSLESS | LOSSY)[writer](path, scene)
    path.write_bytes(path.read_bytes()[: int(share_kept * path.stat().st_size)])
    assert status_of(path).status == "unreadable"


@pytest.mark.parametrize("writer", ["ome", "ome jpeg", "uneven strips"])
def test_one_corrupt_piece_spoils_only_itself(path, scene, writer):
    (LOSSLESS | LOSSY)[writer](path, scene)
    with tifffile.TiffFile(path, mode="r+") as file:
        file.filehandle.seek(file.pages[0].dataoffsets[0])
        file.filehandle.write(b"\x55" * file.pages[0].databytecounts[0])
    with open_slide(path, mpp=1) as slide:
        with pytest.raises(UnreadableRegionError):
            slide.read((0, 0, 9, 9), (9, 9))
        assert difference(slide.read((0, 128, 512, 128), (512, 128)), scene[128:]) < 6
