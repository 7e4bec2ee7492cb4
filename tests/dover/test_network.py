import numpy as np
import pytest
import torch
from pydantic import ValidationError

from histoprog.dover.network import RegionNetwork, to_images
from histoprog.dover.training import attack, jitter_stain, pixel_loss, random_crops
from histoprog.formats.regions import NetworkSize, RegionSettings

CPU = torch.device("cpu")


def network_of(depth=4):
    torch.manual_seed(0)
    return RegionNetwork(NetworkSize(width=16, depth=depth)).eval()


def noise(*shape):
    return np.random.default_rng(0).integers(40, 220, (*shape, 3), np.uint8)


@pytest.mark.parametrize("depth", [3, 4, 6])
def test_each_output_is_centred_on_its_cell(depth):
    network = network_of(depth)
    numbered = np.arange(128, dtype=np.uint8)[None, :, None] + np.zeros((128, 1, 3), np.uint8)
    columns = network.mirror_edges(numbered)[0, :, 0]
    images = to_images(network.mirror_edges(noise(128, 128))[None], CPU).requires_grad_()
    logits = network(images)
    logits[0, 0, :, 7].sum().backward()
    seen = columns[images.grad.abs().sum(dim=(0, 1, 2)).numpy() > 0].astype(int)
    assert logits.shape == (1, 2, 16, 16)
    assert (seen.min() + seen.max()) / 2 == pytest.approx(np.mean(range(56, 64)), abs=0.5)


def test_the_attack_raises_the_loss_within_its_budget():
    network, images, targets = network_of(), to_images(noise(4, 55, 55), CPU), torch.arange(4) % 2
    attacked = attack(network, images, targets, epsilon=0.002)
    assert (attacked - images).abs().max().item() == pytest.approx(0.002, rel=1e-3)
    assert pixel_loss(network(attacked), targets) > pixel_loss(network(images), targets)


def test_crops_show_all_eight_symmetries_and_no_other_change():
    patch = noise(5, 5)
    crops = random_crops(patch[None], np.zeros(200, int), 5, np.random.default_rng(0))
    turned = [np.rot90(side, turns) for side in (patch, patch[::-1]) for turns in range(4)]
    assert {crop.tobytes() for crop in crops} == {each.tobytes() for each in turned}


def test_stain_jitter_scales_haematoxylin_by_up_to_its_limit_and_leaves_white_alone():
    density = torch.tensor([[0.650, 0], [0.704, 0], [0.286, 0]])
    images = torch.exp(-density)[None, :, None].repeat(500, 1, 1, 1)
    jittered = jitter_stain(images, np.random.default_rng(0))
    log_strength = jittered[:, :, 0, 0].log().norm(dim=1).log()
    assert [log_strength.min(), log_strength.max()] == pytest.approx([-0.35, 0.35], abs=0.02)
    assert (jittered[:, :, 0, 1] == 1).all()


def test_candidate_sizes_are_every_pair_of_the_lists():
    sizes = RegionSettings(region_width="64, 32", region_depth=5).sizes
    assert [(size.width, size.depth) for size in sizes] == [(32, 5), (64, 5)]


@pytest.mark.parametrize("depth", ["2", "4,9", "deep", "4,", ""])
def test_an_impossible_size_is_refused(depth):
    with pytest.raises(ValidationError, match="whole numbers from 3 to 8"):
        RegionSettings(region_depth=depth)
