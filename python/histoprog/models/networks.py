"""The attention networks, CLAM, DSMIL and TransMIL, and their losses."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from math import isqrt
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import (
    adaptive_avg_pool2d,
    conv2d,
    one_hot,
    pad,
    scaled_dot_product_attention,
    softplus,
)

from histoprog.formats.arrays import Integers

DROPOUT = 0.25


@dataclass(frozen=True)
class Targets:
    """An endpoint's labels of the bags, on the device, with its loss."""

    values: Tensor
    group: Tensor
    cost: Callable[[Tensor, Tensor], Tensor]

    def __getitem__(self, rows: Integers) -> Self:
        return type(self)(self.values[rows], self.group[rows], self.cost)

    def loss(self, logits: Tensor) -> Tensor:
        return self.cost(logits, self.values)


class Network(nn.Module, ABC):
    """Embeds tiles one by one, and then pools them.

    The tiles of several bags come end to end, and a mask of bags × tiles marks each one's.
    """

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


# CLAM with a single branch (Lu et al., 2021).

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


# The dual-stream aggregator of DSMIL (Li, Li and Eliceiri, 2021).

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


# Self-attention in linear time and memory (Xiong et al., 2021).

LANDMARKS = 256
INVERSE_STEPS = 6
EXACT_TOKENS_PER_LANDMARK = 8
"""Up to here, exact attention takes less arithmetic than the approximation does."""


def nystrom_attention(
    queries: Tensor, keys: Tensor, values: Tensor, landmarks: int = LANDMARKS
) -> Tensor:
    """Each is bags × heads × tokens × numbers."""
    tokens, width = queries.shape[2:]
    if tokens <= EXACT_TOKENS_PER_LANDMARK * landmarks:
        return scaled_dot_product_attention(queries, keys, values)
    few_queries, few_keys = (adaptive_avg_pool2d(x, (landmarks, width)) for x in (queries, keys))
    between = (few_queries @ few_keys.mT / width**0.5).softmax(dim=-1)
    gathered = scaled_dot_product_attention(few_queries, keys, values)
    spread = pseudo_inverse(between) @ gathered
    # Landmarks would dilute a rare tile, and one exact row, for the class token, costs little.
    first = scaled_dot_product_attention(queries[:, :, :1], keys, values)
    return torch.cat([first, scaled_dot_product_attention(queries[:, :, 1:], few_keys, spread)], 2)


def pseudo_inverse(matrices: Tensor) -> Tensor:
    """The paper's iteration, for rows that sum to 1. Each matrix starts from its own norm."""
    identity = torch.eye(matrices.shape[-1], device=matrices.device)
    inverse = matrices.mT / matrices.sum(dim=-2, keepdim=True).amax(dim=-1, keepdim=True)
    for _ in range(INVERSE_STEPS):
        near = matrices @ inverse
        inverse = inverse @ (13 * identity - near @ (15 * identity - near @ (7 * identity - near)))
        inverse = inverse / 4
    return inverse


# TransMIL (Shao et al., 2021).

HEADS = 8
KERNELS = (7, 5, 3)


class AttentionLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.query, self.key, self.value = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.mix = nn.Linear(width, width)

    def forward(self, tokens: Tensor, lengths: list[int]) -> Tensor:
        normal = self.norm(tokens)
        parts = (
            part(normal).view(1, len(tokens), HEADS, -1).split(lengths, dim=1)
            for part in (self.query, self.key, self.value)
        )
        gathered = [
            nystrom_attention(*(part.transpose(1, 2) for part in bag)).transpose(1, 2)
            for bag in zip(*parts, strict=True)
        ]
        change: Tensor = self.mix(torch.cat(gathered, dim=1).view(tokens.shape))
        return tokens + change

    def first_tokens(self, bags: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """What the layer makes of each bag's first token alone, and its heads' scores.

        One query needs no approximation. Multiplying from its side spares every key and value.
        """
        firsts = torch.stack([bag[0] for bag in bags])
        queries = self.query(self.norm(firsts)).view(len(bags), HEADS, -1)
        key, value = (part.weight.view(*queries.shape[1:], -1) for part in (self.key, self.value))
        probes = torch.einsum("bhd,hdw->bhw", queries / queries.shape[2] ** 0.5, key)
        scores, means = [], []
        for probe, normal in zip(probes, map(self.norm, bags), strict=True):
            scores.append(probe @ normal.T)
            means.append(scores[-1].softmax(dim=1) @ normal)
        gathered = torch.einsum("bhw,hdw->bhd", torch.stack(means), value)
        return firsts + self.mix(gathered.flatten(1)), scores


class PyramidPositions(nn.Module):
    """PPEG: adds three depthwise convolutions of the tiles, laid out in a square."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.kernels = nn.ParameterList(
            nn.init.uniform_(torch.empty(width, 1, side, side), -1 / side, 1 / side)
            for side in KERNELS
        )

    def forward(self, tokens: Tensor, lengths: list[int]) -> list[Tensor]:
        # A sum of convolutions is one convolution, with the sum of the kernels.
        padded = [pad(k, [(KERNELS[0] - k.shape[2]) // 2] * 4) for k in self.kernels]
        kernel = torch.stack(padded).sum(dim=0)
        bags = []
        for bag in tokens.split_with_sizes(lengths):
            side = isqrt(len(bag) - 1)
            square = bag[1:].view(1, side, side, -1).permute(0, 3, 1, 2)
            near = conv2d(square, kernel, padding=KERNELS[0] // 2, groups=len(kernel))
            bags.append(bag + pad(near.view(len(kernel), -1).T, [0, 0, 1, 0]))
        return bags


class TransMil(Network):
    learning_rate = 1e-4

    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__(inputs, width, outputs)
        self.class_token = nn.Parameter(0.02 * torch.randn(1, width))
        self.first = AttentionLayer(width)
        self.positions = PyramidPositions(width)
        self.second = AttentionLayer(width)
        last = nn.Linear(width, outputs)
        # After a normalisation, random weights would start every bag far from the base rates.
        nn.init.zeros_(last.weight)
        self.classify_bag = nn.Sequential(nn.LayerNorm(width), last)

    def pool(self, hidden: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        bags = hidden.split_with_sizes(mask.sum(dim=1).tolist())
        tokens = [
            torch.cat([self.class_token, bag[fill_square(len(bag), bag.device)]]) for bag in bags
        ]
        lengths = [len(each) for each in tokens]
        placed = self.positions(self.first(torch.cat(tokens), lengths), lengths)
        summaries, late = self.second.first_tokens(placed)
        # By the second layer, what marks a tile has spread to others, so the first counts too.
        _, early = self.first.first_tokens(tokens)
        attention = [
            torch.cat(heads)[:, 1 : 1 + len(bag)].softmax(dim=1).mean(dim=0)
            for bag, *heads in zip(bags, early, late, strict=True)
        ]
        return self.prior + self.classify_bag(summaries), torch.cat(attention)


def fill_square(tiles: int, device: torch.device) -> Tensor:
    """The tile at each place of the smallest square that holds all; the first ones come twice."""
    return torch.arange((isqrt(tiles - 1) + 1) ** 2, device=device) % tiles
