import cv2
import numpy as np
import pytest

from histoprog.slides.dearraying import as_found, find_lattices
from histoprog.slides.tma_map import ArrayError
from tma_arrays import GLASS, MPP, RADIUS, draw, plant, view_of

CORE_UM = 2 * RADIUS * MPP


def found_in(pixels, core_um=None, scale=1):
    return as_found(find_lattices(view_of(pixels), core_um)[0], np.full(2, scale))


def owners(planted, cores):
    return {(c.row, c.column): planted.owner_at(c.x, c.y) for c in cores if c.present}


def own_places(planted):
    return {(int(owner[1:3]) + 1, int(owner[3:]) + 1): owner for owner in planted.owners}


@pytest.mark.parametrize(
    ("layout", "drawing"),
    [
        ({"degrees": 20}, {}),
        ({"degrees": -20, "pitch": (26, 40)}, {}),
        ({"bend": 0.6, "shape": (5, 10)}, {}),
        ({"lost": [(2, column) for column in range(6)]}, {}),
        ({"gaps": ((2, 0.5), (3, 0.4))}, {}),
        ({"pitch": (20, 20), "jitter": 0}, {}),
        ({}, {"strength": 0.12}),
        ({}, {"torn": 0.4}),
        ({"pitch": (36, 36)}, {"specks": 60}),
    ],
    ids=["turned", "oblong", "bent", "lost row", "gaps", "touching", "pale", "torn", "debris"],
)
def test_every_core_is_found_in_its_row_and_column(layout, drawing):
    planted = plant(**layout)
    cores = found_in(draw(planted, **drawing))
    assert owners(planted, cores) == own_places(planted)
    assert len(cores) == np.size(planted.cells)
    assert np.median([core.radius for core in cores]) == pytest.approx(RADIUS, rel=0.17)


@pytest.mark.parametrize("frame", [0, 255])
def test_uneven_light_and_an_unscanned_frame_are_no_tissue(frame):
    planted = plant()
    pixels = draw(planted)
    lit = (pixels * np.linspace(0.86, 0.98, pixels.shape[1])[:, None]).astype(np.uint8)
    framed = np.pad(lit, ((0, 100), (0, 100), (0, 0)), constant_values=frame)
    assert owners(planted, found_in(framed)) == own_places(planted)


def test_even_grey_cores_are_found_by_their_edges():
    planted, pixels = plant(), np.full((400, 440, 3), 245, np.uint8)
    for centre in (2 * planted.centres).astype(int).tolist():
        cv2.circle(pixels, centre, 20, (225, 225, 228), cv2.FILLED)
    assert owners(planted, found_in(pixels, scale=0.5)) == own_places(planted)


def test_a_lost_core_is_listed_where_it_would_lie():
    whole, short = plant(degrees=10, jitter=0), plant(degrees=10, jitter=0, lost=[(3, 2)])
    (core,) = (c for c in found_in(draw(short)) if (c.row, c.column) == (4, 3))
    assert not core.present
    assert (core.x, core.y) == pytest.approx(whole.centres[whole.owners.index("P0302")], abs=1.5)


def test_an_orientation_core_gets_a_row_of_its_own():
    planted = plant(extra=[(-1.5, 0)])
    found = owners(planted, found_in(draw(planted)))
    assert (found[1, 1], found[2, 1], found[6, 6]) == ("", "P0000", "P0405")


def test_a_pen_line_a_coverslip_and_a_shadow_are_no_cores():
    planted = plant()
    pixels = cv2.copyMakeBorder(draw(planted), 0, 60, 0, 60, cv2.BORDER_CONSTANT, value=GLASS)
    cv2.line(pixels, (20, 190), (200, 205), (20, 120, 60), 16)
    cv2.line(pixels, (245, 0), (245, 240), (90, 90, 90), 4)
    shadow = cv2.circle(np.zeros(pixels.shape, np.float32), (210, 60), 9, (60, 60, 60), -1)
    pixels = (pixels - cv2.GaussianBlur(shadow, (0, 0), 4)).astype(np.uint8)
    assert owners(planted, found_in(pixels)) == own_places(planted)


@pytest.mark.parametrize(
    ("core_um", "message"),
    [(3 * CORE_UM, r"look 6\d\d µm across, not 1800"), (0.6, "For 0.6 mm, give 600")],
)
def test_a_wrong_diameter_is_refused(core_um, message):
    with pytest.raises(ArrayError, match=message):
        found_in(draw(plant()), core_um)


@pytest.mark.parametrize(("core_um", "message"), [(None, "no round"), (CORE_UM, "fewer than two")])
def test_bare_glass_is_refused(core_um, message):
    with pytest.raises(ArrayError, match=message):
        found_in(draw(plant(), strength=0), core_um)
