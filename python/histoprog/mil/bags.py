"""Bags of tiles, read from disk as they are needed."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from histoprog.artefacts.arrays import Floats, Integers
from histoprog.artefacts.embeddings import Embeddings
from histoprog.models.tuning import floored

Bag = Sequence[Embeddings]
"""One slide, or all of a patient's slides, taken as one bag in that order."""

CACHE_BYTES = 2**29
PART_TILES = 4096


def check_bag(bag: Bag, width: int) -> None:
    if not sum(slide.tiles for slide in bag):
        raise ValueError("A bag holds no tiles. Leave out the slides that have none.")
    for slide in bag:
        if slide.header.origin.width != width:
            raise ValueError(
                f"{slide.path.name} has {slide.header.origin}, where the network takes {width}. "
                "Embed every slide with the same encoder."
            )


def blocks_of(bag: Bag) -> Iterator[Floats]:
    return (block for slide in bag for block in slide.blocks())


def rows_of(bag: Bag, chosen: Integers) -> Floats:
    """The chosen tiles, which are numbered through the whole bag and sorted."""
    ends = np.cumsum([slide.tiles for slide in bag])
    shares = np.split(chosen, np.searchsorted(chosen, ends[:-1]))
    slides = zip(bag, shares, ends, strict=True)
    return np.concatenate([slide.rows(own - (end - slide.tiles)) for slide, own, end in slides])


class BagReader:
    """Draws at most `most_tiles` from a bag. What is cached changes no result."""

    def __init__(self, bags: Sequence[Bag], most_tiles: int) -> None:
        self.bags = bags
        self.width = bags[0][0].header.origin.width
        for bag in bags:
            check_bag(bag, self.width)
        self.tiles = np.array([sum(slide.tiles for slide in bag) for bag in bags])
        self.drawn = np.minimum(self.tiles, most_tiles)
        self.cache: dict[int, Floats] = {}
        self.room = CACHE_BYTES // (4 * self.width)

    def draw(self, row: int, rng: np.random.Generator) -> Floats:
        """A random sample of the bag, in the bag's order."""
        tiles = self.tiles[row]
        chosen = np.sort(rng.choice(tiles, self.drawn[row], replace=False, shuffle=False))
        # Each epoch reads every bag once, so evicting one bag for another would gain nothing.
        if row not in self.cache and tiles <= self.room:
            self.cache[row] = np.concatenate(list(blocks_of(self.bags[row])))
            self.room -= tiles
        return self.cache[row][chosen] if row in self.cache else rows_of(self.bags[row], chosen)

    def parts(
        self, rows: Integers, rng: np.random.Generator, device: str
    ) -> Iterator[tuple[Integers, Tensor, Tensor]]:
        """Yield rows, tiles and mask in parts, whose memory does not grow with the batch."""
        part_of = (np.cumsum(self.drawn[rows]) - 1) // PART_TILES
        for part in np.split(rows, np.flatnonzero(np.diff(part_of)) + 1):
            tiles, mask = pack([self.draw(row, rng) for row in part])
            yield part, tiles.to(device), mask.to(device)

    def moments(self, rows: Integers, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """The centre and scale of the tiles, with every bag counting the same."""
        sums = np.zeros((2, self.width))
        for row in rows:
            tiles = self.draw(row, rng).astype(np.float64)
            sums += tiles.mean(axis=0), np.square(tiles).mean(axis=0)
        centre, square = sums / len(rows)
        spread = floored(np.sqrt(np.maximum(square - centre**2, 0)))
        return centre, np.where(spread > 1e-6 * np.abs(centre), spread, 1)


def pack(bags: Sequence[Floats]) -> tuple[Tensor, Tensor]:
    """Join the bags' tiles end to end, with a mask of bags × tiles that marks each bag's own."""
    mask = np.eye(len(bags), dtype=bool).repeat([len(bag) for bag in bags], axis=1)
    return torch.from_numpy(np.concatenate(bags)), torch.from_numpy(mask)
