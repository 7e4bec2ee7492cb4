from collections import Counter

import cv2
import numpy as np
import pytest

from histoprog.nuclei.features import FEATURES, describe_tile
from nuclei.drawing import GLASS, lattice, picture_of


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
