"""The random views of a tile that Barlow Twins learns to call the same, a batch at a time."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from histoprog.artefacts.arrays import Floats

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
