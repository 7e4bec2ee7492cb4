import errno
import io
import tracemalloc

import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

from histoprog.simulate.canvas import write_pyramid
from histoprog.simulate.tissue import render
from histoprog.slides.formats import NoScaleError, UnreadableRegionError, UnreadableSlideError
from histoprog.slides.reader import open_slide

TILE = 128
APERIO = "Aperio Image Library\n|MPP = 1"
RED, BLUE = (200, 40, 40), (40, 40, 200)

either_way = pytest.mark.parametrize("direct", [True, False], ids=["direct", "openslide"])


@pytest.fixture(scope="module")
def scene():
    return render("glands", (512, 512))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "slide.svs"


def read(path, box, size=None, direct=True):
    with open_slide(path, mpp=1, direct=direct) as slide:
        return slide.read(box, size or box[2:])


def difference(one, other):
    return np.abs(np.asarray(one, float) - np.asarray(other)).mean()


def write_levels(path, *levels, description=APERIO, **options):
    with tifffile.TiffWriter(path) as tiff:
        for level in levels:
            tiff.write(level, tile=(TILE, TILE), description=description, metadata=None, **options)


def write_as_aperio_does(path, pixels):
    """RGB streams with no marker of their colour space, and their tables stored once."""
    tiles = []
    for y, x in np.ndindex(4, 4):
        tile = pixels[y * TILE : (y + 1) * TILE, x * TILE : (x + 1) * TILE]
        buffer = io.BytesIO()
        Image.frombytes("YCbCr", (TILE, TILE), tile.tobytes()).save(
            buffer, "jpeg", quality=90, subsampling=0
        )
        stream = buffer.getvalue()
        quantisers, frame, codes, scan = (
            stream.index(bytes([0xFF, marker])) for marker in (0xDB, 0xC0, 0xC4, 0xDA)
        )
        tables = b"\xff\xd8" + stream[quantisers:frame] + stream[codes:scan] + b"\xff\xd9"
        tiles.append(b"\xff\xd8" + stream[frame:codes] + stream[scan:])
    layout = {"shape": pixels.shape, "dtype": "uint8", "photometric": "rgb", "subsampling": (1, 1)}
    coding = {"compression": "jpeg", "compressionargs": {"outcolorspace": "rgb"}}
    write_levels(path, iter(tiles), jpegtables=tables, **layout, **coding)


WRITERS = {
    "ycbcr": lambda path, pixels: write_pyramid(path, pixels, 1, tile_px=TILE),
    "rgb": lambda path, pixels: write_pyramid(path, pixels, 1, tile_px=TILE, colour="rgb"),
    "shared tables": write_as_aperio_does,
    "jpeg 2000": lambda path, pixels: write_levels(
        path, pixels, compression=33005, compressionargs={"codecformat": "j2k"}
    ),
    "generic": lambda path, pixels: write_levels(path, pixels, compression="jpeg", description=""),
}


def replace_stored_tile(path, index, change):
    with tifffile.TiffFile(path, mode="r+") as tiff:
        page, file = tiff.pages[0], tiff.filehandle
        lengths = list(page.databytecounts)
        file.seek(page.dataoffsets[index])
        stream = change(file.read(lengths[index]))
        file.seek(page.dataoffsets[index])
        file.write(stream)
        lengths[index] = len(stream)
        page.tags["TileByteCounts"].overwrite(lengths)


@pytest.mark.parametrize("writer", WRITERS)
def test_stored_tiles_give_the_pixels_of_openslide_without_it(path, scene, writer, monkeypatch):
    WRITERS[writer](path, scene)
    with openslide.OpenSlide(path) as slide:
        reference = np.asarray(slide.read_region((37, 101), 0, (400, 300)))[..., :3]
    monkeypatch.delattr(openslide.OpenSlide, "read_region")
    pixels = read(path, (37, 101, 400, 300))
    assert difference(pixels, reference) < 0.1
    assert difference(pixels, scene[101:401, 37:437]) < 8


