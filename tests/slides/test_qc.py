import cv2
import numpy as np
import pytest
import tifffile

from histoprog.formats.masks import Mask, PixelClass, QcSettings
from histoprog.formats.rows import ChangedFileError
from histoprog.simulate.canvas import GLASS, write_pyramid
from histoprog.simulate.cohort import simulate_cohort
from histoprog.simulate.tissue import render
from histoprog.slides.qc import inspect_slide
from histoprog.slides.reader import reopen
from histoprog.slides.tiles import lay_grid

TILE_UM = 403.2
GREEN_INK = (45, 165, 135)


def glass(width, height):
    return np.full((height, width, 3), GLASS, np.uint8)


def tumour(width, height, mpp=1):
    return render("solid tumour", (width, height), mpp).copy()


def cover(pixels, where, colour):
    pixels[where] = pixels[where] * (np.array(colour) / GLASS)


def inspect(path, mpp=None, **settings):
    return inspect_slide(path, mpp, QcSettings(**settings))


def tiles(path, tile_um=TILE_UM, mpp=None):
    return lay_grid(inspect(path, mpp).mask, tile_um, 0.6)


def places(grid):
    """The column and row of each kept tile."""
    return (grid.coords // grid.side).tolist()


def corrupt(path, level, stored_tiles):
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages[level]
        spans = np.column_stack([page.dataoffsets, page.databytecounts])[stored_tiles]
    with path.open("r+b") as file:
        for offset, length in spans:
            file.seek(offset)
            file.write(b"\x55" * length)


@pytest.fixture
def scan(tmp_path):
    def write(pixels, mpp=1, downsamples=(1, 4), **options):
        write_pyramid(tmp_path / "slide.svs", pixels, mpp, downsamples, **options)
        return tmp_path / "slide.svs"

    return write


@pytest.mark.parametrize(
    ("mpp", "downsamples"),
    [(0.25, (1, 4, 16)), (0.25, (1, 2, 4)), (0.5, (1, 4, 16)), (0.5, (1, 2, 4)), (2, (1,))],
)
def test_one_scene_gives_the_same_tiles_however_it_is_stored(scan, mpp, downsamples):
    scene = tumour(1664, 1664, mpp=0.5)
    scene[:800, 800:] = GLASS
    pixels = cv2.resize(scene, None, fx=0.5 / mpp, fy=0.5 / mpp, interpolation=cv2.INTER_AREA)
    grid = tiles(scan(pixels, mpp, downsamples))
    assert places(grid) == [[0, 0], [0, 1], [1, 1]]
    assert grid.side * mpp == pytest.approx(TILE_UM, abs=mpp / 2)


@pytest.mark.parametrize("tags", [{}, {"resolution": (72, 72), "resolutionunit": "inch"}])
def test_slide_with_no_true_scale_is_excluded_until_one_is_given(tmp_path, tags):
    path = tmp_path / "slide.tif"
    tifffile.imwrite(path, tumour(512, 512), tile=(256, 256), **tags)
    status = inspect(path).status
    assert status.status == "excluded"
    assert "mpp" in status.reason
    assert places(tiles(path, mpp=1)) == [[0, 0]]


@pytest.mark.parametrize("tile_um", [56, 128, 224, TILE_UM])
def test_every_tile_lies_on_a_blob_in_the_corner(scan, tile_um):
    pixels = glass(1500, 700)
    pixels[:450, 1000:] = tumour(500, 450, mpp=2)
    grid = tiles(scan(pixels, mpp=2), tile_um)
    x, y = (grid.coords + grid.side / 2).T
    assert len(x) >= (1000 // tile_um - 1) * (900 // tile_um)
    assert np.all((x > 1000) & (y < 450))


def test_unscanned_area_is_glass(tmp_path):
    path = tmp_path / "slide.tif"
    stored = iter([tumour(416, 416), None, None, None])
    tifffile.imwrite(
        path, stored, shape=(832, 832, 3), dtype=np.uint8, tile=(416, 416), compression="zlib"
    )
    status = inspect(path, mpp=1).status
    assert status.lost_shares == {}
    assert status.tissue_mm2 == pytest.approx(0.416**2, rel=0.05)


@pytest.mark.parametrize(
    ("tile_px", "stored_tile"),
    [
        pytest.param(64, 4 * 14 + 4, id="small, inside a tile"),
        pytest.param(224, 5, id="filling a tile"),
    ],
)
def test_one_corrupt_tile_of_sixteen_is_counted_and_the_rest_kept(scan, tile_px, stored_tile):
    path = scan(tumour(896, 896, mpp=1.8), mpp=1.8, tile_px=tile_px)
    corrupt(path, 0, [stored_tile])
    grid = tiles(path)
    assert (len(grid.coords), grid.dropped) == (15, {"unreadable": 1})
    assert [1, 1] not in places(grid)


def test_corrupt_coarse_level_costs_nothing_if_the_finer_one_is_whole(scan):
    path = scan(tumour(960, 960))
    corrupt(path, 1, [0])
    assert len(tiles(path).coords) == 4


def test_slide_that_is_mostly_corrupt_is_unreadable(scan):
    path = scan(tumour(960, 960), downsamples=(1,))
    corrupt(path, 0, np.s_[4:])
    status = inspect(path).status
    assert status.status == "unreadable"
    assert status.lost_shares["unreadable"] == pytest.approx(0.75, abs=0.05)


def test_good_slide_is_ok_and_its_tissue_is_measured(scan):
    status = inspect(scan(tumour(1000, 500))).status
    assert (status.status, status.reason, status.mpp, status.lost_shares) == ("ok", "", 1, {})
    assert status.tissue_mm2 == pytest.approx(0.5)


def test_blank_slide_is_excluded(scan):
    status = inspect(scan(glass(600, 600))).status
    assert (status.status, status.reason) == ("excluded", "No tissue was found.")


def test_truncated_slide_is_unreadable(scan):
    path = scan(tumour(960, 960))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 4])
    assert inspect(path).status.status == "unreadable"


