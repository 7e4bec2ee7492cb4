"""A frozen region network, and what it knows of the tissue that it was trained on."""

from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file, save

from histoprog.artefacts.arrays import Flags, Floats, Pixels
from histoprog.artefacts.files import atomically
from histoprog.artefacts.regions import RegionHeader
from histoprog.dover.descriptors import REACH_PX
from histoprog.dover.network import MPP, STRIDE, RegionNetwork, relevance_of, to_images
from histoprog.dover.novelty import Familiarity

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
        return STRIDE * ceil(max(self.network.context / 2, REACH_PX) / STRIDE)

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
