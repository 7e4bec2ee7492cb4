"""CLAM with a single branch (Lu et al., 2021)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, softplus

from histoprog.mil.losses import Targets
from histoprog.mil.network import Network

EXTREME_TILES = 8
BAG_SHARE = 0.7


class Clam(Network):
    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__(inputs, width, outputs)
        self.content = nn.Linear(width, width // 2)
        self.gate = nn.Linear(width, width // 2)
        self.score = nn.Linear(width // 2, 1, bias=False)
        self.classify_bag = nn.Linear(width, outputs)
        self.classify_tile = nn.Linear(width, outputs)

    def pool(self, hidden: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        scores = self.score(self.content(hidden).tanh() * self.gate(hidden).sigmoid())[:, 0]
        attention = scores.where(mask, -torch.inf).softmax(dim=1)
        return self.prior + self.classify_bag(attention @ hidden), attention.sum(dim=0)

    def loss(self, tiles: Tensor, mask: Tensor, targets: Targets) -> Tensor:
        hidden = self.embed(tiles)
        logits, attention = self.pool(hidden, mask)
        instances = instance_loss(self.classify_tile(hidden), attention, mask, targets.group)
        return BAG_SHARE * targets.loss(logits) + (1 - BAG_SHARE) * instances


def instance_loss(evidence: Tensor, attention: Tensor, mask: Tensor, group: Tensor) -> Tensor:
    """The smooth SVM loss of each tile's evidence for each group, on pseudo-labels.

    The most attended tiles are for the bag's own group and against the others. The least attended
    are against its own. A small bag gives half of its tiles to each end.
    """
    rank = attention.where(mask, -1).argsort(dim=1, descending=True, stable=True).argsort()
    size = mask.sum(dim=1, keepdim=True)
    taken = (size // 2).clamp(max=EXTREME_TILES)
    highest, lowest = (rank < taken)[..., None], (mask & (rank >= size - taken))[..., None]
    own = one_hot(group, evidence.shape[1])[:, None].bool()
    labelled = highest | (lowest & own)
    losses = softplus(1 - torch.where(highest & own, evidence, -evidence)) * labelled
    return (losses.sum(dim=1) / labelled.sum(dim=1).clamp(min=1)).mean(dim=1)
