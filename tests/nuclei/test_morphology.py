import numpy as np
import pytest

from histoprog.nuclei.morphology import co_occurrence, haralick, measure_shapes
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


def test_haralicks_own_example_gives_the_values_calculated_by_hand():
    image = np.array([[0, 0, 1, 1], [0, 0, 1, 1], [0, 2, 2, 2], [2, 2, 3, 3]])
    matrices = co_occurrence(np.zeros(12, int), image[:, :-1].ravel(), image[:, 1:].ravel(), 4)
    assert matrices[0] * 24 == pytest.approx(
        np.array([[4, 2, 1, 0], [2, 4, 0, 0], [1, 0, 6, 1], [0, 0, 1, 2]])
    )

    def bits(*counts):
        return -sum(count / 24 * np.log2(count / 24) for count in counts)

    joint, margin = bits(4, 2, 1, 2, 4, 1, 6, 1, 1, 2), bits(7, 6, 8, 3)
    assert {name: values[0] for name, values in haralick(matrices).items()} == pytest.approx(
        {
            "energy": 84 / 576,
            "contrast": 14 / 24,
            "correlation": 431 / 599,
            "variance": 599 / 576,
            "homogeneity": 19.4 / 24,
            "sum_average": 62 / 24,
            "sum_variance": 246 / 24 - (62 / 24) ** 2,
            "sum_entropy": bits(4, 4, 6, 6, 2, 2),
            "entropy": joint,
            "difference_variance": 14 / 24 - (10 / 24) ** 2,
            "difference_entropy": bits(16, 6, 2),
            "information_1": (joint - 2 * margin) / margin,
            "information_2": np.sqrt(1 - np.exp(-2 * np.log(2) * (2 * margin - joint))),
        },
        rel=1e-5,
    )


def test_even_chromatin_has_no_texture_and_its_own_density():
    mask = mask_of(lattice(32))
    features = features_of(mask, stain=np.where(mask > 0, 0.75, 0.1))
    assert features["texture.haematoxylin.mean"] == pytest.approx(0.75)
    assert features["texture.energy.mean"] == 1
    assert features["texture.contrast.mean"] == features["texture.entropy.mean"] == 0


@pytest.mark.parametrize("strength", [0.4, 0.8])
def test_a_checkerboard_has_one_bit_and_opposite_neighbours_in_any_stain(strength):
    y, x = np.indices((256, 256))
    features = features_of(mask_of(lattice(32)), strength * (1 + 0.25 * (-1.0) ** (x + y)))
    # 75% and 125% of the mean lie five levels of 10% apart.
    assert features["texture.contrast.mean"] == pytest.approx(25)
    assert features["texture.correlation.mean"] == pytest.approx(-1)
    assert features["texture.entropy.mean"] == pytest.approx(1)


def turned(angles):
    ovals = lattice(128 / 10, radii=(5.5, 2.5))
    return features_of(mask_of([(*o[:4], a) for o, a in zip(ovals, angles, strict=True)]))


@pytest.mark.parametrize("angle", [0, 35, 90])
def test_aligned_nuclei_have_no_orientation_entropy(angle):
    features = turned([angle] * 100)
    assert features["orientation.entropy.mean"] == features["orientation.contrast.mean"] == 0


def test_nuclei_either_side_of_level_are_near_in_angle():
    # Neighbours at 10° and 170° are two bins apart, not sixteen.
    angles = np.where(np.indices((10, 10)).sum(axis=0) % 2, 10, 170)
    assert turned(angles.ravel())["orientation.contrast.mean"] == pytest.approx(4)


def test_random_nuclei_have_the_contrast_of_independent_bins():
    features = turned(np.random.default_rng(0).uniform(0, 180, 100))
    # Twice the variance of a uniform choice among 18.
    assert features["orientation.contrast.mean"] == pytest.approx((18**2 - 1) / 6, rel=0.25)
    assert features["orientation.entropy.mean"] > 7
