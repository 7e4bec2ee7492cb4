import cv2
import numpy as np
import pytest

from histoprog.nuclei.segmentation import segment_nuclei, split_hills
from nuclei.drawing import GLASS, PINK, PURPLE, lattice, mask_of, picture_of


def noisy(rgb, sd=4):
    return np.random.default_rng(0).normal(rgb, sd).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("mpp", [0.25, 0.5, 1])
def test_every_nucleus_is_found_at_any_scale(mpp):
    ovals = lattice(16, radii=(5, 3.5), angle=30)
    mask, truth = segment_nuclei(noisy(picture_of(ovals, mpp)), mpp), mask_of(ovals, mpp) > 0
    assert np.unique(mask).tolist() == list(range(65))
    assert 2 * np.sum((mask > 0) & truth) / (np.sum(mask > 0) + truth.sum()) > 0.88


@pytest.mark.parametrize("ground", [GLASS, PINK, (190, 140, 200)])
def test_nuclei_are_found_on_glass_eosin_or_bluish_cytoplasm(ground):
    assert segment_nuclei(picture_of(lattice(32), ground=ground), 0.5).max() == 16


def test_touching_nuclei_are_parted():
    mask = segment_nuclei(picture_of([(60, 60, 4, 4, 0), (67, 60, 4, 4, 0)]), 0.5)
    assert {mask[120, 120], mask[120, 134]} == {1, 2}


def test_a_spindle_stays_whole():
    assert segment_nuclei(picture_of([(60, 60, 10, 2.2, 20)]), 0.5).max() == 1


def test_a_pale_centre_belongs_to_its_nucleus():
    rgb = picture_of([(60, 60, 5, 5, 0)])
    rgb[mask_of([(60, 60, 2.5, 2.5, 0)]) > 0] = PINK
    mask = segment_nuclei(rgb, 0.5)
    assert mask[120, 120] == mask.max() == 1


def test_glass_beside_the_tissue_changes_nothing():
    rgb = noisy(picture_of(lattice(32), ground=(190, 140, 200)))
    beside = np.hstack([rgb, np.full_like(rgb, GLASS)])
    assert segment_nuclei(beside, 0.5).max() == 16


@pytest.mark.parametrize("colour", [GLASS, PINK, PURPLE, (255, 255, 255), (0, 0, 0)])
@pytest.mark.parametrize("sd", [0, 4])
def test_an_even_field_has_no_nuclei(colour, sd):
    assert not segment_nuclei(noisy(np.full((128, 128, 3), colour), sd), 0.5).any()


@pytest.mark.parametrize(
    "colour",
    [(215, 80, 150), (200, 40, 60), (60, 60, 60), (40, 150, 110), (40, 110, 200)],
    ids=["eosin", "blood", "dirt", "green ink", "blue ink"],
)
def test_spots_of_other_colours_are_not_nuclei(colour):
    assert not segment_nuclei(picture_of(lattice(32), ground=GLASS, colour=colour), 0.5).any()


def test_collagen_with_clefts_has_no_nuclei():
    eosin = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(256, 256)), (0, 0), 8, sigmaY=2)
    eosin = (0.6 + 0.4 * eosin / eosin.std()).clip(min=0)
    rgb = GLASS * 10 ** -(eosin[..., None] * [0.2, 0.8, 0.5])
    assert not segment_nuclei(noisy(rgb), 0.5).any()


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (7, 2), (33, 51)])
@pytest.mark.parametrize("mpp", [0.25, 0.7])
def test_the_mask_has_the_size_of_the_picture(shape, mpp):
    assert segment_nuclei(np.full((*shape, 3), PURPLE, np.uint8), mpp).shape == shape


def hills(profile):
    height = np.array([profile], np.float32)
    return np.unique(split_hills(height, height > 0, 0.8), return_inverse=True)[1].ravel().tolist()


def test_a_deep_pass_parts_hills_and_a_shallow_one_does_not():
    assert hills([9, 8, 10, 3, 6]) == [0, 0, 0, 0, 1]


def test_a_foothill_between_two_hills_does_not_unite_them():
    assert hills([10, 6, 4.8, 5, 4.5, 6, 10]) == [0, 0, 0, 0, 1, 1, 1]
