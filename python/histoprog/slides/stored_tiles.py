"""The fast path: decode each tile that a TIFF stores once, and cut boxes out of those."""

from collections import OrderedDict
from dataclasses import dataclass, replace
from itertools import product
from typing import BinaryIO

import numpy as np

from histoprog.artefacts.arrays import Pixels
from histoprog.slides.levels import Box, Level, overlap, within
from histoprog.slides.tiff_grids import Grid

# One row of stored tiles across 90,000 px.
_CACHE_BYTES = 64 * 2**20

_Cache = OrderedDict[tuple[Grid, int, int], Pixels]


def read_directly(
    file: BinaryIO, grids: list[Grid], levels: list[Level], vendor: str
) -> list[Level]:
    """The same levels, each read from its stored tiles if one of the grids holds them."""
    by_size = {(grid.width, grid.height): grid for grid in grids}
    cache = _Cache()
    direct = list(levels)
    for index, level in enumerate(levels):
        if grid := by_size.get((level.width, level.height)):
            direct[index] = replace(level, read=_StoredTiles(file, grid, level, cache).read)
            # Aperio's scanners can garble what they shrink from a missing tile, and OpenSlide
            # redraws those parts of the coarser levels.
            if vendor == "aperio" and not grid.lengths.all():
                break
    return direct


@dataclass(frozen=True)
class _StoredTiles:
    file: BinaryIO
    grid: Grid
    general: Level
    """Has the last word on a tile that is missing or looks damaged."""
    cache: _Cache
    """Shared by a slide's levels, with the tile that is least likely to be needed again first."""

    def read(self, box: Box) -> Pixels:
        x, y, width, height = box
        wide, tall = self.grid.tile_width, self.grid.tile_height
        rows = range(y // tall, (y + height - 1) // tall + 1)
        columns = range(x // wide, (x + width - 1) // wide + 1)
        # Keep a whole band, so that its last row is still there when the next band starts on it.
        band = (len(rows) + 2) * self.grid.offsets.shape[1]
        capacity = min(band, _CACHE_BYTES // (3 * wide * tall))
        pixels = np.empty((height, width, 3), np.uint8)
        for row, column in product(rows, columns):
            place = column * wide, row * tall, wide, tall
            key = self.grid, row, column
            tile = self.cache.pop(key) if key in self.cache else self._load(row, column, place)
            self.cache[key] = tile
            # Reading row by row comes back only to tiles that jut out below or to the right.
            if (row + 1) * tall <= y + height and (column + 1) * wide <= x + width:
                self.cache.move_to_end(key, last=False)
            while len(self.cache) > capacity:
                self.cache.popitem(last=False)
            part = overlap(place, box)
            pixels[within(part, box)] = tile[within(part, place)]
        return pixels

    def _load(self, row: int, column: int, place: Box) -> Pixels:
        if length := int(self.grid.lengths[row, column]):
            self.file.seek(int(self.grid.offsets[row, column]))
            if (tile := self.grid.decode(self.file.read(length))) is not None:
                return tile
        return self.general.read(overlap(place, (0, 0, self.grid.width, self.grid.height)))
