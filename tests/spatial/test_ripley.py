import numpy as np
import pytest
from astropy.stats import RipleysKEstimator

from histoprog.spatial.comparison import RADII_UM, cell_k, excess

PIXEL_UM, SIDE_UM = 8, 800
SQUARE = np.ones((SIDE_UM // PIXEL_UM,) * 2, bool)


def scattered(rng):
    return rng.uniform(0, SIDE_UM, (400, 2))


def clumped(rng):
    return (scattered(rng)[:20].repeat(20, axis=0) + rng.normal(0, 25, (400, 2))) % SIDE_UM


@pytest.mark.parametrize("pattern", [scattered, clumped])
def test_l_agrees_with_astropy(pattern):
    points = pattern(np.random.default_rng(0))
    theirs = RipleysKEstimator(SIDE_UM**2, x_max=SIDE_UM, y_max=SIDE_UM, x_min=0, y_min=0)
    ours = excess(cell_k(points, SQUARE, PIXEL_UM).mean(axis=0)) + RADII_UM
    np.testing.assert_allclose(ours, theirs.Lfunction(points, RADII_UM, mode="ripley"), rtol=0.01)


def test_two_cells_far_from_the_edge_count_once_they_are_within_reach():
    k = cell_k(np.array([[380.0, 400], [410, 440]]), SQUARE, PIXEL_UM)
    np.testing.assert_allclose(k, [SIDE_UM**2 * (RADII_UM >= 50)] * 2, rtol=1e-5)


def test_neither_the_rim_of_a_core_nor_a_hole_looks_like_structure():
    rows, columns = np.indices(SQUARE.shape) + 0.5
    window = (np.hypot(rows - 50, columns - 50) < 40) & (np.hypot(rows - 60, columns - 45) > 12)
    points = np.random.default_rng(1).uniform(0, SIDE_UM, (12_000, 2))
    points = points[window[tuple((points[:, ::-1] // PIXEL_UM).astype(int).T)]]
    k, rim = cell_k(points, window, PIXEL_UM), np.hypot(*(points - 400).T) > 260
    # Uncorrected, the rim would be 50 µm short at the longest distance.
    assert np.abs([excess(k[rim].mean(axis=0)), excess(k[~rim].mean(axis=0))]).max() < 2.5