def test_other_compressions_are_read_too(path, scene):
    write_levels(path, scene, compression="zlib", description="")
    assert np.array_equal(read(path, (5, 9, 300, 200)), scene[9:209, 5:305])


@pytest.mark.parametrize("rows_kept", [1.5, 100])
def test_reading_row_by_row_decodes_each_stored_tile_once(path, scene, monkeypatch, rows_kept):
    write_pyramid(path, scene, 1, tile_px=32)
    monkeypatch.setattr("histoprog.slides.stored_tiles._CACHE_BYTES", rows_kept * 32 * 512 * 3)
    decode, calls = imagecodecs.jpeg8_decode, []
    monkeypatch.setattr(
        imagecodecs, "jpeg8_decode", lambda *a, **k: calls.append(1) or decode(*a, **k)
    )
    with open_slide(path) as slide:
        for row, column in np.ndindex(10, 10):
            slide.read((50 * column, 50 * row, 50, 50), (40, 40))
    assert len(calls) == 16 * 16


@either_way
def test_changing_a_result_does_not_change_the_next(path, scene, direct):
    write_pyramid(path, scene, 1)
    with open_slide(path, direct=direct) as slide:
        slide.read((0, 0, 64, 64), (64, 64))[:] = 0
        assert difference(slide.read((0, 0, 64, 64), (64, 64)), scene[:64, :64]) < 8


@pytest.mark.parametrize("mpp", [0.25, 0.5])
@pytest.mark.parametrize("downsamples", [(1, 2, 4), (1, 4, 16)])
def test_one_scene_gives_one_tile_however_it_is_stored(path, scene, mpp, downsamples):
    picture = Image.fromarray(scene)
    scanned = picture.resize((round(512 / mpp),) * 2, Image.Resampling.LANCZOS)
    write_pyramid(path, np.asarray(scanned), mpp, downsamples, quality=95, colour="rgb")
    with open_slide(path) as slide:
        box = tuple(round(um / slide.mpp) for um in (64, 32, 403.2, 403.2))
        tile = slide.read(box, (224, 224))
    expected = picture.resize((224, 224), Image.Resampling.BILINEAR, (64, 32, 467.2, 435.2))
    assert difference(tile, expected) < 5


@either_way
@pytest.mark.parametrize(("side", "colour"), [(50, RED), (380, RED), (400, BLUE), (800, BLUE)])
def test_the_coarsest_level_with_enough_detail_is_read(path, direct, side, colour):
    fine, coarse = np.full((1001, 1001, 3), RED, "u1"), np.full((250, 250, 3), BLUE, "u1")
    write_levels(path, fine, coarse, compression="jpeg")
    assert difference(read(path, (0, 0, side, side), (100, 100), direct), colour) < 2


@either_way
def test_an_origin_between_a_levels_pixels_does_not_blur(path, direct):
    noise = np.random.default_rng(0).integers(256, size=(128, 128, 1), dtype="u1").repeat(3, 2)
    write_levels(path, noise.repeat(4, 0).repeat(4, 1), noise, compression="jpeg")
    assert read(path, (42, 42, 256, 256), (64, 64), direct).std() > 0.97 * noise.std()


def test_a_box_can_be_enlarged(path, scene):
    write_pyramid(path, scene, 1, quality=95, colour="rgb")
    expected = Image.fromarray(scene[:80, :100]).resize((300, 240))
    assert difference(read(path, (0, 0, 100, 80), (300, 240)), expected) < 3


@either_way
def test_beyond_the_edges_is_glass(path, direct):
    write_pyramid(path, np.full((150, 200, 3), RED, "u1"), 1, colour="rgb")
    expected = np.full((300, 300, 3), 255)
    expected[20:170, 10:210] = RED
    assert difference(read(path, (-10, -20, 300, 300), direct=direct), expected) < 1
    assert read(path, (900, -900, 50, 50), direct=direct).min() == 255


