"""Take a random sample of a slide's tiles, so that training never opens a slide."""

from pathlib import Path

import imagecodecs

from histoprog.encoders.stain import slide_normaliser
from histoprog.formats.embeddings import Stain
from histoprog.formats.masks import Tiles
from histoprog.formats.pretraining import TileSample
from histoprog.seeding import generator
from histoprog.slides.reader import read_tiles, reopen_tiled

_QUALITY = 95


def sample_slide(
    path: Path, mpp: float | None, tiles: Tiles, quota: int, stain: Stain, seed: int, name: str
) -> TileSample:
    # Another word here would draw other tiles for the same seed.
    chosen = generator(seed, "harvest", name).permutation(len(tiles.coords)) < quota
    side, px = tiles.header.side, tiles.header.tiling.tile_px
    with reopen_tiled(path, mpp, tiles.header) as slide:
        normalise = slide_normaliser(stain, slide, tiles)
        jpegs = [
            bytes(imagecodecs.jpeg8_encode(normalise(tile), _QUALITY, subsampling="444"))
            for _, tile in read_tiles(slide, tiles.coords[chosen], side, px)
        ]
    return TileSample(tiles.header.tiling, jpegs)
