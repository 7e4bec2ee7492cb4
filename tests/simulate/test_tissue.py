import cv2
import numpy as np
import pytest

from histoprog.simulate.canvas import Staining
from histoprog.simulate.tissue import PATTERNS, render


@pytest.mark.parametrize("pattern", PATTERNS)
def test_tissue_is_pink_to_purple_and_darker_than_glass(pattern):
    red, green, blue = render(pattern, (200, 100), mpp=4).mean(axis=(0, 1))
    assert 90 < green < min(red, blue) - 30 < 200


def test_nuclei_have_the_same_size_at_any_scale():
    def nuclear_area(mpp):
        dark = render("spindle cells", (round(400 / mpp),) * 2, mpp)[..., 0] < 130
        stats = cv2.connectedComponentsWithStats(dark.astype(np.uint8))[2]
        areas = stats[1:, cv2.CC_STAT_AREA] * mpp**2
        return np.median(areas[areas > 10])

    ellipse = np.pi * 9 * 2
    assert [nuclear_area(0.5), nuclear_area(1)] == pytest.approx([ellipse, ellipse], rel=0.4)


def test_two_pieces_of_one_pattern_differ():
    first, second = (render("stroma", (500, 300), mpp=4, seed=seed) for seed in (0, 1))
    assert first.shape == (300, 500, 3)
    assert (first != second).mean() > 0.9


def test_light_falls_exponentially_with_stain():
    staining = Staining(absorbance=np.log([[2, 1, 1], [1, 3, 1]]))
    stains = np.array([[[0, 0], [200, 0], [100, 100]]], np.uint8)
    assert staining.colour(stains).tolist() == [[[244, 243, 245], [61, 243, 245], [122, 81, 245]]]
