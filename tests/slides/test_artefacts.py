from dataclasses import dataclass

import cv2
import numpy as np
import pytest

from histoprog.formats.masks import PixelClass
from histoprog.simulate.canvas import GLASS, Staining
from histoprog.simulate.flaws import INKS, bubbled, inked
from histoprog.simulate.tissue import PATTERNS, cut, render
from histoprog.slides.blur import find_blur
from histoprog.slides.qc import classify_pixels
from histoprog.slides.reader import Frame

MPP = 8
SECTION = np.s_[50:350, 50:350]
STROKE = np.s_[175:225, 20:380]
STROKE_ON_TISSUE = np.s_[175:225, 80:320]
STROKE_ON_GLASS = np.s_[20:380, 400:450]
SPOT = np.s_[150:250, 150:250]


def glass():
    return np.full((400, 500, 3), GLASS, np.uint8)


def section(pattern="solid tumour"):
    """A square of tissue, 2.4 mm wide, on glass."""
    picture = glass()
    picture[SECTION] = render(pattern, (300, 300), MPP)
    return picture


def cover(picture, where, colour):
    """Lay a filter over part of the picture, which turns bare glass to the colour."""
    picture[where] = picture[where] * (np.array(colour) / GLASS)
    return picture


def restain(picture, where, colour):
    """Give part of the picture another mean colour, and keep its texture."""
    texture = picture[where][..., 1:2] / picture[where][..., 1].mean()
    picture[where] = np.clip(texture**0.5 * colour, 0, 255)
    return picture


def share(labels, ground):
    return np.mean(labels == ground)


def assert_only_the_section_is_tissue(picture):
    expected = np.zeros(picture.shape[:2])
    expected[SECTION] = PixelClass.TISSUE
    assert np.mean(classify_pixels(picture, MPP) == expected) > 0.995


@pytest.mark.parametrize("pattern", PATTERNS)
def test_clean_section_is_tissue_and_the_rest_is_glass(pattern):
    assert_only_the_section_is_tissue(section(pattern))


def test_stain_at_a_fifth_of_its_strength_is_tissue():
    faint = GLASS * (section("stroma") / GLASS) ** 0.2
    assert_only_the_section_is_tissue(faint.round().astype(np.uint8))


def test_dim_yellowish_glass_is_glass():
    assert_only_the_section_is_tissue(cover(section(), np.s_[:], (222, 219, 208)))


@pytest.mark.parametrize("lamp", [(194, 189, 179), (206, 200, 190), (150, 150, 155)])
def test_dim_scan_has_the_labels_of_a_bright_one(lamp):
    picture = cover(section(), STROKE, INKS["green"])
    noise = np.random.default_rng(0).integers(0, 3, picture.shape, np.uint8)
    dim = cover(picture.copy(), np.s_[:], lamp) + noise
    assert np.mean(classify_pixels(dim, MPP) == classify_pixels(picture, MPP)) > 0.99


def test_grey_ink_is_not_taken_for_the_lamp_where_the_glass_is_pure_white():
    picture = np.full((400, 500, 3), 255, np.uint8)
    picture[SECTION] = section("stroma")[SECTION]
    picture[STROKE_ON_GLASS] = 140
    labels = classify_pixels(picture, MPP)
    assert share(labels[SECTION], PixelClass.TISSUE) > 0.99
    assert share(labels[STROKE_ON_GLASS], PixelClass.PEN_ON_GLASS) == 1


@pytest.mark.parametrize("colour", [(200, 205, 222), (215, 200, 185)], ids=["bluish", "tan"])
@pytest.mark.parametrize("lamp", [GLASS, 255], ids=["usual", "pure white"])
def test_pale_even_tissue_that_outweighs_its_glass_is_not_taken_for_a_dim_lamp(lamp, colour):
    picture = np.full((340, 340, 3), lamp, np.uint8)
    picture[20:320, 20:320] = colour + np.random.default_rng(0).normal(0, 4, (300, 300, 1))
    assert share(classify_pixels(picture, MPP)[20:320, 20:320], PixelClass.TISSUE) > 0.99


