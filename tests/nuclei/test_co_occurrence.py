import numpy as np
import pytest

from histoprog.nuclei.morphology import co_occurrence, haralick
from nuclei.drawing import features_of, lattice, mask_of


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
