"""Sound files of the kinds that an archive holds are read, or refused for their true cause."""

import json

import cv2
import imagecodecs
import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from annotation_files import FORMATS, box
from histoprog.formats.masks import PixelClass, QcSettings
from histoprog.formats.pictures import write_tiles
from histoprog.simulate.canvas import GLASS
from histoprog.simulate.tissue import render
from histoprog.slides.annotations import read_annotations
from histoprog.slides.finding import list_folder
from histoprog.slides.formats import UnreadableRegionError
from histoprog.slides.qc import inspect_slide
from histoprog.slides.reader import open_slide
from histoprog.slides.tiles import lay_grid
from scanner_files import write_czi, write_ndpi, write_scn
from slide_files import dicom_image, shows_label

TILED = {"tile": (128, 128), "photometric": "rgb"}
APERIO = {"description": "Aperio Image\n|MPP = 1", "metadata": None}
PER_CM = {"resolution": (1e4, 1e4), "resolutionunit": "centimeter"}
OME = {"PhysicalSizeX": 1, "PhysicalSizeY": 1}


@pytest.fixture(scope="module")
def scene():
    return render("glands", (512, 256))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scan"


def whole(path, shrink=1):
    with open_slide(path) as slide:
        assert slide.mpp == pytest.approx(1)
        size = slide.width // shrink, slide.height // shrink
        return slide.read((0, 0, slide.width, slide.height), size)


def difference(one, other):
    assert np.shape(one) == np.shape(other)
    return np.abs(np.asarray(one, float) - np.asarray(other)).mean()


def inspect(path, annotation=None):
    return inspect_slide(path, None, QcSettings(min_tissue_mm2=0.01), annotation)


def tiff(compression, **options):
    def write(path, pixels):
        tifffile.imwrite(path, pixels, compression=compression, **TILED | PER_CM | options)

    return write


def retagged(tag, stored, subsampling=(1, 1), **options):
    def write(path, pixels):
        coding = {"compressionargs": {"level": 95, "outcolorspace": stored}}
        tiff("jpeg", subsampling=subsampling, **coding, **options)(path, pixels)
        with tifffile.TiffFile(path, mode="r+") as file:
            file.pages[0].tags["PhotometricInterpretation"].overwrite(tifffile.PHOTOMETRIC[tag])

    return write


def as_bfconvert_does(path, pixels):
    """A grey JPEG stream for each of red, green and blue, under the tag of YCbCr."""
    planes = {"planarconfig": "separate", "ome": True, "metadata": OME}
    retagged("YCBCR", None, None, **planes)(path, np.moveaxis(pixels, 2, 0))


def czi(codec, change=np.asarray):
    def write(path, pixels):
        halves = [(change(pixels[:, x : x + 256]), (x - 900, 70), 1, 0, 0) for x in (0, 256)]
        write_czi(path, halves, 1, codec)

    return write


def dicom(syntax, encode, **attributes):
    """Several pictures are focal planes. An attribute of None is left out."""

    def write(path, *planes):
        image = dicom_image("1.2.3", "VOLUME", np.vstack(planes), 1)
        frames = np.frombuffer(image.PixelData, "u1").reshape(-1, 64, 64, 3)
        image.PixelData = encapsulate([encode(frame) for frame in frames], has_bot=False)
        image.file_meta.TransferSyntaxUID = syntax
        image.TotalPixelMatrixRows, image.TotalPixelMatrixFocalPlanes = len(planes[0]), len(planes)
        for name, value in attributes.items():
            delattr(image, name) if value is None else setattr(image, name, value)
        image.save_as(path, enforce_file_format=True)

    return write


def jpeg(frame):
    return imagecodecs.jpeg8_encode(frame, level=95)


def jpeg_ls_of_ycbcr(frame):
    return imagecodecs.jpegls_encode(np.asarray(Image.fromarray(frame).convert("YCbCr")))