def test_the_grey_filling_of_an_unscanned_area_is_not_taken_for_the_lamp():
    scan = np.full((900, 500, 3), 190, np.uint8)
    scan[:400] = glass()
    scan[SECTION] = (205, 208, 225)
    tissue = classify_pixels(scan, MPP) == PixelClass.TISSUE
    assert tissue[SECTION].mean() > 0.99
    assert tissue.sum() < 1.01 * 300**2


@pytest.mark.parametrize(("filling", "height"), [(253, 900), (240, 460)])
def test_a_bright_filling_is_not_taken_for_the_lamp_of_a_dim_scan(filling, height):
    scan = np.full((height, 500, 3), filling, np.uint8)
    scan[:400] = cover(section("stroma"), np.s_[:], (194, 189, 179))
    assert_only_the_section_is_tissue(scan)


def fat(cell_um):
    """A square of empty cells, 2.4 mm wide, with membranes of 2 µm."""
    rng, count = np.random.default_rng(0), 2400 // cell_um + 1
    places = np.mgrid[:count, :count].reshape(2, -1).T + rng.uniform(0.2, 0.8, (count**2, 2))
    rows, columns = (places * cell_um / 2).astype(int).clip(max=1199).T
    centres = np.ones((1200, 1200), np.uint8)
    centres[rows, columns] = 0
    cells = cv2.distanceTransformWithLabels(centres, cv2.DIST_L2, 5)[1]
    membrane = (cells != np.roll(cells, 1, 0)) | (cells != np.roll(cells, 1, 1))
    drawn = np.where(membrane[..., None], (225, 180, 205), GLASS).astype(np.uint8)
    return cv2.resize(drawn, (300, 300), interpolation=cv2.INTER_AREA)


@pytest.mark.parametrize("cell_um", [60, 110])
def test_fat_is_tissue_and_the_glass_around_it_is_not(cell_um):
    picture = glass()
    picture[SECTION] = fat(cell_um)
    labels = classify_pixels(picture, MPP)
    assert share(labels[60:340, 60:340], PixelClass.TISSUE) > 0.97
    assert share(labels[:, 355:], PixelClass.GLASS) == 1


@pytest.mark.parametrize(
    "space",
    [np.s_[190:204, 190:204], np.s_[170:230, 170:230], np.s_[50:350, 190:204]],
    ids=["lumen as small as a fat cell", "wide lumen", "gap between pieces"],
)
def test_lumen_or_gap_is_not_fat(space):
    picture = section()
    picture[space] = GLASS
    assert share(classify_pixels(picture, MPP)[space], PixelClass.GLASS) > 0.85


def test_picture_with_no_glass_is_all_tissue():
    picture = np.hstack([render(name, (100, 100), MPP) for name in ("stroma", "solid tumour")])
    assert share(classify_pixels(picture, MPP), PixelClass.TISSUE) == 1


def test_noisy_glass_with_dust_and_a_shadow_has_no_tissue():
    picture = cover(glass(), np.s_[:100], (215, 214, 216))
    picture[200:204, 200:204] = (150, 60, 140)
    picture += np.random.default_rng(0).integers(0, 4, picture.shape, np.uint8)
    assert share(classify_pixels(picture, MPP), PixelClass.GLASS) == 1


@pytest.mark.parametrize("pattern", ["solid tumour", "stroma"])
@pytest.mark.parametrize("ink", INKS)
def test_pen_over_tissue_is_lost_and_its_surroundings_are_kept(ink, pattern):
    labels = classify_pixels(cover(section(pattern), STROKE, INKS[ink]), MPP)
    assert share(labels[STROKE_ON_TISSUE], PixelClass.PEN) > 0.99
    assert share(labels[50:160, 50:350], PixelClass.TISSUE) > 0.99


@pytest.mark.parametrize("ink", INKS)
def test_pen_on_glass_is_neither_tissue_nor_lost_tissue(ink):
    picture = cv2.GaussianBlur(cover(glass(), STROKE_ON_GLASS, INKS[ink]), (0, 0), 4)
    picture[SECTION] = section()[SECTION]
    labels = classify_pixels(picture, MPP)
    assert share(labels[STROKE_ON_GLASS], PixelClass.PEN_ON_GLASS) == 1
    assert set(np.unique(labels[:, 360:])) == {PixelClass.GLASS, PixelClass.PEN_ON_GLASS}


