"""The exact search for neighbours through torch, for a GPU."""

import numpy as np
import torch

from histoprog.atlas.neighbours import Neighbours
from histoprog.formats.arrays import Floats, Integers

_DISTANCES_AT_ONCE = 2**28
"""A gigabyte."""


def exact_on(
    device: str,
    points: Floats,
    k: int,
    seed: int,
    threads: int,
    kin: Integers | None = None,
    at_once: int = _DISTANCES_AT_ONCE,
) -> Neighbours:
    centred = np.asarray(points - points.mean(axis=0, dtype=np.float64), np.float32)
    tiles = torch.from_numpy(centred).to(device)
    squares = tiles.square().sum(dim=1)
    indices = torch.empty((len(tiles), k), dtype=torch.int32, device=device)
    distances = torch.empty((len(tiles), k), device=device)
    groups = None if kin is None else torch.from_numpy(kin).to(device)
    step = max(1, at_once // len(tiles))
    for start in range(0, len(tiles), step):
        rows = slice(start, start + step)
        remoteness = torch.addmm(squares, tiles[rows], tiles.T, alpha=-2)
        if groups is not None:
            remoteness += (groups[rows, None] == groups) * (4 * squares.max())
        remoteness.diagonal(start).fill_(torch.inf)
        least, indices[rows] = remoteness.topk(k, largest=False)
        distances[rows] = (least + squares[rows, None]).clamp(min=0).sqrt()
    return indices.cpu().numpy(), distances.cpu().numpy()