def test_speck_of_tissue_is_excluded_with_the_remedy(scan):
    pixels = glass(600, 600)
    pixels[200:360, 200:360] = tumour(160, 160)
    status = inspect(scan(pixels)).status
    assert status.status == "excluded"
    assert "--min_tissue_mm2" in status.reason


def test_needle_biopsy_and_fragment_on_a_wide_slide_are_kept(scan):
    pixels = glass(3030, 2020)
    pixels[202:404] = tumour(3030, 202, mpp=2)
    pixels[1212:1414, 606:808] = tumour(202, 202, mpp=2)
    expected = [[column, 1] for column in range(15)] + [[3, 6]]
    assert places(tiles(scan(pixels, mpp=2))) == expected


@pytest.mark.parametrize("pattern", ["stroma", "solid tumour"])
def test_faint_stain_is_neither_glass_nor_blur(scan, pattern):
    faint = GLASS * (render(pattern, (810, 810)) / GLASS) ** 0.2
    assert len(tiles(scan(faint.round().astype(np.uint8))).coords) == 4


def test_dim_scan_gives_the_tiles_of_a_bright_one(scan):
    pixels = glass(4 * 202, 4 * 202)
    pixels[202:606, 202:606] = tumour(404, 404, mpp=2)
    cover(pixels, np.s_[:], (194, 189, 179))
    assert places(tiles(scan(pixels, mpp=2))) == [[1, 1], [2, 1], [1, 2], [2, 2]]