@either_way
@pytest.mark.parametrize("writer", ["ycbcr", "generic"])
def test_a_tile_that_was_never_scanned_is_glass(path, scene, direct, writer):
    WRITERS[writer](path, scene)
    replace_stored_tile(path, 5, lambda stream: b"")
    assert read(path, (TILE, TILE, TILE, TILE), direct=direct).min() == 255
    assert read(path, (0, 0, 512, 512), (128, 128), direct)[34:62, 34:62].min() == 255


def test_transparent_pixels_are_glass(path):
    write_levels(path, np.zeros((TILE, TILE, 4), "u1"), extrasamples=["assocalpha"], description="")
    assert read(path, (0, 0, 50, 50)).min() == 255


@either_way
def test_a_slide_without_small_levels_shrinks_in_bounded_memory(path, direct):
    tiles = (
        np.full((TILE, TILE, 3), 9 + 3 * x + 40 * (y < 8), "u1") for y, x in np.ndindex(48, 64)
    )
    write_levels(path, tiles, shape=(48 * TILE, 64 * TILE, 3), dtype="u1", compression="jpeg")
    tracemalloc.start()
    thumbnail = read(path, (0, 0, 64 * TILE, 48 * TILE), (64, 48), direct)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    y, x = np.mgrid[:48, :64]
    assert difference(thumbnail[..., 0], 9 + 3 * x + 40 * (y < 8)) < 0.5
    assert peak < 64 * 48 * TILE**2 * 3 * 0.7