JPEG_LS = dicom(uid.JPEGLSLossless, imagecodecs.jpegls_encode)
SOUND = {
    "tiff with jpeg 2000": tiff("jpeg2000"),
    "tiff with aperio's jpeg 2000": tiff(33005),
    "tiff with webp": tiff("webp", compressionargs={"lossless": True}),
    "tiff with jpeg xl": tiff("jpegxl"),
    "tiff with jpeg xr": tiff("jpegxr"),
    "tiff with zstandard": tiff("zstd"),
    "svs with webp": tiff("webp", compressionargs={"lossless": True}, resolution=None, **APERIO),
    "ycbcr tagged rgb": retagged("RGB", "ycbcr"),
    "subsampled ycbcr tagged rgb": retagged("RGB", "ycbcr", (2, 2)),
    "svs of ycbcr tagged rgb": retagged("RGB", "ycbcr", (2, 2), **APERIO),
    "ome of ycbcr tagged rgb": retagged("RGB", "ycbcr", (2, 2), ome=True, metadata=OME),
    "rgb tagged ycbcr": retagged("YCBCR", "rgb"),
    "planes tagged ycbcr": as_bfconvert_does,
    "czi": czi(0),
    "czi with jpeg xr": czi(4),
    "czi with zstandard": czi(5),
    "czi of 12 bits in 16": czi(0, lambda pixels: pixels.astype("u2") << 4),
    "dicom with jpeg-ls": JPEG_LS,
    "dicom with jpeg-ls of ycbcr": dicom(
        uid.JPEGLSLossless, jpeg_ls_of_ycbcr, PhotometricInterpretation="YBR_FULL"
    ),
    "dicom with htj2k": dicom(uid.HTJ2KLossless, imagecodecs.htj2k_encode),
    "dicom without an image type": dicom(uid.JPEGBaseline8Bit, jpeg, ImageType=None),
}


@pytest.mark.parametrize("writer", SOUND)
def test_a_sound_file_is_read_in_true_colour_at_its_scale(path, scene, writer):
    SOUND[writer](path, scene)
    lossy = any(word in writer for word in ("ycbcr", "image type"))
    assert difference(whole(path), scene) <= (6 if lossy else 0)


@pytest.mark.parametrize("writer", ["czi with jpeg xr", "dicom with jpeg-ls", "tiff with webp"])
@pytest.mark.parametrize("share_kept", [0.002, 0.6])
def test_the_same_files_cut_short_are_unreadable(path, scene, writer, share_kept):
    SOUND[writer](path, scene)
    path.write_bytes(path.read_bytes()[: int(share_kept * path.stat().st_size)])
    status = inspect(path).status
    assert status.status == "unreadable"
    assert "cut short" in status.reason


@pytest.mark.parametrize(
    ("writer", "start"), [("czi with jpeg xr", b"II\xbc"), ("dicom with jpeg-ls", b"\xff\xd8\xff")]
)
def test_one_corrupt_block_spoils_only_itself(path, scene, writer, start):
    SOUND[writer](path, scene)
    path.write_bytes(path.read_bytes().replace(start, bytes(3), 1))
    with open_slide(path) as slide:
        with pytest.raises(UnreadableRegionError):
            slide.read((0, 0, 9, 9), (9, 9))
        assert difference(slide.read((256, 0, 256, 256), (256, 256)), scene[:, 256:]) == 0


def tiff_of_unknown_codec(path, pixels):
    tiff("zlib")(path, pixels)
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages[0].tags["Compression"].overwrite(tifffile.COMPRESSION.JBIG)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (tiff_of_unknown_codec, "JBIG"),
        (czi(2), "LZW"),
        (dicom(uid.JPEGLSLossless, bytes, DimensionOrganizationType=None), "where its tiles lie"),
        (dicom(uid.MPEG2MPML, bytes), "MPEG2"),
        (czi(4, lambda pixels: pixels[..., 0]), "not brightfield"),
        (dicom(uid.JPEGBaseline8Bit, jpeg, SOPClassUID=uid.CTImageStorage), "no level of a whole"),
    ],
)
def test_a_sound_file_that_cannot_be_used_is_excluded_for_its_cause(path, scene, write, cause):
    write(path, scene)
    status = inspect(path).status
    assert status.status == "excluded"
    assert cause in status.reason


@pytest.mark.parametrize(("name", "tool"), [("a.VSI", "bfconvert"), ("a.isyntax", "isyntax2raw")])
def test_a_format_to_convert_names_the_tool_and_shows_no_thumbnail(tmp_path, scene, name, tool):
    tifffile.imwrite(tmp_path / name, scene, **PER_CM)
    found = inspect(tmp_path / name)
    assert (found.status.status, found.overview) == ("excluded", None)
    assert tool in found.status.reason
    assert list_folder(tmp_path).others == [tmp_path / name]


def test_a_czis_scenes_lie_where_they_were_scanned_and_its_pyramid_is_used(path, scene):
    small = np.full((85, 85, 3), (9, 99, 199), np.uint8)
    corners = {0: (-300, 30), 1: (210, 285)}
    blocks = [(scene[:255, :255], at, 1, number, 0) for number, at in corners.items()]
    write_czi(path, blocks + [(small, at, 3, number, 0) for number, at in corners.items()], 1)
    expected = np.full((510, 765, 3), 255, np.uint8)
    expected[:255, :255] = expected[255:, 510:] = scene[:255, :255]
    assert difference(whole(path), expected) == 0
    assert (whole(path, 3)[90:, 175:] == small[0, 0]).all()


