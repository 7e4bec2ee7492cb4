"""TransMIL (Shao et al., 2021)."""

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

    def forward(self, tokens: Tensor) -> Tensor:
        normal = self.norm(tokens)
        queries, keys, values = (
            part(normal).unflatten(2, (HEADS, -1)).transpose(1, 2)
            for part in (self.query, self.key, self.value)
        )
        gathered = nystrom_attention(queries, keys, values)
        change: Tensor = self.mix(gathered.transpose(1, 2).flatten(2))
        return tokens + change

    def first_token(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """What the layer makes of the first token alone, and each head's scores for every token.

        One query needs no approximation. Multiplying from its side spares every key and value.
        """
        normal = self.norm(tokens)
        query = self.query(normal[:, 0]).unflatten(1, (HEADS, -1))
        key, value = (part.weight.view(*query.shape[1:], -1) for part in (self.key, self.value))
        scores = torch.einsum("bhd,hdw->bhw", query, key) @ normal.mT / query.shape[2] ** 0.5
        gathered = torch.einsum("bhw,hdw->bhd", scores.softmax(dim=2) @ normal, value)
        return tokens[:, 0] + self.mix(gathered.flatten(1)), scores


class PyramidPositions(nn.Module):
    """PPEG: adds three depthwise convolutions of the tiles, laid out in a square."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.kernels = nn.ParameterList(
            nn.init.uniform_(torch.empty(width, 1, side, side), -1 / side, 1 / side)
            for side in KERNELS
        )

    def forward(self, tokens: Tensor, side: int) -> Tensor:
        # A sum of convolutions is one convolution, with the sum of the kernels.
        padded = [pad(k, [(KERNELS[0] - k.shape[2]) // 2] * 4) for k in self.kernels]
        kernel = torch.stack(padded).sum(dim=0)
        square = tokens[:, 1:].view(len(tokens), side, side, -1).permute(0, 3, 1, 2)
        square = square + conv2d(square, kernel, padding=KERNELS[0] // 2, groups=len(kernel))
        return torch.cat([tokens[:, :1], square.flatten(2).mT], dim=1)


class TransMil(Network):
    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__(inputs, width, outputs)
        self.class_token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.first = AttentionLayer(width)
        self.positions = PyramidPositions(width)
        self.second = AttentionLayer(width)
        self.classify_bag = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, outputs))

    def pool(self, hidden: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        sizes = mask.sum(dim=1, keepdim=True)
        sides = sizes[:, 0].double().sqrt().ceil().long()
        logits = hidden.new_zeros(len(hidden), len(self.prior))
        attention = hidden.new_zeros(mask.shape)
        for side in sorted(set(sides.tolist())):
            rows = (sides == side).nonzero()
            # A bag's first tiles are repeated to fill its square, which leaves no padding to mask.
            tiles = torch.arange(side**2, device=mask.device) % sizes[rows[:, 0]]
            logits[rows[:, 0]], weights = self._pool_squares(hidden[rows, tiles], side)
            attention.index_put_((rows, tiles), weights.detach(), accumulate=True)
        return logits, attention

    def _pool_squares(self, hidden: Tensor, side: int) -> tuple[Tensor, Tensor]:
        tokens = torch.cat([self.class_token.expand(len(hidden), -1, -1), hidden], dim=1)
        summary, scores = self.second.first_token(self.positions(self.first(tokens), side))
        return self.prior + self.classify_bag(summary), scores[..., 1:].softmax(dim=2).mean(dim=1)
