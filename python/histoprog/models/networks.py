"""The attention networks, CLAM, DSMIL and TransMIL, and their losses."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from math import ceil, isqrt
from typing import Self

import numpy as np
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

from histoprog.devices import has_fast_bfloat16
from histoprog.formats.arrays import Integers

DROPOUT = 0.25
BLOCK_TILES = 128
"""Tiles are standardised this many at a time, so that they stay in the CPU's cache."""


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
        # Stored weights know the linear layer as the second of these.
        self.project = nn.Sequential(nn.Identity(), nn.Linear(inputs, width), nn.ReLU())

    def embed(self, tiles: Tensor) -> Tensor:
        """The tiles may be float16."""
        if self.training:
            return self._embed_with_dropout(tiles)
        blocks = torch.split(tiles, 4 * BLOCK_TILES)
        return torch.cat([self.project((block - self.centre) / self.scale) for block in blocks])

    def _embed_with_dropout(self, tiles: Tensor) -> Tensor:
        # Drawing anew for every tile would cost more than the rest of a step, so blocks share one.
        kept = torch.rand(BLOCK_TILES, len(self.scale), device=tiles.device).ge_(DROPOUT)
        kept /= (1 - DROPOUT) * self.scale
        half = tiles.is_cpu and has_fast_bfloat16()
        # Whole blocks, since a kernel for bfloat16 is compiled for each shape that it meets.
        shape = ceil(len(tiles) / BLOCK_TILES), *kept.shape
        standard = kept.new_empty(shape, dtype=torch.bfloat16 if half else torch.float32)
        standard[-1] = 0
        for block, out in zip(torch.split(tiles, BLOCK_TILES), standard, strict=True):
            out[: len(block)] = (block - self.centre).mul_(kept[: len(block)])
        with torch.autocast("cpu", torch.bfloat16, enabled=half):
            hidden: Tensor = self.project(standard.flatten(0, 1))
        return hidden[: len(tiles)].float()

    @abstractmethod
    def pool(self, hidden: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return each bag's logits, and each tile's attention, which sums to 1 within a bag."""

    def forward(self, tiles: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        return self.pool(self.embed(tiles), mask)

    def logits(self, tiles: Tensor, mask: Tensor) -> Tensor:
        return self.forward(tiles, mask)[0]

    def loss(self, tiles: Tensor, mask: Tensor, targets: Targets) -> Tensor:
        """What training minimises, for each bag."""
        return targets.loss(self.logits(tiles, mask))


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
    most = min(EXTREME_TILES, len(attention))
    highest = evidence[attention.where(mask, -1).topk(most).indices]
    lowest = evidence[attention.where(mask, 2).topk(most, largest=False).indices]
    own = one_hot(group, evidence.shape[1])[:, None].bool()
    losses = softplus(1 - torch.where(own, highest, -highest)) + softplus(1 + lowest) * own
    taken = torch.arange(most, device=mask.device)[:, None] < mask.sum(dim=1)[:, None, None] // 2
    labelled = (taken * (1 + own)).sum(dim=1)
    return ((losses * taken).sum(dim=1) / labelled.clamp(min=1)).mean(dim=1)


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

    def first_tokens(self, tokens: Tensor, lengths: list[int]) -> tuple[Tensor, Tensor]:
        """What the layer makes of each bag's first token alone, and its heads' scores.

        One query needs no approximation. Multiplying from its side spares every key and value.
        The scores are bags × heads × the tokens of the longest bag.
        """
        sizes = torch.tensor(lengths, device=tokens.device)
        starts, places = sizes.cumsum(0) - sizes, torch.arange(max(lengths), device=tokens.device)
        inside = places < sizes[:, None]
        rows = (starts[:, None] + places * inside).flatten()
        normal = self.norm(tokens).index_select(0, rows).unflatten(0, inside.shape)
        firsts = tokens.index_select(0, starts)
        queries = self.query(self.norm(firsts)).view(len(lengths), HEADS, -1)
        key, value = (part.weight.view(*queries.shape[1:], -1) for part in (self.key, self.value))
        probes = torch.einsum("bhd,hdw->bhw", queries / queries.shape[2] ** 0.5, key)
        scores = (normal @ probes.mT).mT.where(inside[:, None], -torch.inf)
        gathered = torch.einsum("bhw,hdw->bhd", scores.softmax(dim=2) @ normal, value)
        return firsts + self.mix(gathered.flatten(1)), scores


class PyramidPositions(nn.Module):
    """PPEG: adds three depthwise convolutions of the tiles, laid out in a square."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.kernels = nn.ParameterList(
            nn.init.uniform_(torch.empty(width, 1, side, side), -1 / side, 1 / side)
            for side in KERNELS
        )

    def forward(self, tokens: Tensor, lengths: list[int]) -> Tensor:
        """One convolution serves all the squares, which lie in a column with zeros between."""
        # A sum of convolutions is one convolution, with the sum of the kernels.
        padded = [pad(k, [(KERNELS[0] - k.shape[2]) // 2] * 4) for k in self.kernels]
        kernel, reach = torch.stack(padded).sum(dim=0), KERNELS[0] // 2
        sides = [isqrt(length - 1) for length in lengths]
        *tops, height = accumulate((side + reach for side in sides), initial=0)
        # Rounded up, since a kernel is compiled for each shape that it meets.
        filled = np.zeros((8 * ceil(height / 8), max(sides)), bool)
        for top, side in zip(tops, sides, strict=True):
            filled[top : top + side, :side] = True
        tiles = np.delete(np.arange(len(tokens)), np.cumsum(lengths) - lengths)
        rows, cells = (
            torch.from_numpy(a).to(tokens.device) for a in (tiles, np.flatnonzero(filled))
        )
        column = tokens.new_zeros(filled.size, len(kernel))
        column.index_add_(0, cells, tokens.index_select(0, rows))
        picture = column.view(1, *filled.shape, -1).permute(0, 3, 1, 2)
        near = conv2d(picture, kernel, padding=reach, groups=len(kernel)).permute(0, 2, 3, 1)
        return tokens.index_add(0, rows, near.reshape(column.shape).index_select(0, cells))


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

    def tokens(self, hidden: Tensor, sizes: list[int]) -> tuple[Tensor, list[int]]:
        """Each bag's class token and square of tiles, end to end, and how many each bag has."""
        firsts = accumulate(sizes[:-1], initial=1)
        bags = [np.append(0, at + fill_square(n)) for at, n in zip(firsts, sizes, strict=True)]
        rows = torch.from_numpy(np.concatenate(bags)).to(hidden.device)
        return torch.cat([self.class_token, hidden]).index_select(0, rows), list(map(len, bags))

    def classify(self, tokens: Tensor, lengths: list[int]) -> tuple[Tensor, Tensor]:
        """The logits, and the scores of the second layer."""
        placed = self.positions(self.first(tokens, lengths), lengths)
        summaries, scores = self.second.first_tokens(placed, lengths)
        return self.prior + self.classify_bag(summaries), scores

    def logits(self, tiles: Tensor, mask: Tensor) -> Tensor:
        return self.classify(*self.tokens(self.embed(tiles), mask.sum(dim=1).tolist()))[0]

    def pool(self, hidden: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        sizes = mask.sum(dim=1).tolist()
        tokens, lengths = self.tokens(hidden, sizes)
        logits, late = self.classify(tokens, lengths)
        # By the second layer, what marks a tile has spread to others, so the first counts too.
        _, early = self.first.first_tokens(tokens, lengths)
        attention = [
            heads[:, 1 : 1 + size].softmax(dim=1).mean(dim=0)
            for size, heads in zip(sizes, torch.cat([early, late], dim=1), strict=True)
        ]
        return logits, torch.cat(attention)


def fill_square(tiles: int) -> Integers:
    """The tile at each place of the smallest square that holds all; the first ones come twice."""
    return np.arange((isqrt(tiles - 1) + 1) ** 2) % tiles