def test_a_sparse_dicom_places_each_frame_and_is_glass_elsewhere(path, scene):
    groups = [Dataset(), Dataset()]
    for group, (x, y) in zip(groups, [(129, 1), (1, 65)], strict=True):
        place = Dataset()
        place.ColumnPositionInTotalImagePixelMatrix, place.RowPositionInTotalImagePixelMatrix = x, y
        group.PlanePositionSlideSequence = [place]
    sparse = {
        "DimensionOrganizationType": "TILED_SPARSE",
        "PerFrameFunctionalGroupsSequence": groups,
    }
    size = {"TotalPixelMatrixColumns": 192, "TotalPixelMatrixRows": 128}
    dicom(uid.JPEGLSLossless, imagecodecs.jpegls_encode, **sparse, **size)(path, scene[:64, :128])
    expected = np.full((128, 192, 3), 255, np.uint8)
    expected[:64, 128:], expected[64:, :64] = scene[:64, :64], scene[:64, 64:128]
    assert difference(whole(path), expected) == 0


@pytest.mark.parametrize("joined_by", [{"ConcatenationUID": "1.2.4"}, {}])
def test_a_dicom_level_in_two_files_needs_both(tmp_path, scene, joined_by):
    for first, half in ((0, scene[:128]), (16, scene[128:])):
        part = {"ConcatenationFrameOffsetNumber": first, "TotalPixelMatrixRows": 256}
        part |= joined_by
        dicom(uid.JPEGLSLossless, imagecodecs.jpegls_encode, **part)(tmp_path / str(first), half)
    assert difference(whole(tmp_path / "0"), scene) == 0
    (tmp_path / "16").unlink()
    assert "missing" in inspect(tmp_path / "0").status.reason


@pytest.mark.parametrize("second_levels", [[1, 4], [1]], ids=["alike", "unlike"])
def test_every_region_of_a_leica_slide_is_read_and_its_overview_is_not(path, scene, second_levels):
    write_scn(path, [(scene, (800, 800), [1, 4]), (scene[:, :256], (3200, 4000), second_levels)])
    found = inspect(path)
    assert found.status.tissue_mm2 == pytest.approx(0.256 * (0.512 + 0.256), rel=0.05)
    assert not shows_label(whole(path, 8))


def ome_stack(axes, order):
    def write(path, *planes):
        stack = np.stack(planes).transpose(order)
        colours = "rgb" if "S" in axes else "minisblack"
        tifffile.imwrite(path, stack, ome=True, photometric=colours, metadata=OME | {"axes": axes})

    return write


def aperio_stack(path, *planes):
    with tifffile.TiffWriter(path) as file:
        for number, plane in enumerate(planes):
            file.write(plane, **TILED, **APERIO)
            if number == 0:
                file.write(plane[::8, ::8], **APERIO)


def dicom_files(path, *planes):
    for number, plane in enumerate(planes):
        JPEG_LS(path.with_name(f"plane{number}") if number else path, plane)


STACKS = {
    "ome": ome_stack("ZYXS", (0, 1, 2, 3)),
    "ome, colours within planes": ome_stack("ZCYX", (0, 3, 1, 2)),
    "ome, planes within colours": ome_stack("CZYX", (3, 0, 1, 2)),
    "svs": aperio_stack,
    "czi": lambda path, *planes: write_czi(
        path, [(plane, (0, 0), 1, 0, z) for z, plane in enumerate(planes)], 1, codec=0
    ),
    "dicom": JPEG_LS,
    "dicom, a file for each": dicom_files,
}


@pytest.mark.parametrize("sharp", range(3))
@pytest.mark.parametrize("writer", STACKS)
def test_the_sharpest_of_three_focal_planes_is_read(path, scene, writer, sharp):
    blurs = [abs(plane - sharp) for plane in range(3)]
    STACKS[writer](path, *(cv2.GaussianBlur(scene, (0, 0), by) if by else scene for by in blurs))
    assert difference(whole(path), scene) == 0


