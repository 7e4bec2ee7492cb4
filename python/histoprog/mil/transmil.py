"""TransMIL (Shao et al., 2021)."""

from math import isqrt

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad

from histoprog.mil.network import Network
from histoprog.mil.nystrom import nystrom_attention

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
