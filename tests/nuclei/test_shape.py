import numpy as np
import pytest

from histoprog.nuclei.morphology import measure_shapes
from histoprog.nuclei.population import Population
from nuclei.drawing import features_of, lattice, mask_of


def shape_of(mask, mpp=0.5):
    measured = measure_shapes(Population(mask, np.ones(mask.shape), mpp))
    return {name: value for name, (value,) in measured.items()}


@pytest.mark.parametrize("mpp", [0.25, 0.5])
def test_a_circle_has_a_circles_measures(mpp):
    shape = shape_of(mask_of([(60.1, 60.3, 8, 8, 0)], mpp), mpp)
    assert shape["area"] == pytest.approx(np.pi * 64, rel=0.02)
    assert shape["perimeter_ratio"] == pytest.approx(4 * np.pi, rel=0.02)
    assert shape["moment_1"] == pytest.approx(1 / (2 * np.pi), rel=0.01)
    for name in ("solidity", "area_ratio", "radius_min_ratio", "fractal_dimension"):
        assert shape[name] == pytest.approx(1, abs=0.05)
    for name in ("radius_sd", "moment_2", "moment_3", "fourier_1", "fourier_2"):
        assert shape[name] == pytest.approx(0, abs=0.015)


@pytest.mark.parametrize("angle", [0, 30, 45, 100])
def test_an_ellipse_has_an_ellipses_measures_at_any_angle(angle):
    shape = shape_of(mask_of([(60.1, 60.3, 10, 5, angle)]))
    assert shape["area"] == pytest.approx(np.pi * 50, rel=0.03)
    assert shape["eccentricity"] == pytest.approx(np.sqrt(3) / 2, abs=0.015)
    assert shape["radius_min_ratio"] == pytest.approx(0.5, abs=0.04)
    assert shape["moment_1"] == pytest.approx((100 + 25) / (4 * np.pi * 50), rel=0.03)
    assert shape["moment_2"] == pytest.approx((100 - 25) / (4 * np.pi * 50), rel=0.06)


def test_an_l_of_three_squares_has_solidity_six_sevenths():
    mask = np.zeros((100, 100), np.int32)
    mask[10:90, 10:50] = mask[50:90, 10:90] = 1
    assert shape_of(mask)["solidity"] == pytest.approx(6 / 7, abs=0.02)


def test_three_lobes_show_in_the_harmonics_beside_the_third():
    y, x = np.mgrid[-40:41, -40:41]
    mask = np.hypot(x, y) < 24 * (1 + 0.1 * np.cos(3 * np.arctan2(y, x)))
    shape = shape_of(mask.astype(np.int32))
    # By arc length s, r = 1 + a cos 3t is about (1 + a cos 3s − i a/3 sin 3s) exp(is). That has
    # 2a/3 at harmonic −2 and a/3 at harmonic 4: the third and sixth descriptors.
    expected = [0, 0, 0.2 / 3, 0, 0, 0.1 / 3, 0, 0, 0, 0]
    assert [shape[f"fourier_{k}"] for k in range(1, 11)] == pytest.approx(expected, abs=0.01)


def test_two_sizes_give_their_mean_spread_and_ratio():
    features = features_of(mask_of(lattice(32, (5, 5))[:8] + lattice(32, (10, 10))[8:]))
    found = [features[f"shape.area.{name}"] for name in ("mean", "sd", "min_max")]
    assert found == pytest.approx([62.5 * np.pi, 37.5 * np.pi, 0.25], rel=0.03)