@pytest.mark.parametrize("compression", ["zlib", "jpeg"])
def test_unscanned_black_gives_the_tissue_and_tiles_of_unscanned_white(path, compression):
    def scanned_on(filling):
        pixels = np.full((1536, 1536, 3), filling, np.uint8)
        pixels[301:1100, 259:1003] = GLASS
        pixels[301:813, 491:1003] = render("glands", (512, 512))
        with tifffile.TiffWriter(path) as file:
            for by in (1, 4):
                level = np.asarray(Image.fromarray(pixels).reduce(by))
                file.write(level, compression=compression, **TILED, **APERIO)
        with open_slide(path) as slide:
            return inspect(path), slide.read((488, 298, 224, 224), (224, 224))

    (white, tile), (black, same_tile) = scanned_on(255), scanned_on(0)
    assert (black.status.status, black.status.lost_shares) == ("ok", white.status.lost_shares)
    assert black.status.tissue_mm2 == pytest.approx(white.status.tissue_mm2, rel=0.06)
    assert np.array_equal(
        lay_grid(black.mask, 128, 0.7).coords, lay_grid(white.mask, 128, 0.7).coords
    )
    assert same_tile[:3].min() == 255
    assert difference(same_tile[16:, 16:], tile[16:, 16:]) < 0.5


def test_black_pigment_and_ink_are_not_taken_for_unscanned(path, scene):
    marked = scene.copy()
    marked[:, 100:200], marked[50:55, 300:305] = (12, 10, 14), 0
    tiff("zlib")(path, marked)
    assert difference(whole(path), marked) == 0


def test_the_black_between_fluorescent_cells_is_not_taken_for_unscanned(path):
    walls = np.zeros((256, 256, 3), np.uint8)
    walls[::32] = walls[:, ::32] = 60, 255, 60
    tiff("zlib")(path, cv2.GaussianBlur(walls, (0, 0), 1))
    assert "not brightfield" in inspect(path).status.reason


@pytest.mark.parametrize("down", [1.25, 0.8])
def test_oblong_pixels_are_resampled_and_regions_keep_the_files_own(tmp_path, path, down):
    tissue, rows = render("glands", (500, 500)), round(500 / down)
    stored = np.asarray(Image.fromarray(tissue).resize((500, rows), Image.Resampling.LANCZOS))
    tiff("zlib", resolution=(1e4, 1e4 / down))(path, stored)
    assert difference(whole(path, 2), Image.fromarray(tissue).reduce(2)) < 3

    (tmp_path / "drawn").write_text(FORMATS["qupath"](("a", box(0, 0, 500, 200 / down))))
    found = inspect(path, tmp_path / "drawn")
    assert found.status.tissue_mm2 == pytest.approx(0.5 * 0.2, rel=0.05)
    write_tiles(
        tmp_path / "map", found.mask.header, np.array([[0, 100]]), 100, "a", {"a": (1, 2, 3)}
    )
    [tile] = json.loads((tmp_path / "map").read_text())["features"]
    assert tile["geometry"]["coordinates"][0][:4] == box(0, 100 / down, 100, 200 / down)


def ndpa(*shapes):
    views = "".join(
        f'<ndpviewstate><title>{title}</title><x>7</x><y>7</y><annotation type="{kind}" '
        f'color="#ff0000">{body}</annotation></ndpviewstate>'
        for title, kind, body in shapes
    )
    return f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>{views}</annotations>'


def outline(corners, closed=1):
    points = "".join(f"<point><x>{x}</x><y>{y}</y></point>" for x, y in corners)
    return f"<closed>{closed}</closed><pointlist>{points}</pointlist>"


def test_an_ndpa_counts_nanometres_from_the_centre_of_the_glass(tmp_path, path, scene):
    # The image is 1,024 by 512 µm, so its top left corner is at 4,488 µm and −2,256 µm.
    write_ndpi(path, scene, 2, from_centre=(5_000_000, -2_000_000))
    left_half = box(4_488_000, -2_256_000, 5_000_000, -1_744_000)
    drawn = tmp_path / "scan.ndpa"
    drawn.write_text(
        ndpa(
            ("Tumour", "freehand", outline(left_half)),
            ("", "circle", "<x>5200000</x><y>-2100000</y><radius>40000</radius>"),
            ("line", "freehand", outline(box(5_000_000, -2_256_000, 5_512_000, 0), closed=0)),
            ("pin", "pin", "<x>5200000</x><y>-2100000</y>"),
        )
    )
    with open_slide(path) as slide:
        tumour, circle, both = (
            read_annotations(drawn, [name], centre=slide.centre)
            for name in ("tumour", "unclassified", "#FF0000")
        )
    assert shapely.bounds(tumour) == pytest.approx([0, 0, 256, 256])
    assert shapely.bounds(circle) == pytest.approx([336, 58, 376, 98])
    assert both.area == pytest.approx(256**2 + np.pi * 20**2, rel=1e-4)
    labels = inspect(path, drawn).mask.labels
    assert (labels[32, 32], labels[50, 100]) == (PixelClass.TISSUE, PixelClass.OUTSIDE)

    tiff("zlib")(path, scene)
    assert "NDPI" in inspect(path, drawn).status.reason
