"""A frozen attention network."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file, save

from histoprog.artefacts.arrays import Floats
from histoprog.artefacts.files import atomically
from histoprog.artefacts.mil import Architecture, MilHeader
from histoprog.mil.bags import Bag, blocks_of, check_bag
from histoprog.mil.clam import Clam
from histoprog.mil.dsmil import Dsmil
from histoprog.mil.losses import BINS, risk
from histoprog.mil.network import Network
from histoprog.mil.transmil import TransMil

NETWORKS: dict[Architecture, type[Network]] = {"clam": Clam, "transmil": TransMil, "dsmil": Dsmil}


@dataclass(frozen=True)
class MilModel:
    """Nothing in it changes after training, so threads may share it."""

    header: MilHeader
    network: Network

    def __call__(self, bag: Bag) -> tuple[Floats, Floats]:
        """Return the risk or each class's probability, and the attention on each of the tiles."""
        check_bag(bag, self.header.input_width)
        device = self.network.centre.device
        with torch.inference_mode():
            blocks = (torch.from_numpy(block).to(device) for block in blocks_of(bag))
            hidden = torch.cat([self.network.embed(block) for block in blocks])
            mask = torch.ones((1, len(hidden)), dtype=torch.bool, device=device)
            logits, attention = (x.cpu().double() for x in self.network.pool(hidden, mask))
        outputs = logits[0].softmax(dim=0) if self.header.classes else risk(logits[0])
        return outputs.numpy(), (attention / attention.sum()).numpy()

    def write(self, path: Path) -> None:
        tensors = {key: t.cpu().contiguous() for key, t in self.network.state_dict().items()}
        with atomically(path) as draft:
            draft.write_bytes(save(tensors))

    @classmethod
    def read(cls, header: MilHeader, path: Path, device: str = "cpu") -> Self:
        network = NETWORKS[header.architecture](
            header.input_width, header.settings.mil_width, len(header.classes) or BINS
        )
        network.load_state_dict(load_file(path))
        return cls(header, network.to(device).eval())
