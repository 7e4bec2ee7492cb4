"""Spare a network the work that changes nothing in its embeddings but their rounding."""

from itertools import pairwise
from pathlib import Path
from typing import Any

from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from histoprog.encoders.network import Backbone, load_network
from histoprog.encoders.table import EncoderRow

# In these, a norm always takes the output of the convolution that is listed before it.
_PLAIN_CONVOLUTIONAL = ("timm.models.resnet", "histoprog.encoders.hpl")
# These end by adding a function of each token alone, which starts at `norm2`.
_PLAIN_BLOCKS = (
    "timm.models.vision_transformer.Block",
    "transformers.models.dinov2.modeling_dinov2.Dinov2Layer",
)


def load_for_embedding(row: EncoderRow, weights: Path, device: str) -> Backbone:
    """It cannot be trained afterwards."""
    backbone = load_network(row, weights, device).eval().requires_grad_(False)
    if type(backbone.network).__module__ in _PLAIN_CONVOLUTIONAL:
        _fold_norms(backbone)
    if backbone.pooling == "cls":
        _finish_class_token_alone(backbone)
    return backbone


def blocks_of(network: nn.Module) -> list[Any]:
    return [each for each in network.modules() if hasattr(each, "norm2")]


def _fold_norms(network: nn.Module) -> None:
    for parent in list(network.modules()):
        for (name, layer), (next_name, norm) in pairwise(list(parent.named_children())):
            if type(layer) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(parent, name, fuse_conv_bn_eval(layer, norm))
                setattr(parent, next_name, nn.Identity())


def _finish_class_token_alone(network: nn.Module) -> None:
    """The last block adds the class token's update to every token, and only that one is read."""
    blocks = blocks_of(network)
    if blocks and f"{type(blocks[-1]).__module__}.{type(blocks[-1]).__name__}" in _PLAIN_BLOCKS:
        blocks[-1].norm2.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])
