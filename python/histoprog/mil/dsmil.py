"""The dual-stream aggregator of DSMIL (Li, Li and Eliceiri, 2021)."""

import torch
from torch import Tensor, nn

from histoprog.mil.losses import Targets
from histoprog.mil.network import Network

QUERY_WIDTH = 128


class Dsmil(Network):
    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__(inputs, width, outputs)
        self.classify_tile = nn.Linear(width, outputs)
        self.query = nn.Linear(width, QUERY_WIDTH)
        self.classify_bag = nn.Linear(outputs * width, outputs)

    def streams(self, hidden: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The logits of the critical tiles and of the bag, and the attention of each output."""
        scores = self.classify_tile(hidden).T.where(mask[:, None], -torch.inf)
        highest, critical = scores.max(dim=2)
        queries = self.query(hidden)
        likeness = queries[critical] @ queries.T / QUERY_WIDTH**0.5
        attention = likeness.where(mask[:, None], -torch.inf).softmax(dim=2)
        pooled = self.classify_bag((attention @ hidden).flatten(1))
        return self.prior + highest, self.prior + pooled, attention

    def pool(self, hidden: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        of_tile, of_bag, attention = self.streams(hidden, mask)
        logits = (of_tile + of_bag) / 2
        return logits, torch.einsum("bo,bot->t", logits.softmax(dim=1), attention)

    def loss(self, tiles: Tensor, mask: Tensor, targets: Targets) -> Tensor:
        of_tile, of_bag, _ = self.streams(self.embed(tiles), mask)
        return (targets.loss(of_tile) + targets.loss(of_bag)) / 2
