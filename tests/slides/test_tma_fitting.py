import re
from collections import Counter

import numpy as np
import pytest

from histoprog.slides.dearraying import with_map
from histoprog.slides.tma_lattice import arrange
from tma_arrays import TURNS, dearray, outcome, plant, plant_at_random


def row(number):
    return [(number, column) for column in range(6)]


def test_no_core_of_a_random_array_goes_to_the_wrong_patient():
    outcomes = Counter(outcome(plant_at_random(seed), seed % 2 == 0) for seed in range(120))
    assert outcomes["wrong"] == 0
    assert outcomes["right"] >= 50
    assert outcomes["stopped: needlessly"] <= 3


@pytest.mark.parametrize("orientation", TURNS)
def test_a_turned_section_is_accepted_only_when_its_orientation_is_stated(orientation):
    planted = plant(orientation=orientation, degrees=8)
    assert outcome(planted, stated=True) == "right"
    if orientation != "0":
        (problem,) = dearray(planted, None).problems
        assert f"would fit in the orientation {orientation}." in problem


def test_a_symmetric_map_needs_its_orientation():
    planted = plant(blanks=[])
    (problem,) = dearray(planted, None).problems
    assert "also in the orientation 180 or mirrored or mirrored-180" in problem
    assert "tma_orientation" in problem
    assert outcome(planted, stated=True) == "right"


@pytest.mark.parametrize("lost", [0, 2, 4])
def test_blanks_show_which_row_was_lost(lost):
    planted = plant(blanks=[(0, 1), (1, 3), (3, 4)], lost=row(lost))
    assert outcome(planted, stated=True) == "right"
    absent = {core.name for core in dearray(planted, "0").cores if not core.present}
    assert f"{'ABCDE'[lost]}-1" in absent


@pytest.mark.parametrize("lost", [0, 2, 4])
def test_without_blanks_a_lost_row_stops_the_run(lost):
    (problem,) = dearray(plant(blanks=[], lost=row(lost)), "0").problems
    assert re.search(r"marked [A-D]-1 in the overlay could also be the map's [B-E]-1", problem)
    assert "tma_cores" in problem


@pytest.mark.parametrize("spacers", [False, True])
@pytest.mark.parametrize("width", [0.3, 1, 2.5])
def test_a_sector_gap_may_be_drawn_or_not(spacers, width):
    planted = plant(gaps=((2, width), (4, width)), spacers=spacers, degrees=-12)
    assert outcome(planted, stated=False) == "right"


def test_a_drawn_gap_shows_which_edge_was_lost():
    planted = plant((7, 6), blanks=[], lost=row(0), gaps=((3, 0.5), (0, 0)), spacers=True)
    assert outcome(planted, stated=True) == "right"


def test_a_marker_outside_the_block_does_not_stand_in_for_a_lost_row():
    assert dearray(plant(blanks=[], lost=row(4), extra=[(-1, 2)]), "0").problems


def test_a_marker_beyond_a_lost_row_goes_to_nobody():
    planted = plant(lost=row(4), extra=[(5, 2)])
    assert outcome(planted, stated=True) == "right"
    assert "apart from the block: E-3" in dearray(planted, "0").notes[0]


def test_a_single_row_fits():
    assert outcome(plant((1, 6), blanks=[]), stated=True) == "right"


def test_rows_that_could_cross_a_gap_in_two_ways_stop_the_run():
    lost = [(0, 4), (0, 5), (4, 4), (4, 5)]
    planted = plant(blanks=[], lost=lost, gaps=((0, 0), (4, 2)))
    planted.centres[planted.centres[:, 0] > 170, 1] += 15
    assert "how the sectors line up" in dearray(planted, "0").problems[0]


def test_tissue_on_a_blank_is_named():
    result = dearray(plant(extra=[(1, 3)]), None)
    assert result.against == {"B-4"}
    assert "tissue at B-4" in result.problems[0]


def test_a_map_that_is_a_row_short_is_refused():
    result = with_map(arrange(plant().discs()), np.ones(2), plant((4, 6)).core_map(), "0")
    assert result.against == {f"E-{column}" for column in range(1, 7)}


def test_an_array_that_lost_half_its_cores_is_refused():
    lost = [at for at in np.ndindex(8, 8) if np.random.default_rng(at).random() < 0.5]
    assert "too few" in dearray(plant((8, 8), lost=lost), "0").problems[0]


def test_a_core_between_two_places_goes_to_nobody():
    planted = plant(lost=[(3, 2), (3, 3)], extra=[(3, 2.45)])
    result = dearray(planted, None)
    assert not result.problems
    assert "" not in [planted.owner_at(core.x, core.y) for core in result.cores if core.present]
    assert "apart from the block: D-3" in result.notes[0]
