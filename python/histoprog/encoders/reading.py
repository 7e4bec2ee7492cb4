"""A slide's tiles in batches, without the corrupt ones, and with a few kept as pictures."""

from collections.abc import Iterator

import numpy as np

from histoprog.artefacts.arrays import Integers, Pixels
from histoprog.artefacts.crops import Caption, Crop, to_jpeg
from histoprog.artefacts.tiles import Tiles
from histoprog.encoders.pictured import pictured_rows
from histoprog.encoders.stain import Normaliser
from histoprog.slides.reader import Slide, UnreadableRegionError


class Reading:
    """Several threads may read at once, each its own rows of the grid from its own open slide."""

    def __init__(self, key: str, tiles: Tiles, normalise: Normaliser) -> None:
        self._key, self._tiles, self._normalise = key, tiles, normalise
        self._pictured = pictured_rows(key, len(tiles.coords))
        self._readable = np.zeros(len(tiles.coords), bool)
        self._jpegs: dict[int, bytes] = {}

    def batches(self, slide: Slide, rows: range, size: int) -> Iterator[tuple[Pixels, Integers]]:
        """Yield tiles with their coordinates."""
        coords, side = self._tiles.coords, self._tiles.header.side
        px = self._tiles.header.tiling.tile_px
        for start in range(0, len(rows), size):
            pixels, kept = [], []
            for row in rows[start : start + size]:
                x, y = coords[row].tolist()
                try:
                    tile = slide.read((x, y, side, side), (px, px))
                except UnreadableRegionError:
                    continue
                if self._pictured[row]:
                    self._jpegs[row] = to_jpeg(tile)
                pixels.append(self._normalise(tile))
                kept.append(row)
            if kept:
                self._readable[kept] = True
                yield np.stack(pixels), coords[kept]

    def crops(self) -> list[Crop]:
        """Once every row is read. They are numbered among the readable tiles."""
        numbers = (np.cumsum(self._readable) - 1).tolist()
        return [
            Crop(Caption(key=self._key, row=numbers[row]), jpeg)
            for row, jpeg in sorted(self._jpegs.items())
        ]
