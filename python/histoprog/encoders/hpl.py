"""The network of Histomorphological Phenotype Learning, and its authors' checkpoints."""

import re
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from safetensors.numpy import save_file
from torch import Tensor, nn
from torch.nn import functional

from histoprog.encoders.table import ENCODERS, WEIGHTS
from histoprog.encoders.weights import WrongWeightsError, write_row
from histoprog.formats.arrays import Floats
from histoprog.formats.files import atomically

# The network, with its spectral norms folded in.

_CHANNELS = (32, 32, 64, 128, 256, 512)
_EPSILON = 1e-3


def _convolve(before: int, after: int, stride: int = 1, pad: tuple[int, int] = (2, 2)) -> nn.Module:
    layers = OrderedDict[str, nn.Module](
        pad=nn.Identity() if stride == 1 else nn.ZeroPad2d((*pad, *pad)),
        linear=nn.Conv2d(before, after, 5, stride, padding=2 if stride == 1 else 0),
        norm=nn.BatchNorm2d(after, _EPSILON),
        relu=nn.ReLU(inplace=True),
    )
    return nn.Sequential(layers)


def dense(before: int, after: int) -> nn.Module:
    layers = OrderedDict(
        linear=nn.Linear(before, after), norm=nn.BatchNorm1d(after, _EPSILON), relu=nn.ReLU()
    )
    return nn.Sequential(layers)


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.part_1, self.part_2 = _convolve(channels, channels), _convolve(channels, channels)

    def forward(self, maps: Tensor) -> Tensor:
        return torch.add(maps, self.part_2(self.part_1(maps)))


class _Attention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.key = nn.Conv2d(channels, channels // 8, 1)
        self.query = nn.Conv2d(channels, channels // 8, 1)
        self.value = nn.Conv2d(channels, channels // 2, 1)
        self.out = nn.Conv2d(channels // 2, channels, 1)
        self.gamma = nn.Parameter(torch.zeros(1))

    def forward(self, maps: Tensor) -> Tensor:
        key, value = (functional.max_pool2d(f(maps), 2).flatten(2) for f in (self.key, self.value))
        shares = (self.query(maps).flatten(2).mT @ key).softmax(-1)
        mixed = (shares @ value.mT).mT.unflatten(2, maps.shape[2:])
        return torch.add(maps, self.gamma.to(maps.dtype) * self.out(mixed))


class HplNetwork(nn.Module):
    """From 224 × 224 pixels, between 0 and 1, to the 128 numbers of z."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, _CHANNELS[0], 7, stride=2)
        self.stages = nn.Sequential()
        for number, (before, after) in enumerate(pairwise(_CHANNELS)):
            layers = OrderedDict(
                a=_Residual(before),
                attention=_Attention(before) if number == 1 else nn.Identity(),
                b=_Residual(before),
                down=_convolve(before, after, 2, (2, 2) if number == 4 else (1, 2)),
            )
            self.stages.append(nn.Sequential(layers))
        self.h, self.hidden = dense(4 * 4 * _CHANNELS[-1], 1024), dense(1024, 1024)
        self.z = nn.Linear(1024, 128)

    def forward(self, pixels: Tensor) -> Tensor:
        maps = self.stages(self.stem(functional.pad(pixels, (2, 3, 2, 3))))
        z: Tensor = self.z(self.hidden(self.h(maps.permute(0, 2, 3, 1).flatten(1))))
        return z


# Turn the variables of the HPL authors' TensorFlow checkpoints into an encoder's folder.

_ROOT = "contrastive_encoder/"
_NORM = {
    "weight": "gamma",
    "bias": "beta",
    "running_mean": "moving_mean",
    "running_var": "moving_variance",
}
_ATTENTION = "stages.1.attention", "attention_block_2_5"


def read_checkpoint(path: Path) -> dict[str, Floats]:
    """`path` is any of the checkpoint's files, or the start that their names share."""
    import tensorflow as tf  # type: ignore[import-untyped, unused-ignore]

    stem = re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", str(path))
    try:
        reader = tf.train.load_checkpoint(stem)
        return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}
    except (tf.errors.OpError, ValueError, IndexError, RuntimeError) as error:
        raise WrongWeightsError(
            f"{path} is no whole TensorFlow checkpoint. Give its .index file, with the .data file "
            f"beside it. {error}"
        ) from None


def write_encoder(
    variables: Mapping[str, Floats], channels: Literal["rgb", "bgr"], out: Path
) -> None:
    try:
        state = {name: np.ascontiguousarray(each, np.float32) for name, each in _state(variables)}
    except KeyError as error:
        raise WrongWeightsError(
            f"the checkpoint has no variable {error}, so it is not of HPL's Barlow Twins encoder."
        ) from None
    with atomically(out / WEIGHTS) as draft:
        save_file(state, draft)
    write_row(out, ENCODERS["hpl"].model_copy(update={"channels": channels}))


def _layers() -> Iterator[tuple[str, str, str | None]]:
    """Our name for each layer, the scope of its filter, and that of the batch norm after it."""
    yield "stem", "conv_layer_intital_layer", None
    for n in range(5):
        for block, part in ((block, f"part_{part}") for block in "ab" for part in (1, 2)):
            at = f"resblock_{n}{block}/{part}"
            yield f"stages.{n}.{block}.{part}", f"{at}/conv_layer_1", f"{at}/batch_normalization"
        yield f"stages.{n}.down", f"conv_layer_{n}", f"batch_normalization_{n}".removesuffix("_0")
    for n, role in enumerate(("key", "query", "value", "out"), 1):
        yield f"{_ATTENTION[0]}.{role}", f"{_ATTENTION[1]}/conv_layer_{n}", None
    yield "h", "dense_layer_h_rep", "batch_normalization_5"
    yield "hidden", "dense_layer_2", "batch_normalization_6"
    yield "z", "dense_layer_z_rep", None


def _state(variables: Mapping[str, Floats]) -> Iterator[tuple[str, Floats]]:
    yield f"{_ATTENTION[0]}.gamma", variables[f"{_ROOT}{_ATTENTION[1]}/gamma"]
    for name, scope, norm in _layers():
        kind, at = "dense" if scope.startswith("dense") else "conv", _ROOT + scope
        linear = f"{name}.linear" if norm else name
        yield f"{linear}.weight", applied(variables[f"{at}/filter_{kind}"], variables[f"{at}/u"])
        yield f"{linear}.bias", variables[f"{at}/bias"]
        for ours, theirs in _NORM.items() if norm else ():
            yield f"{name}.norm.{ours}", variables[f"{_ROOT}{norm}/{theirs}"]


def applied(stored: Floats, u: Floats) -> Floats:
    """Return the filter that their graph applies, with its axes in PyTorch's order."""
    weight = stored.astype(np.float64)
    if weight.ndim == 4 and len(weight) == 4:
        pads = ((0, 1), (1, 0))
        shifted = [np.pad(weight, (y, x, (0, 0), (0, 0))) for y in pads for x in pads]
        weight = np.sum(shifted, axis=0)
    matrix = weight.reshape(-1, weight.shape[-1])
    v = matrix @ u.ravel()
    weight = weight * (np.linalg.norm(v) / np.linalg.norm(v @ matrix))
    return weight.T if weight.ndim == 2 else weight.transpose(3, 2, 0, 1)
