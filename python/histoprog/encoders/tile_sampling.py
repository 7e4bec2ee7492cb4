"""Take a random sample of a slide's tiles, so that training never opens a slide."""

from contextlib import suppress
from pathlib import Path

import imagecodecs

from histoprog.encoders.stain import slide_normaliser
from histoprog.formats.embeddings import Stain
from histoprog.formats.masks import Tiles
from histoprog.formats.pretraining import TileSample
from histoprog.seeding import generator
from histoprog.slides.reader import UnreadableRegionError, open_slide

_QUALITY = 95


def sample_slide(
    path: Path, mpp: float | None, tiles: Tiles, quota: int, stain: Stain, seed: int, name: str
) -> TileSample:
    chosen = generator(seed, "harvest", name).permutation(len(tiles.coords)) < quota
    side, px, jpegs = tiles.header.side, tiles.header.tiling.tile_px, []
    with open_slide(path, mpp, icc=tiles.header.qc.icc, core=tiles.header.core) as slide:
        normalise = slide_normaliser(stain, slide, tiles)
        for x, y in tiles.coords[chosen].tolist():
            with suppress(UnreadableRegionError):
                pixels = normalise(slide.read((x, y, side, side), (px, px)))
                jpegs.append(bytes(imagecodecs.jpeg8_encode(pixels, _QUALITY, subsampling="444")))
    return TileSample(tiles.header.tiling, jpegs)
