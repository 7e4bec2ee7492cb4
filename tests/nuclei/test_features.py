from collections import Counter
from functools import partial

import cv2
import numpy as np
import pytest
from scipy.sparse.csgraph import minimum_spanning_tree

from histoprog.formats.regions import NucleiSettings
from histoprog.nuclei import measurement
from histoprog.nuclei.features import FEATURES, measure_layout
from histoprog.nuclei.population import Neighbourhood, summarise
from nuclei.drawing import GLASS, features_of, lattice, mask_of, picture_of

describe_tile = partial(
    measurement.describe_tile, settings=NucleiSettings(nuclear_features="paper")
)


def named(rgb, mpp=0.5):
    return dict(zip(FEATURES, describe_tile(rgb, mpp), strict=True))


def scattered():
    rng = np.random.default_rng(0)
    shifts = rng.uniform([-2, -2, 0.5, -1, 0], [2, 2, 1.5, 0, 180], (64, 5))
    return lattice(16) + shifts


def test_names_are_distinct_and_start_with_their_family():
    assert Counter(name.split(".")[0] for name in set(FEATURES)) == {
        "shape": 112,
        "orientation": 39,
        "texture": 28,
        "global_graph": 51,
        "cluster_graph": 26,
    }


@pytest.mark.parametrize(
    "ovals",
    [lattice(12), lattice(32), [(x, 64, 3, 3, 0) for x in range(10, 120, 10)], scattered()],
    ids=["all linked", "none linked", "in a line", "scattered"],
)
def test_every_feature_is_a_finite_float32(ovals):
    vector = describe_tile(picture_of(ovals), 0.5)
    assert (vector.dtype, vector.shape) == (np.float32, (len(FEATURES),))
    assert np.isfinite(vector).all()


def test_ragged_blots_give_finite_features():
    for seed in range(8):
        noise = np.random.default_rng(seed).normal(size=(200, 256))
        blots = cv2.GaussianBlur(noise, (0, 0), 1.5 + seed / 3)
        rgb = GLASS * np.exp(-(blots / blots.std()).clip(0, 2)[..., None] * [0.74, 0.92, 0.4])
        assert np.isfinite(describe_tile(rgb.astype(np.uint8), 0.5)).all()


def test_ten_nuclei_are_described_and_nine_are_not():
    assert describe_tile(picture_of(lattice(32)[:10]), 0.5) is not None
    assert describe_tile(picture_of(lattice(32)[:9]), 0.5) is None
    assert describe_tile(picture_of([], ground=GLASS), 0.5) is None


def test_nuclei_cut_by_the_border_are_left_out():
    cut = [(1, 64, 5, 5, 0), (127, 64, 5, 5, 0), (64, 1, 5, 5, 0), (64, 127, 5, 5, 0)]
    assert named(picture_of(lattice(32) + cut))["global_graph.count.value"] == 16


@pytest.mark.parametrize("mpp", [0.25, 0.4, 1])
def test_the_same_scene_has_the_same_features_at_another_scale(mpp):
    usual, other = named(picture_of(scattered())), named(picture_of(scattered(), mpp), mpp)
    for name in (
        *("shape.area.mean", "shape.eccentricity.mean", "texture.haematoxylin.mean"),
        *("global_graph.voronoi_area.mean", "global_graph.density.value"),
        "cluster_graph.edge_length.mean",
    ):
        assert other[name] == pytest.approx(usual[name], rel=0.1)


def test_area_is_that_of_the_drawn_nuclei():
    ovals = scattered()
    drawn = np.mean(np.pi * ovals[:, 2] * ovals[:, 3])
    assert named(picture_of(ovals))["shape.area.mean"] == pytest.approx(drawn, rel=0.1)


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
