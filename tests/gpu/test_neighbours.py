"""The search through torch. The CPU runs the same code as a GPU."""

import numpy as np
import pytest
import torch

from histoprog.atlas.device_search import exact_on

NEEDS_CUDA = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="No GPU")]
pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)])


def test_neighbours_are_those_of_plain_subtraction_across_uneven_chunks(device):
    points = (100 + np.random.default_rng(0).normal(size=(300, 32))).astype("f")
    apart = np.linalg.norm(points[:, None].astype(float) - points, axis=2)
    np.fill_diagonal(apart, np.inf)
    found, lengths = exact_on(device, points, 20, seed=0, threads=1, at_once=300 * 70)
    assert np.mean(found == apart.argsort(axis=1)[:, :20]) > 0.999
    # Products in half precision or TF32 would miss this.
    np.testing.assert_allclose(lengths, np.sort(apart, axis=1)[:, :20], atol=5e-5)


def test_among_copies_a_tile_finds_the_same_others_each_time_and_never_itself(device):
    points, own = np.tile(np.eye(3, dtype="f"), (50, 1)), np.arange(150)[:, None]
    found, lengths = exact_on(device, points, 10, seed=0, threads=1, at_once=150 * 40)
    assert (found != own).all()
    assert (found % 3 == own % 3).all()
    assert lengths.max() < 1e-3
    np.testing.assert_array_equal(found, exact_on(device, points, 10, 0, 1, at_once=150 * 40)[0])
