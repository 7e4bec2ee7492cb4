import numpy as np
import pytest
from scipy.sparse.csgraph import minimum_spanning_tree

from histoprog.nuclei.features import measure_layout
from histoprog.nuclei.population import Neighbourhood, summarise
from nuclei.drawing import features_of, lattice, mask_of


def family(name, centres):
    features = features_of(mask_of([(x, y, 2, 2, 0) for x, y, *_ in centres])).items()
    return {key.partition(".")[2]: value for key, value in features if key.startswith(name)}


def assert_has(found, expected):
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-3, abs=1e-3)


def test_a_square_lattice_has_square_cells():
    assert_has(
        family("global_graph", lattice(16)),
        {
            "voronoi_area.mean": 256,
            "voronoi_area.disorder": 0,
            "voronoi_perimeter.mean": 64,
            "voronoi_chord.mean": 16 * (4 + 2 * np.sqrt(2)) / 6,
            "delaunay_area.mean": 128,
            "delaunay_side.min_max": 1 / np.sqrt(2),
            "tree_edge.mean": 16,
            "area.value": 36 * 256,
            "count.value": 64,
            "density.value": 1 / 256,
            "within_15um.mean": 0,
            "within_20um.mean": 2 * 112 / 64,
        },
    )


def test_a_hexagonal_lattice_has_hexagonal_cells():
    row, column = np.indices((9, 8)).reshape(2, -1)
    centres = 8 + 8j + 14 * (column + row % 2 / 2 + 1j * row * np.sqrt(3) / 2)
    layout = measure_layout(Neighbourhood(centres, 121, 113))
    assert np.median(layout["voronoi_area"]) == pytest.approx(14**2 * np.sqrt(3) / 2, rel=1e-4)
    assert np.median(layout["voronoi_perimeter"]) == pytest.approx(14 * 2 * np.sqrt(3), rel=1e-4)
    assert layout["delaunay_area"] == pytest.approx(14**2 * np.sqrt(3) / 4, rel=1e-4)
    assert np.median(layout["nearest_5"]) == pytest.approx(14)
    assert layout["tree_edge"] == pytest.approx([14] * 71)


def test_the_spanning_tree_is_that_of_the_complete_graph():
    centres = np.random.default_rng(0).uniform(1, 127, (80, 2)) @ [1, 1j]
    expected = minimum_spanning_tree(abs(centres[:, None] - centres)).sum()
    assert measure_layout(Neighbourhood(centres, 128, 128))["tree_edge"].sum() == pytest.approx(
        expected
    )


def test_a_chain_a_triangle_and_a_loner_give_the_counts_made_by_hand():
    chain = [(20, 20), (30, 20), (40, 20), (50, 20)]
    triangle = [(20, 80), (26, 80), (20, 88)]
    assert_has(
        family("cluster_graph", [*chain, *triangle, (100, 100)]),
        {
            "edges.value": 6,
            "components.value": 3,
            "largest_share.value": 4 / 8,
            "isolated_nodes.value": 1,
            "end_nodes.value": 2,
            "diameter.value": 3,
            "transitivity.value": 3 / 5,
            "degree.mean": 12 / 8,
            "clustering.mean": 3 / 8,
            "eccentricity.mean": (3 + 2 + 2 + 3 + 3) / 7,
            "path_length.mean": (2 + 4 / 3 + 4 / 3 + 2 + 3) / 7,
            "edge_length.mean": (30 + 6 + 8 + 10) / 6,
        },
    )


def test_statistics_agree_with_a_calculation_by_hand():
    names = ("mean", "sd", "median", "range", "min_max", "disorder", "skewness", "kurtosis")
    found = summarise(np.array([[9.0, 4, 4, 4, 5, 5, 7, 2]]), names)
    assert found[0] == pytest.approx([5, 2, 4.5, 7, 2 / 9, 2 / 7, 42 / 64, 356 / 128])
