"""Barlow Twins: its objective, its views of a tile, and the network that it trains."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize
from torch.nn.utils.parametrizations import spectral_norm

from histoprog.encoders.hpl import dense
from histoprog.encoders.network import untrained
from histoprog.encoders.table import ENCODERS, WEIGHTS, EncoderRow
from histoprog.encoders.weights import WrongWeightsError, write_row
from histoprog.formats.arrays import Floats
from histoprog.formats.files import atomically
from histoprog.formats.settings import TileSettings

_EPSILON = 1e-8


def barlow_twins(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Return the invariance and redundancy terms of two views' N × D embeddings."""
    correlation = _standardised(first).T @ _standardised(second) / len(first)
    diagonal = correlation.diagonal()
    return (1 - diagonal).square().sum(), (correlation - diagonal.diag()).square().sum()


def _standardised(z: Tensor) -> Tensor:
    return (z - z.mean(0)) / (z.var(0, correction=0) + _EPSILON).sqrt()


# The random views of a tile that Barlow Twins learns to call the same, a batch at a time.

_LEAST_AREA = 0.75
_JITTERED, _STRENGTH, _HUE_TURNS = 0.8, 0.8, 0.2
_GREYED = 0.2
_LUMA = (0.299, 0.587, 0.114)
_ACROSS_GREY = np.cross(np.eye(3), np.full(3, 3**-0.5))


def random_view(rgb: Tensor, rng: np.random.Generator) -> Tensor:
    """Tiles are N × 3 × H × W levels from 0 to 255, and stay on their device."""
    return recolour(reframe(rgb, rng), rng)


def reframe(rgb: Tensor, rng: np.random.Generator) -> Tensor:
    """Crop, flip and turn by a right angle, in one resampling."""
    count = len(rgb)
    side = np.sqrt(rng.uniform(_LEAST_AREA, 1, (count, 1, 1)))
    # Two flips and a swap of the axes make all eight symmetries of a square.
    axes = np.eye(2)[rng.permuted(np.tile([0, 1], (count, 1)), axis=1)]
    turned = axes * rng.choice([-1, 1], (count, 2, 1))
    affine = np.concatenate([side * turned, (1 - side) * rng.uniform(-1, 1, (count, 2, 1))], 2)
    grid = functional.affine_grid(_like(rgb, affine), list(rgb.shape), align_corners=False)
    return functional.grid_sample(rgb, grid, padding_mode="border", align_corners=False)


def recolour(rgb: Tensor, rng: np.random.Generator) -> Tensor:
    """Jitter brightness, contrast, saturation and hue, and sometimes drop the colour."""
    count = len(rgb)
    jittered = rng.random(count) < _JITTERED
    factors = 1 + jittered * rng.uniform(-_STRENGTH, _STRENGTH, (3, count))
    angles = 2 * np.pi * jittered * rng.uniform(-_HUE_TURNS, _HUE_TURNS, count)
    brightness, contrast, saturation = _like(rgb, factors)[..., None, None, None]
    greyed = _like(rgb, 1.0 * (rng.random((count, 1, 1, 1)) < _GREYED))
    rgb = (rgb * brightness).clamp(0, 255)
    rgb = torch.lerp(_grey(rgb).mean((2, 3), keepdim=True), rgb, contrast).clamp(0, 255)
    rgb = torch.lerp(_grey(rgb), rgb, saturation).clamp(0, 255)
    rgb = torch.einsum("nij,njhw->nihw", _like(rgb, _about_grey(angles)), rgb).clamp(0, 255)
    return torch.lerp(rgb, _grey(rgb), greyed)


def _about_grey(angles: Floats) -> Floats:
    """A change of hue as a rotation of RGB, by Rodrigues' formula."""
    sine, cosine = np.sin(angles)[:, None, None], np.cos(angles)[:, None, None]
    return np.asarray(np.eye(3) + sine * _ACROSS_GREY + (1 - cosine) * _ACROSS_GREY @ _ACROSS_GREY)


def _grey(rgb: Tensor) -> Tensor:
    return (rgb * rgb.new_tensor(_LUMA).view(3, 1, 1)).sum(1, keepdim=True)


def _like(rgb: Tensor, values: Floats) -> Tensor:
    return torch.from_numpy(values).to(rgb)


# A network as it is trained, and the encoder's folder that it becomes.

_HIDDEN, _PROJECTED = 1024, 128


class _Widened(nn.Module):
    """HPL learns a 4 × 4 kernel, and applies its sum at the four offsets within 5 × 5."""

    def forward(self, kernel: Tensor) -> Tensor:
        return functional.avg_pool2d(functional.pad(kernel, (1,) * 4), 2, 1, divisor_override=1)


class Learner(nn.Module):
    """HPL's z is itself trained. A timm backbone is trained through a head that is then dropped."""

    def __init__(self, backbone: str, tiling: TileSettings) -> None:
        super().__init__()
        row = ENCODERS["hpl"] if backbone == "hpl" else _timm_row(backbone, tiling.tile_px)
        self.row = row.model_copy(update={"tile_mpp": tiling.tile_mpp, "tile_px": tiling.tile_px})
        self.network, self.head = untrained(row), nn.Sequential()
        if backbone == "hpl":
            self._constrain()
        else:
            width = self.network.head_hidden_size
            self.head.extend([dense(width, _HIDDEN), dense(_HIDDEN, _HIDDEN)])
            self.head.append(nn.Linear(_HIDDEN, _PROJECTED))

    def forward(self, pixels: Tensor) -> Tensor:
        z: Tensor = self.head(self.network(pixels))
        return z

    def write_encoder(self, out: Path) -> None:
        """This folds the constraints into the weights, and so ends the training."""
        for layer in list(self.eval().network.modules()):
            if parametrize.is_parametrized(layer):
                parametrize.remove_parametrizations(layer, "weight")
        state = {name: each.cpu().contiguous() for name, each in self.network.state_dict().items()}
        with atomically(out / WEIGHTS) as draft:
            save_file(state, draft)
        write_row(out, self.row)

    def _constrain(self) -> None:
        for stage in self.network.stages:
            down = stage.down.linear
            down.weight = nn.Parameter(down.weight.detach()[..., :4, :4].clone())
            parametrize.register_parametrization(down, "weight", _Widened(), unsafe=True)
        for layer in list(self.network.modules()):
            if isinstance(layer, nn.Conv2d | nn.Linear):
                spectral_norm(layer)


def _timm_row(backbone: str, px: int) -> EncoderRow:
    import timm

    architecture = backbone.removeprefix("timm:")
    if not timm.is_model(architecture):
        raise WrongWeightsError(f'timm has no architecture "{architecture}". Try timm:resnet18.')
    fixed = getattr(timm.get_pretrained_cfg(architecture), "fixed_input_size", False)
    arguments = {"num_classes": 0} | ({"img_size": px} if fixed else {})
    return EncoderRow(
        library="timm", architecture=architecture, arguments=arguments, pooling="own", input_px=px
    )
