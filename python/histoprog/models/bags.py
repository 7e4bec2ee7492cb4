"""Read the tiles that an attention network uses, and no others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import Self

import numpy as np
import torch
from torch import Tensor

from histoprog.formats.arrays import Floats, Integers
from histoprog.formats.embeddings import BLOCK_ROWS, Embeddings
from histoprog.formats.rows import StoredRows

MEMORY_BYTES = 2**30
PART_TILES = 4096
MEASURED_TILES = 256
"""Of each bag, for the features' centre and scale."""


@dataclass(frozen=True, eq=False)
class Slide:
    """Its tiles come as they were stored, which may be in float16."""

    embeddings: Embeddings
    stored: StoredRows
    held: Floats | None = None

    @classmethod
    def of(cls, embeddings: Embeddings) -> Self:
        return cls(embeddings, embeddings.stored())

    @property
    def tiles(self) -> int:
        return self.embeddings.tiles

    @cached_property
    def fingerprint(self) -> str:
        return self.embeddings.fingerprint()

    def read(self, chosen: Integers | slice) -> Floats:
        return self.stored.read(chosen) if self.held is None else self.held[chosen]


Bag = Sequence[Slide]
"""One slide, or all of a patient's slides, taken as one bag in that order."""


def in_memory(slides: Sequence[Slide], most_tiles: float = inf) -> list[Slide]:
    """Hold as many as there is room for, of those with few enough tiles. It changes no result."""
    room, found = MEMORY_BYTES, []
    for slide in slides:
        size = slide.tiles * slide.stored.width * slide.stored.dtype.itemsize
        fits = slide.held is None and slide.tiles <= most_tiles and size <= room
        found.append(replace(slide, held=slide.read(slice(None))) if fits else slide)
        room -= size * fits
    return found


def check_bag(bag: Bag, width: int) -> None:
    if not sum(slide.tiles for slide in bag):
        raise ValueError("A bag holds no tiles. Leave out the slides that have none.")
    for each in (slide.embeddings for slide in bag):
        if each.header.origin.width != width:
            raise ValueError(
                f"{each.path.name} has {each.header.origin}, where the network takes {width}. "
                "Embed every slide with the same encoder."
            )


def blocks_of(bag: Bag) -> Iterator[Floats]:
    for slide in bag:
        for start in range(0, slide.tiles, BLOCK_ROWS):
            yield slide.read(slice(start, start + BLOCK_ROWS))


class BagReader:
    """Draws at most `most_tiles` from a bag."""

    def __init__(self, bags: Sequence[Bag], most_tiles: int) -> None:
        self.bags = bags
        self.width = bags[0][0].stored.width
        for bag in bags:
            check_bag(bag, self.width)
        self.tiles = np.array([sum(slide.tiles for slide in bag) for bag in bags])
        self.drawn = np.minimum(self.tiles, most_tiles)

    def draw(self, row: int, rng: np.random.Generator) -> Floats:
        """A random sample of the bag, in the bag's order."""
        bag, tiles = self.bags[row], self.tiles[row]
        if self.drawn[row] == tiles:
            return _joined([slide.read(slice(None)) for slide in bag])
        chosen = np.sort(rng.choice(tiles, self.drawn[row], replace=False, shuffle=False))
        ends = np.cumsum([slide.tiles for slide in bag])
        shares = zip(bag, np.split(chosen, np.searchsorted(chosen, ends[:-1])), ends, strict=True)
        return _joined([slide.read(own - (end - slide.tiles)) for slide, own, end in shares])

    def parts(
        self, rows: Integers, rng: np.random.Generator, device: str
    ) -> Iterator[tuple[Integers, Tensor, Tensor]]:
        """Yield rows, tiles and mask in parts, whose memory does not grow with the batch."""
        part_of = (np.cumsum(self.drawn[rows]) - 1) // PART_TILES
        for part in np.split(rows, np.flatnonzero(np.diff(part_of)) + 1):
            tiles, mask = pack([self.draw(row, rng) for row in part])
            yield part, tiles.to(device), mask.to(device)

    def moments(self, rng: np.random.Generator) -> Floats:
        """Each bag's mean and mean square of every feature, from a few of its tiles."""
        few = BagReader(self.bags, MEASURED_TILES)
        draws = (few.draw(row, rng).astype(np.float64) for row in range(len(self.bags)))
        return np.array([(x.mean(axis=0), np.square(x).mean(axis=0)) for x in draws])


def pack(bags: Sequence[Floats]) -> tuple[Tensor, Tensor]:
    """Join the bags' tiles end to end, with a mask of bags × tiles that marks each bag's own."""
    mask = np.eye(len(bags), dtype=bool).repeat([len(bag) for bag in bags], axis=1)
    return torch.from_numpy(_joined(bags)), torch.from_numpy(mask)


def _joined(parts: Sequence[Floats]) -> Floats:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