@pytest.mark.parametrize("ink", INKS)
def test_pale_pen_that_lies_only_on_tissue_is_lost(ink):
    depth = np.zeros((400, 500))
    depth[STROKE_ON_TISSUE] = 0.5
    labels = classify_pixels(inked(section("stroma"), MPP, depth, ink), MPP)
    assert share(labels[STROKE_ON_TISSUE], PixelClass.PEN) > 0.95
    assert share(labels[50:160, 50:350], PixelClass.TISSUE) > 0.99


def test_tissue_in_a_bubble_is_lost_but_not_a_round_section_with_a_dark_margin():
    disc = np.hypot(*np.mgrid[-200:200, -200:300]) < 70
    picture = bubbled(section("stroma"), MPP, disc)
    labels = classify_pixels(picture, MPP)
    assert share(labels[disc], PixelClass.EDGE) > 0.99
    assert share(labels[50:120, 50:350], PixelClass.TISSUE) > 0.99
    picture[~disc] = GLASS
    assert share(classify_pixels(picture, MPP)[160:240, 160:240], PixelClass.TISSUE) > 0.99


def test_pale_counterstain_that_outweighs_its_glass_is_tissue_and_a_shadow_is_not():
    picture = cover(glass()[:, :400], np.s_[370:], (232, 231, 233))
    depth = np.random.default_rng(0).gamma(4, 1 / 4, (300, 300, 1))
    picture[SECTION] = GLASS * np.exp(-depth * (0.045, 0.05, 0.04))
    assert_only_the_section_is_tissue(picture)


def test_small_fragment_beside_a_pen_mark_is_kept():
    picture = cover(glass(), STROKE_ON_GLASS, INKS["green"])
    picture[100:130, 380:394] = render("solid tumour", (14, 30), MPP)
    assert share(classify_pixels(picture, MPP)[100:130, 380:394], PixelClass.TISSUE) > 0.99


def test_coverslip_edge_is_lost_tissue_only_where_it_crosses_the_section():
    labels = classify_pixels(cover(section(), np.s_[:, 200:212], (60, 60, 60)), MPP)
    assert share(labels[60:340, 200:212], PixelClass.EDGE) == 1
    assert share(labels[:40, 200:212], PixelClass.EDGE_ON_GLASS) == 1


@pytest.mark.parametrize("layers", [2, 3])
@pytest.mark.parametrize("pattern", ["solid tumour", "spindle cells"])
def test_band_of_several_layers_is_a_fold(pattern, layers):
    picture, band = section(pattern), np.s_[190:205, 80:320]
    picture[band] = GLASS * (picture[band] / GLASS) ** layers
    labels = classify_pixels(picture, MPP)
    assert share(labels[band], PixelClass.FOLD) > 0.8
    assert share(labels[50:180, 50:350], PixelClass.TISSUE) > 0.99


@pytest.mark.parametrize(
    ("where", "colour"),
    [
        pytest.param(SPOT, (235, 165, 85), id="saffron collagen"),
        pytest.param(np.s_[175:225, 50:350], (230, 140, 70), id="band of saffron collagen"),
        pytest.param(SPOT, (200, 55, 70), id="blood"),
        pytest.param(np.s_[50:150, 50:150], (200, 55, 70), id="blood at the margin"),
        pytest.param(SPOT, (75, 45, 125), id="dense lymphocytes"),
        pytest.param(np.s_[190:205, 80:320], (75, 45, 125), id="band of lymphocytes"),
    ],
)
def test_tissue_that_resembles_an_artefact_is_kept(where, colour):
    labels = classify_pixels(restain(section("stroma"), where, colour), MPP)
    assert share(labels[where], PixelClass.TISSUE) > 0.99


@pytest.mark.parametrize("pattern", ["solid tumour", "stroma"])
@pytest.mark.parametrize("dab", [(0.5, 1.1, 1.5), (0.9, 1.2, 1.45), (1.8, 2.4, 2.9)])
def test_brown_dab_over_haematoxylin_is_kept(dab, pattern):
    picture, staining = glass(), Staining(np.array([(0.74, 0.8, 0.33), dab]))
    picture[SECTION] = staining.colour(cut(pattern, (300, 300), MPP, np.random.default_rng(0)))
    assert_only_the_section_is_tissue(picture)


