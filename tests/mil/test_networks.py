from math import e, log

import numpy as np
import pytest
import torch
from torch.nn.functional import conv2d

from histoprog.cohort.follow_up import Survival
from histoprog.models.bags import pack
from histoprog.models.networks import (
    AttentionLayer,
    PyramidPositions,
    Targets,
    fill_square,
    instance_loss,
    nystrom_attention,
    pseudo_inverse,
)
from histoprog.models.training import NETWORKS
from outcomes import SUBTYPE, SURVIVAL

HAZARDS = torch.tensor([0.1, 0.2, 0.5, 0.75])


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        yield


def test_time_is_cut_at_the_quartiles_of_the_events_alone():
    time = np.array([10, 20, 30, 40, 50, 0, 21, 35, 900, 901, 902])
    fates = SURVIVAL.bag_labels(Survival(time, np.arange(11) < 5)).values
    assert (fates.sum(axis=(1, 2)) - 1).tolist() == [0, 0, 1, 2, 3, 0, 1, 2, 3, 3, 3]


def test_the_likelihood_and_the_risk_match_a_hand_calculation():
    # The quartiles of the events are 20, 30 and 40.
    time = np.array([10, 50, 5, 35, 20, 30, 40, 99, 99, 99])
    fates = SURVIVAL.bag_labels(Survival(time, np.isin(time, [10, 20, 30, 40, 50]))).values
    likelihood = (-SURVIVAL.loss(HAZARDS.logit().expand(4, 4), torch.tensor(fates[:4]))).exp()
    assert likelihood.tolist() == pytest.approx([0.1, 0.9 * 0.8 * 0.5 * 0.75, 0.9, 0.9 * 0.8 * 0.5])
    risk = SURVIVAL.network_outputs(HAZARDS.logit())
    assert risk.item() == pytest.approx(-(0.9 + 0.72 + 0.36 + 0.09))


def test_the_instance_loss_reads_the_eight_highest_and_lowest_tiles():
    place = torch.randperm(20)
    own = torch.tensor([-2.0] * 8 + [99] * 4 + [3] * 8)
    other = torch.tensor([99.0] * 12 + [-1] * 8)
    evidence, mask = torch.stack([other, own], dim=1)[place], torch.ones(1, 20, dtype=torch.bool)
    loss = instance_loss(evidence, place / 190, mask, torch.tensor([1]))
    assert loss.item() == pytest.approx(((log(1 + e**-1) + log(1 + e**-2)) / 2 + log(2)) / 2)


@pytest.mark.parametrize("tokens", [100, 1001])
def test_nystrom_attention_is_close_to_exact_attention(tokens):
    """Neighbouring tiles are alike, as on a slide: here they come in eight stretches."""
    stretch = torch.arange(tokens) * 8 // tokens
    queries, keys, values = 1.2 * torch.randn(3, 1, 2, 8, 16)[..., stretch, :]
    queries, keys = (x + 0.1 * torch.randn_like(x) for x in (queries, keys))
    exact = (queries @ keys.mT / 4).softmax(dim=-1) @ values
    error = nystrom_attention(queries, keys, values, landmarks=64) - exact
    gap = error.norm() / (exact - values.mean(dim=2, keepdim=True)).norm()
    assert gap < 1e-5 if tokens == 100 else 1e-3 < gap < 0.15
    assert error[:, :, 0].abs().max() < 1e-5


def test_the_iteration_inverts_a_matrix_of_attention():
    matrices = (torch.randn(3, 16, 16) + 5 * torch.eye(16)).softmax(dim=-1)
    torch.testing.assert_close(pseudo_inverse(matrices), matrices.inverse(), atol=1e-4, rtol=0)


def test_a_layer_and_its_shortcut_to_the_class_token_match_torchs_attention():
    layer, tokens = AttentionLayer(32), 3 * torch.randn(10, 32)
    reference = torch.nn.MultiheadAttention(32, 8)
    reference.in_proj_weight.copy_(
        torch.cat([layer.query.weight, layer.key.weight, layer.value.weight])
    )
    reference.out_proj.load_state_dict(layer.mix.state_dict())
    change, attention = reference(*[layer.norm(tokens)] * 3)
    first, (scores,) = layer.first_tokens(tokens, [10])
    torch.testing.assert_close(layer(tokens, [10]), tokens + change)
    torch.testing.assert_close(first, (tokens + change)[:1])
    torch.testing.assert_close(scores.softmax(dim=1).mean(dim=0), attention[0])


def test_positions_add_three_convolutions_and_spare_the_class_token():
    positions, tokens = PyramidPositions(4), torch.randn(26, 4)
    square = tokens[1:].T.reshape(1, 4, 5, 5)
    square = square + sum(conv2d(square, k, padding="same", groups=4) for k in positions.kernels)
    assert [kernel.shape[2] for kernel in positions.kernels] == [7, 5, 3]
    expected = torch.cat([tokens[:1], square.reshape(4, 25).T])
    torch.testing.assert_close(positions(tokens, [26]), expected)


@pytest.mark.parametrize("half", [False, True])
def test_training_drops_a_quarter_of_the_standardised_features(monkeypatch, half):
    monkeypatch.setattr("histoprog.models.networks.has_fast_bfloat16", lambda: half)
    network, standard = NETWORKS["clam"](64, 64, 2), torch.randint(1, 9, (300, 64))
    network.project[1].weight.copy_(torch.eye(64))
    network.project[1].bias.zero_()
    network.centre.fill_(1000)
    network.scale.fill_(2)
    tiles = (1000 + 2 * standard).half()
    ratios = network.embed(tiles) / standard
    assert (ratios == 0).float().mean() == pytest.approx(0.25, abs=0.02)
    assert ratios[ratios > 0].numpy() == pytest.approx(4 / 3, rel=0.005 if half else 1e-6)
    assert torch.equal(network.eval().embed(tiles), standard.float())


def test_a_square_is_filled_with_the_first_tiles():
    squares = [fill_square(tiles).tolist() for tiles in (1, 4, 6)]
    assert squares == [[0], [0, 1, 2, 3], [0, 1, 2, 3, 4, 5, 0, 1, 2]]


@pytest.mark.parametrize("architecture", NETWORKS)
def test_the_other_bags_of_a_batch_change_nothing(architecture):
    network = NETWORKS[architecture](6, 16, 3).eval()
    for parameter in network.parameters():
        parameter.normal_(0, 0.3)
    bags = [torch.randn(tiles, 6).numpy() for tiles in (5, 1, 2100, 16, 2, 40)]
    classes = torch.tensor([0, 1, 2, 0, 1, 2])
    targets = Targets(classes, classes, SUBTYPE.loss)
    logits, attention = zip(*(network(*pack([bag])) for bag in bags), strict=True)
    losses = [network.loss(*pack([bag]), targets[[row]]) for row, bag in enumerate(bags)]
    torch.testing.assert_close(network(*pack(bags)), (torch.cat(logits), torch.cat(attention)))
    torch.testing.assert_close(network.loss(*pack(bags), targets), torch.cat(losses))
    assert [weights.sum().item() for weights in attention] == pytest.approx([1] * 6, abs=1e-5)
