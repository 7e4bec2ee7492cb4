"""What the attention networks share: each embeds tiles one by one, and then pools them."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from histoprog.mil.losses import Targets

DROPOUT = 0.25


class Network(nn.Module, ABC):
    """The tiles of several bags come end to end, and a mask of bags × tiles marks each one's."""

    learning_rate = 1e-3
    """At the papers' width of 512."""

    centre: Tensor
    scale: Tensor
    prior: Tensor
    """Added to the logits, so that training starts from the cohort's base rates."""

    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(inputs))
        self.register_buffer("scale", torch.ones(inputs))
        self.register_buffer("prior", torch.zeros(outputs))
        self.project = nn.Sequential(nn.Dropout(DROPOUT), nn.Linear(inputs, width), nn.ReLU())

    def embed(self, tiles: Tensor) -> Tensor:
        hidden: Tensor = self.project((tiles - self.centre) / self.scale)
        return hidden

    @abstractmethod
    def pool(self, hidden: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return each bag's logits, and each tile's attention, which sums to 1 within a bag."""

    def forward(self, tiles: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        return self.pool(self.embed(tiles), mask)

    def loss(self, tiles: Tensor, mask: Tensor, targets: Targets) -> Tensor:
        """What training minimises, for each bag."""
        return targets.loss(self(tiles, mask)[0])