@pytest.mark.parametrize(
    "where",
    [SECTION, np.s_[100:150, 50:450], np.s_[175:215, 50:350]],
    ids=["clot", "needle", "long vessel"],
)
def test_even_sheet_of_blood_is_kept(where):
    picture = section("stroma") if where[0].start == 175 else glass()
    # Packed red cells vary by a few per cent from one pixel to the next.
    packing = np.random.default_rng(0).normal(1, 0.04, (*picture[where].shape[:2], 1))
    picture[where] = GLASS * (np.array((200, 85, 100)) / GLASS) ** packing
    assert share(classify_pixels(picture, MPP)[where], PixelClass.TISSUE) > 0.99


@pytest.mark.parametrize("ink", [INKS["red"], (230, 90, 110)])
@pytest.mark.parametrize("blue", [0.8, 0.9])
def test_red_pen_that_touches_eosin_of_its_own_hue_costs_only_what_it_covers(blue, ink):
    red_eosin = Staining(np.array([[0.74, 0.92, 0.40], [0.11, 1.1, blue]]))
    picture, line = glass(), np.s_[10:390, 340:400]
    picture[SECTION] = red_eosin.colour(cut("stroma", (300, 300), MPP, np.random.default_rng(0)))
    labels = classify_pixels(cover(picture, line, ink), MPP)
    assert np.isin(labels[line], (PixelClass.PEN, PixelClass.PEN_ON_GLASS)).mean() > 0.97
    assert share(labels[50:350, 50:332], PixelClass.TISSUE) > 0.99


def test_wide_red_stroke_is_followed_from_the_glass_across_purple_tissue():
    picture = restain(section("stroma"), SECTION, (205, 150, 205))
    labels = classify_pixels(cover(picture, np.s_[120:230], (215, 45, 70)), MPP)
    assert share(labels[120:230], PixelClass.TISSUE) < 0.01
    assert share(labels[50:110, 50:350], PixelClass.TISSUE) > 0.99


@pytest.mark.parametrize("size", [(300, 300), (400, 50)], ids=["section", "needle biopsy"])
def test_tissue_stained_with_eosin_as_red_as_ink_is_kept(size):
    red_eosin = Staining(np.array([[0.74, 0.92, 0.40], [0.11, 1.1, 0.85]]))
    picture, where = glass(), np.s_[50 : 50 + size[1], 50 : 50 + size[0]]
    picture[where] = red_eosin.colour(cut("stroma", size, MPP, np.random.default_rng(0)))
    assert share(classify_pixels(picture, MPP)[where], PixelClass.TISSUE) > 0.99


def test_finer_picture_gets_the_same_labels_at_its_own_size():
    picture = cover(section(), STROKE, INKS["green"])
    finer = picture.repeat(2, axis=0).repeat(2, axis=1)
    expected = classify_pixels(picture, MPP).repeat(2, axis=0).repeat(2, axis=1)
    assert np.array_equal(classify_pixels(finer, MPP / 2), expected)


def test_picture_of_one_pixel_is_classified():
    assert classify_pixels(glass()[:1, :1], 0.25).tolist() == [[PixelClass.GLASS]]


@dataclass
class VastSlide:
    """Solid tissue, 20 mm square, whose top left 1.92 mm are out of focus."""

    mpp = 0.25
    width = height = 80_000
    reads: int = 0

    def __post_init__(self):
        self.sharp = render("solid tumour", (96, 96), 2)
        self.blurred = cv2.GaussianBlur(self.sharp, (0, 0), 3)

    def read(self, box, size):
        self.reads += 1
        return self.blurred if max(box[:2]) < 7680 else self.sharp


def test_vast_slide_is_only_sampled_and_yet_its_blur_is_outlined_in_full():
    slide, tissue = VastSlide(), np.ones((2500, 2500), bool)
    blurred, _ = find_blur(Frame(slide, tissue.shape), tissue, min_sharpness=0.28)
    assert blurred[:240, :240].all()
    assert blurred.sum() == 240**2
    patches_in_all = (20_000 / 192) ** 2
    assert slide.reads < 0.15 * patches_in_all