@pytest.mark.parametrize("blur_um", [4, 10])
@pytest.mark.parametrize("mpp", [0.25, 0.5, 0.7, 1, 1.5, 2])
def test_of_sharp_stroma_sharp_tumour_and_blurred_tumour_only_the_last_is_dropped(
    scan, mpp, blur_um
):
    sharp = tumour(808, 808, mpp=0.5)
    blurred = cv2.GaussianBlur(sharp, (0, 0), blur_um / 0.5)
    scene = np.hstack([render("stroma", (808, 808), 0.5), sharp, blurred])
    side = round(TILE_UM / mpp)
    grid = tiles(scan(cv2.resize(scene, (3 * side, side), interpolation=cv2.INTER_AREA), mpp))
    assert (places(grid), grid.dropped) == ([[0, 0], [1, 0]], {"blur": 1})


def test_tiles_under_pen_a_fold_and_a_coverslip_edge_are_counted_by_reason(scan):
    pixels = tumour(6 * 202, 3 * 202, mpp=2)
    cover(pixels, np.s_[:, 20:180], GREEN_INK)
    fold = np.s_[:404, 480:530]
    pixels[fold] = GLASS * (pixels[fold] / GLASS) ** 2.5
    cover(pixels, np.s_[:, 890:930], (60, 60, 60))
    grid = tiles(scan(pixels, mpp=2))
    assert (len(grid.coords), grid.dropped) == (10, {"pen": 3, "fold": 2, "edge": 3})


def test_slide_that_loses_most_of_its_tissue_is_excluded_unless_that_is_allowed(scan):
    pixels = tumour(800, 400, mpp=2)
    cover(pixels, np.s_[:, :548], GREEN_INK)
    path = scan(pixels, mpp=2)
    status = inspect(path).status
    assert status.status == "excluded"
    assert status.lost_shares == {"pen": pytest.approx(0.7, abs=0.02)}
    assert "pen 70%" in status.reason
    assert inspect(path, max_artefact_share=0.8).status.status == "ok"


def test_much_ink_on_the_glass_costs_a_small_biopsy_nothing(scan):
    pixels = glass(1200, 600)
    pixels[200:400, :200] = tumour(200, 200, mpp=2)
    cover(pixels, np.s_[:, 500:], GREEN_INK)
    status = inspect(scan(pixels, mpp=2)).status
    assert (status.status, status.lost_shares) == ("ok", {})


def test_slide_that_changes_after_qc_or_while_it_is_read_stops_the_run(scan):
    path = scan(tumour(400, 400))
    seen = inspect(path).mask.header
    with pytest.raises(ChangedFileError, match="has changed"), reopen(path, seen):
        path.write_bytes(path.read_bytes()[:999])
    scan(glass(400, 400))
    with pytest.raises(ChangedFileError, match="has changed"), reopen(path, seen):
        pass


def test_deep_blur_is_lost_to_its_edge_even_where_no_detail_is_left(scan):
    pixels = tumour(600, 200, mpp=2)
    pixels[:, 250:] = cv2.GaussianBlur(pixels, (0, 0), 3)[:, 250:]
    pixels[:, 400:] = cv2.GaussianBlur(pixels, (0, 0), 20)[:, 400:]
    blurred = inspect(scan(pixels, mpp=2)).mask.labels == PixelClass.BLUR
    assert blurred[:48, 68:144].mean() > 0.97
    assert blurred[:, :60].mean() < 0.01


def test_mask_is_read_back_as_it_was_written(scan, tmp_path):
    inspect(scan(tumour(400, 240))).mask.write(tmp_path / "mask.h5")
    mask = Mask.read(tmp_path / "mask.h5")
    assert mask.mpp == 8
    assert np.array_equal(mask.labels, np.full((30, 50), PixelClass.TISSUE))


def test_simulated_slides_lose_next_to_nothing(tmp_path):
    simulate_cohort(tmp_path, patients=3)
    statuses = [inspect(path).status for path in (tmp_path / "slides").iterdir()]
    assert len(statuses) >= 3
    assert all(each.status == "ok" and sum(each.lost_shares.values()) < 0.01 for each in statuses)
