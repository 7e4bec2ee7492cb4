from dataclasses import replace

import numpy as np
import pytest

from histoprog.cohort.table import TableError
from histoprog.spatial.landmarks import Landmarks, read_landmarks
from histoprog.spatial.matching import fit_pairs
from histoprog.spatial.registration import register, register_cores
from section_pairs import HE_MPP, IF_MPP, Piece, array, cores_of, misses, pair, turn

MIDDLE = np.full(2, 600.0)
FEATURELESS = Piece(1, MIDDLE, 400, MIDDLE, turn(40, mirror=True), contrast=0, holes=0)
SPREAD = np.array([[-250, -200], [240, -220], [260, 210], [-230, 240], [0, 30], [20, -300]])


def marked(pieces, offsets, noise=3):
    he = np.vstack([piece.middle + offsets for piece in pieces])
    section = np.vstack([piece.to_section(piece.middle + offsets) for piece in pieces])
    section += np.random.default_rng(0).normal(0, noise, section.shape)
    return Landmarks(he / HE_MPP, section / IF_MPP)


@pytest.fixture(scope="module")
def images():
    return pair([FEATURELESS], 1200)


def test_a_spreadsheets_table_is_read_by_its_columns_names(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "name;IF X;IF Y;X;Y\na;5,5;6;1;2\nb;50;6;10;2\nnot marked;;;;\nc;5;60;1;20\nc;5;60;1;20\n"
    )
    landmarks = read_landmarks(path)
    assert landmarks.he.tolist() == [[1, 2], [1, 20], [10, 2]]
    assert landmarks.section.tolist() == [[5.5, 6], [5, 60], [50, 6]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y,if_x\n1,2,3", 'no column "if_y"'),
        ("x,y,if_x,if_y\n1,2,3,4\n5,6,7,9", "2 different landmarks"),
        ("x,y,if_x,if_y\n0,0,1,1\n5,5,9,1\n9,9,1,9", "one line"),
        ("x,y,if_x,if_y\n0,0,1,1\n5,,9,1", 'row 3: "y"'),
    ],
)
def test_a_table_that_cannot_give_a_fit_says_why(text, message, tmp_path):
    (path := tmp_path / "a.csv").write_text(text)
    with pytest.raises(TableError, match=message):
        read_landmarks(path)


@pytest.mark.parametrize(
    "below",
    [
        "Total,12,24,60,72",
        ",12,24,60.4,72",
        ",Total,24,60,72",
        "Mean,4,8,20,24\nSD,5.2,10.4,26,31.2\nMin,1,2,5,6\nMax,10,20,50,60",
    ],
)
def test_a_row_that_sums_up_the_landmarks_is_not_one(below, tmp_path):
    rows = "a,1,2,5,6\nb,1,20,5,60\ntotal necrosis,10,2,50,6"
    (path := tmp_path / "a.csv").write_text(f"name,x,y,if_x,if_y\n{rows}\n{below}\n")
    assert read_landmarks(path).he.tolist() == [[1, 2], [1, 20], [10, 2]]


def test_left_out_misses_equal_those_of_refitting_by_least_squares():
    rng = np.random.default_rng(0)
    design = np.column_stack([rng.uniform(0, 900, (9, 2)), np.ones(9)])
    targets = design @ [[1.2, 0.1], [0, 0.8], [30, 7]] + rng.normal(0, 2, (9, 2))
    refits = [
        np.linalg.lstsq(np.delete(design, n, 0), np.delete(targets, n, 0))[0] for n in range(9)
    ]
    expected = [np.hypot(*(design[n] @ refits[n] - targets[n])) for n in range(9)]
    np.testing.assert_allclose(fit_pairs(design[:, :2], targets).misses, expected, rtol=1e-4)


def test_landmarks_register_what_the_images_cannot_even_without_the_section(images):
    assert not register(*images).accepted
    for section in (images[1], None):
        fit = register(images[0], section, marked([FEATURELESS], SPREAD))
        assert (fit.accepted, fit.method) == (True, "landmarks")
        assert misses(fit, FEATURELESS).max() < 10
        assert 2 < fit.error_um < 12


def test_landmarks_that_are_misplaced_huddled_or_of_another_level_are_refused(images):
    good = marked([FEATURELESS], SPREAD)
    slipped = good.section.copy()
    slipped[4] += 130
    for landmarks, message in (
        (replace(good, section=slipped), "x=200, y=210"),
        (marked([FEATURELESS], SPREAD / 12, noise=6), "spread more"),
        (marked([FEATURELESS], SPREAD / 100, noise=0), "spread more"),
        (replace(good, section=good.section / 2), "times the size"),
        (replace(good, section=good.section * 2), "outside the image"),
    ):
        fit = register(*images, landmarks)
        assert not fit.accepted
        assert message in fit.reason


def test_without_a_section_a_cores_landmarks_speak_for_that_core_alone():
    pieces, side = array(1, 2, 30)
    slide, _ = pair(pieces, side)
    fits = register_cores(slide, None, cores_of(pieces), marked(pieces[:1], SPREAD))
    assert [fit.accepted for fit in fits] == [True, False, False, False]
    assert misses(fits[0], pieces[0]).max() < 10


def test_a_landmark_on_each_core_guides_the_search_but_revives_no_lost_core():
    pieces, side = array(1, 2, 30)
    landmarks = marked(pieces, np.zeros((1, 2)))
    fits = register_cores(*pair(pieces, side, pieces[1:]), cores_of(pieces), landmarks)
    assert [fit.accepted for fit in fits] == [False, True, True, True]
    assert misses(fits[1], pieces[1]).max() < 32
