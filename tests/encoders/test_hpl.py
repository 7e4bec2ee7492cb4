import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from histoprog.encoders.encoder import Encoder
from histoprog.encoders.hpl import applied, write_encoder
from histoprog.encoders.network import prepare
from histoprog.encoders.weights import WrongWeightsError, describe
from histoprog.formats.embeddings import EncoderSettings


def test_a_filter_is_divided_by_one_step_of_power_iteration():
    # W u = (3, 4), so v = (0.6, 0.8), and vᵀW = (5, 12), of length 13.
    found = applied(np.array([[3.0, 20.0], [4.0, 0.0]]), np.array([[1.0, 0.0]]))
    np.testing.assert_allclose(13 * found, [[3, 4], [20, 0]])


def test_a_downsampling_kernel_is_summed_at_four_offsets_before_it_is_normalised():
    stored = np.zeros((4, 4, 1, 1))
    stored[0, 2:] = 1
    expected = np.zeros((1, 1, 5, 5))
    expected[0, 0, :2, 2:] = [1, 2, 1]
    np.testing.assert_allclose(applied(stored, np.ones((1, 1))), expected / 12**0.5)


@pytest.fixture(scope="module")
def variables():
    """Named and shaped as in the authors' checkpoints."""
    rng, found = np.random.default_rng(0), {}

    def layer(scope, *shape, norm=None):
        kind = "dense" if len(shape) == 2 else "conv"
        shapes = {f"{scope}/filter_{kind}": shape, f"{scope}/u": (1, shape[-1])}
        shapes[f"{scope}/bias"] = shape[-1]
        for name in ("gamma", "beta", "moving_mean", "moving_variance") if norm else ():
            shapes[f"{norm}/{name}"] = shape[-1]
        found.update({name: rng.random(size, np.float32) for name, size in shapes.items()})

    layer("conv_layer_intital_layer", 7, 7, 3, 32)
    sizes, ends = (32, 32, 64, 128, 256, 512), ("", "_1", "_2", "_3", "_4")
    for n, end in enumerate(ends):
        for at in (f"resblock_{n}{block}/part_{part}" for block in "ab" for part in "12"):
            layer(f"{at}/conv_layer_1", 5, 5, sizes[n], sizes[n], norm=f"{at}/batch_normalization")
        layer(f"conv_layer_{n}", 4, 4, *sizes[n : n + 2], norm=f"batch_normalization{end}")
    for n, shape in enumerate([(32, 4), (32, 4), (32, 16), (16, 32)], 1):
        layer(f"attention_block_2_5/conv_layer_{n}", 1, 1, *shape)
    found["attention_block_2_5/gamma"] = np.ones(1, np.float32)
    layer("dense_layer_h_rep", 8192, 1024, norm="batch_normalization_5")
    layer("dense_layer_2", 1024, 1024, norm="batch_normalization_6")
    layer("dense_layer_z_rep", 1024, 128)
    assert len(found) == 208
    found["dense_layer_z_rep/bias/Adam"] = np.ones(128)
    return {f"contrastive_encoder/{name}": values for name, values in found.items()}


def test_a_checkpoints_variables_fill_the_network(tmp_path, variables):
    write_encoder(variables, "bgr", tmp_path)
    stored = load_file(tmp_path / "model.safetensors")
    for ours, theirs in {
        "stages.0.down.norm.running_var": "batch_normalization/moving_variance",
        "stages.3.b.part_1.norm.weight": "resblock_3b/part_1/batch_normalization/gamma",
        "stages.1.attention.key.bias": "attention_block_2_5/conv_layer_1/bias",
        "hidden.norm.bias": "batch_normalization_6/beta",
    }.items():
        assert np.array_equal(stored[ours], variables[f"contrastive_encoder/{theirs}"])
    encoder = Encoder(EncoderSettings(encoder="hpl", precision="float32"), tmp_path)
    assert encoder(np.zeros((1, 224, 224, 3), np.uint8)).shape == (1, 128)
    red = torch.tensor([255.0, 0, 0]).view(1, 3, 1, 1).expand(1, 3, 224, 224)
    assert prepare(red, encoder.row)[0, :, 0, 0].tolist() == [0, 0, 1]
    assert "BGR" in encoder.row.normalisation


def test_another_networks_files_are_refused(tmp_path):
    with pytest.raises(WrongWeightsError, match="has no variable"):
        write_encoder({"generator/bias": np.ones(2)}, "bgr", tmp_path)
    assert not list(tmp_path.iterdir())
    with pytest.raises(WrongWeightsError, match="convert-hpl"):
        describe("hpl", {"architecture": "resnet18"})
