"""The fully convolutional network that scores each place for prognostic relevance."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from histoprog.artefacts.arrays import Pixels
from histoprog.artefacts.regions import NetworkSize

MPP = 1.0
_HALVINGS = 3
STRIDE: int = 2**_HALVINGS
LOG_DENSITY_FLOOR = 0.1
"""Added to optical density before its logarithm, which would otherwise magnify noise on glass."""


class RegionNetwork(nn.Module):
    """Maps RGB in 0..1 to two logits, irrelevant and relevant, for each STRIDE pixels.

    No convolution pads, so an output is the same in a small crop as in a whole slide.
    """

    def __init__(self, size: NetworkSize) -> None:
        super().__init__()
        channels = [3, size.width // 4, size.width // 2] + [size.width] * (size.depth - 2)
        self.body = nn.Sequential()
        for layer, (before, after) in enumerate(pairwise(channels)):
            stride = 2 if layer < _HALVINGS else 1
            self.body.append(nn.Conv2d(before, after, 3, stride, bias=False))
            self.body.append(nn.BatchNorm2d(after))
            self.body.append(nn.ReLU(inplace=True))
        # Filters that sum to zero begin by seeing texture, which colour would otherwise drown.
        first = next(self.body.parameters()).data
        first -= first.mean(dim=(2, 3), keepdim=True)
        self.head = nn.Conv2d(size.width, 2, 1)
        self.context = STRIDE - 1 + 2 * STRIDE * (size.depth - _HALVINGS)
        """How much wider the input is than the cells that are scored, in pixels."""

    @property
    def device(self) -> torch.device:
        return self.head.weight.device

    def forward(self, images: Tensor) -> Tensor:
        # A stain's strength multiplies optical density, so in its logarithm it is only an offset.
        log_density = (LOG_DENSITY_FLOOR - images.clamp(min=1 / 255).log()).log()
        logits: Tensor = self.head(self.body(log_density))
        return logits

    def mirror_edges(self, rgb: Pixels) -> Pixels:
        """Give a picture the context that centres one output on each of its cells."""
        margins = (self.context // 2, self.context - self.context // 2)
        return np.pad(rgb, [margins, margins, (0, 0)], mode="symmetric")


def to_images(rgb: Pixels, device: torch.device) -> Tensor:
    """Turn N × height × width × 3 bytes into N × 3 × height × width values in 0..1."""
    return torch.tensor(np.ascontiguousarray(rgb), device=device).permute(0, 3, 1, 2) / 255


def relevance_of(logits: Tensor) -> Tensor:
    return logits.softmax(dim=1)[:, 1]
