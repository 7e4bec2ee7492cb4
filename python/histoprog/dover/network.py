"""The network that scores each place for relevance, and knows unfamiliar tissue."""

from dataclasses import dataclass
from itertools import pairwise
from math import ceil
from pathlib import Path
from typing import Self

import cv2
import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from histoprog.dover.familiarity import Familiarity
from histoprog.formats.arrays import Flags, Floats, Pixels
from histoprog.formats.files import atomically
from histoprog.formats.regions import NetworkSize, RegionHeader
from histoprog.slides.tissue import LEVELS, optical_density

MPP = 1.0
_HALVINGS = 3
STRIDE: int = 2**_HALVINGS
_LOG_DENSITY_FLOOR = 0.1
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
        log_density = (_LOG_DENSITY_FLOOR - images.clamp(min=1 / 255).log()).log()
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


# What each cell of a map looks like, for telling unfamiliar tissue.
#
# The network's own features will not do: it keeps only what separates the tissues that it knows.

_SIEVES_PX = (3, 5, 9, 13)
_REACH_PX = max(_SIEVES_PX) - 1
"""How far beyond a cell its descriptors look."""
_LOG_DENSITY = np.log(_LOG_DENSITY_FLOOR + optical_density(LEVELS + 1, 256)).astype(np.float32)


def describe_cells(rgb: Pixels) -> Floats:
    """Each cell's colour, and its granulometry: how much pale and dark detail each sieve removes.

    All are in log optical density, where a stain's strength shifts colour and spares texture.
    """
    green = np.ascontiguousarray(rgb[..., 1])
    colour = _cell_means(rgb)
    sieved = [
        _cell_means(cv2.morphologyEx(green, operation, np.ones((side, side), np.uint8)))
        for operation in (cv2.MORPH_OPEN, cv2.MORPH_CLOSE)
        for side in _SIEVES_PX
    ]
    return np.dstack([colour, np.dstack(sieved) - colour[..., 1:2]])


def _cell_means(levels: cv2.typing.MatLike) -> Floats:
    cells = levels.shape[1] // STRIDE, levels.shape[0] // STRIDE
    means = cv2.resize(cv2.LUT(levels, _LOG_DENSITY), cells, interpolation=cv2.INTER_AREA)
    return np.asarray(means, np.float32)


# A frozen region network, and what it knows of the tissue that it was trained on.

WINDOWS_PX = (64, 128)
"""Small tiles vary more than large ones, so what is familiar is learned at each of these sizes."""


@dataclass(frozen=True)
class RegionModel:
    """Nothing in it changes after training, so threads may share it."""

    header: RegionHeader
    network: RegionNetwork
    familiarity: dict[int, Familiarity]

    @property
    def halo(self) -> int:
        """The pixels needed on each side of a block, for it to score as in a whole slide."""
        return STRIDE * ceil(max(self.network.context / 2, _REACH_PX) / STRIDE)

    def relevance(self, rgb: Pixels) -> Floats:
        """From 0 to 1, for each cell of STRIDE pixels of a picture at 1 µm/px."""
        height, width = rgb.shape[:2]
        if height % STRIDE or width % STRIDE:
            raise ValueError(f"{width} × {height} pixels is not whole cells of {STRIDE}.")
        with torch.inference_mode():
            images = to_images(self.network.mirror_edges(rgb)[None], self.network.device)
            return relevance_of(self.network(images))[0].cpu().numpy()

    def familiar(self, descriptors: Floats, tile_um: float = 128) -> Flags:
        """Whether each tile, given its tissue's mean descriptors, is like any in training."""
        side = max((s for s in WINDOWS_PX if s <= round(tile_um / MPP)), default=WINDOWS_PX[0])
        return self.familiarity[side](descriptors)

    def write(self, folder: Path, name: str) -> None:
        tensors = self.network.state_dict()
        for side, familiarity in self.familiarity.items():
            tensors[f"centre.{side}"] = torch.from_numpy(familiarity.centre)
            tensors[f"axes.{side}"] = torch.from_numpy(familiarity.axes)
        with atomically(folder / f"{name}.safetensors") as draft:
            draft.write_bytes(save({key: t.cpu().contiguous() for key, t in tensors.items()}))
        self.header.write(folder / f"{name}.json")

    @classmethod
    def read(cls, folder: Path, name: str, device: str = "cpu") -> Self:
        header = RegionHeader.read(folder / f"{name}.json")
        tensors = load_file(folder / f"{name}.safetensors")
        familiarity = {
            side: Familiarity(*(tensors.pop(f"{p}.{side}").numpy() for p in ("centre", "axes")))
            for side in WINDOWS_PX
        }
        network = RegionNetwork(header.size)
        network.load_state_dict(tensors)
        return cls(header, network.to(device).eval(), familiarity)