DAMAGE = {
    "zeroed": lambda stream: bytes(len(stream)),
    "garbage": lambda stream: stream[:900] + np.random.default_rng(0).bytes(900) + stream[1800:],
    "cut short": lambda stream: stream[: len(stream) // 2],
    "ended early": lambda stream: stream[: len(stream) // 2] + b"\xff\xd9",
}


@either_way
@pytest.mark.parametrize("writer", ["ycbcr", "shared tables"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_one_corrupt_tile_of_16_spoils_only_itself(path, scene, direct, writer, damage):
    WRITERS[writer](path, scene)
    replace_stored_tile(path, 5, DAMAGE[damage])
    with open_slide(path, direct=direct) as slide:
        for y, x in TILE * np.array(list(np.ndindex(4, 4))):
            if x == y == TILE:
                with pytest.raises(UnreadableRegionError):
                    slide.read((x, y, TILE, TILE), (TILE, TILE))
            else:
                tile = slide.read((x, y, TILE, TILE), (TILE, TILE))
                assert difference(tile, scene[y : y + TILE, x : x + TILE]) < 8


@pytest.mark.parametrize(
    ("writer", "lost_bytes"), [("shared tables", 3), ("ycbcr", 300), ("jpeg 2000", 3000)]
)
def test_a_tile_that_lacks_its_last_bytes_is_corrupt(path, scene, writer, lost_bytes):
    WRITERS[writer](path, scene)
    replace_stored_tile(path, 5, lambda stream: stream[: -2 - lost_bytes] + stream[-2:])
    with pytest.raises(UnreadableRegionError):
        read(path, (0, 0, TILE + 1, TILE + 1))


@pytest.mark.parametrize("writer", ["ycbcr", "rgb", "shared tables"])
@pytest.mark.parametrize("zeros", [512, 10**6])
def test_a_tile_partly_overwritten_with_zeros_is_corrupt(path, scene, writer, zeros):
    def wipe(stream):
        return (stream[:2000] + bytes(zeros) + stream[2000 + zeros :])[: len(stream)]

    WRITERS[writer](path, scene)
    replace_stored_tile(path, 5, wipe)
    with pytest.raises(UnreadableRegionError):
        read(path, (TILE, TILE, 1, 1))


def test_blank_glass_that_encodes_to_zeros_is_not_corrupt(path):
    glass = np.full((TILE, TILE, 3), 240, "u1")
    write_levels(path, glass, compression="jpeg", compressionargs={"optimize": True})
    assert bytes(64) in path.read_bytes()[-120:]
    assert (read(path, (0, 0, TILE, TILE)) == 240).all()


@pytest.mark.parametrize("writer", ["ycbcr", "rgb"])
def test_a_tile_that_really_is_grey_is_not_corrupt(path, writer):
    WRITERS[writer](path, np.full((200, 200, 3), 128, "u1"))
    assert (read(path, (0, 0, 200, 200)) == 128).all()


@either_way
@pytest.mark.parametrize("share_kept", [0, 0.001, 0.5, 0.99])
def test_a_truncated_file_is_unreadable(path, scene, direct, share_kept):
    write_pyramid(path, scene, 1, tile_px=TILE)
    path.write_bytes(path.read_bytes()[: int(share_kept * path.stat().st_size)])
    with pytest.raises(UnreadableSlideError, match="cut short") as refusal:
        read(path, (0, 0, 1, 1), direct=direct)
    assert path.name not in str(refusal.value)


def test_a_file_that_is_no_slide_is_unreadable(path):
    path.write_text("slide_id,patient_id\n")
    with pytest.raises(UnreadableSlideError):
        read(path, (0, 0, 1, 1))


def test_a_malformed_tag_on_one_level_leaves_the_others_readable(path, scene):
    write_pyramid(path, scene, 1, tile_px=TILE)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages[0].tags["Software"].overwrite(b"\xff\xfe")
        tiff.pages[1].tags["TileByteCounts"].overwrite("many", dtype="s")
    assert difference(read(path, (0, 0, 512, 512)), scene) < 8


def test_a_level_larger_than_the_slide_is_damage(path, scene):
    write_levels(path, scene[:256], scene[:, :128], compression="jpeg")
    with pytest.raises(UnreadableSlideError, match="levels"):
        read(path, (0, 0, 1, 1))


def test_any_file_name_is_read(tmp_path, scene):
    path = tmp_path / "-é *?[a] $(x) '@0:9.ndpi"
    write_pyramid(path, scene, 1)
    assert difference(read(path, (0, 0, 512, 512)), scene) < 8


def test_a_missing_file_is_not_a_bad_slide(path):
    with pytest.raises(FileNotFoundError):
        read(path, (0, 0, 1, 1))


def failing_with(error):
    def fail(*args, **kwargs):
        raise error

    return fail


def test_running_out_of_memory_is_not_a_bad_region(path, scene, monkeypatch):
    write_pyramid(path, scene, 1)
    monkeypatch.setattr(imagecodecs, "jpeg8_decode", failing_with(MemoryError()))
    with pytest.raises(MemoryError):
        read(path, (0, 0, 9, 9))


@pytest.mark.parametrize(
    ("message", "kind"),
    [("Couldn't read: Input/output error", OSError), ("Insufficient memory (case 4)", MemoryError)],
)
def test_a_system_fault_that_openslide_names_is_not_a_bad_region(
    path, scene, monkeypatch, message, kind
):
    write_pyramid(path, scene, 1)
    fail = failing_with(openslide.OpenSlideError(message))
    monkeypatch.setattr(openslide.OpenSlide, "read_region", fail)
    with pytest.raises(kind):
        read(path, (0, 0, 9, 9), direct=False)


def test_a_disk_fault_that_openslide_hides_is_not_a_bad_region(path, scene, monkeypatch):
    write_pyramid(path, scene, 1)
    with open_slide(path, direct=False) as slide, monkeypatch.context() as patch:
        vague = openslide.OpenSlideError("Cannot read raw tile")
        patch.setattr(openslide.OpenSlide, "read_region", failing_with(vague))
        patch.setattr(type(path), "open", failing_with(OSError(errno.EIO, "bad disk")))
        with pytest.raises(OSError, match="bad disk"):
            slide.read((0, 0, 9, 9), (9, 9))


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
    "dpi", [(72, 72), (96, 96), (300, 300), (1200, 1200), (10**7, 10**7), (50_800, 300), None]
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
