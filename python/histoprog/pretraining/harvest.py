"""Take a random sample of a slide's tiles, so that training never opens a slide."""

from contextlib import suppress
from pathlib import Path

import imagecodecs
import numpy as np

from histoprog.artefacts.encoder import Stain
from histoprog.artefacts.pretraining import Harvest
from histoprog.artefacts.tiles import Tiles
from histoprog.encoders.stain import slide_normaliser
from histoprog.slides.reader import UnreadableRegionError, open_slide

_QUALITY = 95


def harvest_slide(
    path: Path, mpp: float | None, tiles: Tiles, quota: int, stain: Stain, rng: np.random.Generator
) -> Harvest:
    chosen = rng.permutation(len(tiles.coords)) < quota
    side, px, jpegs = tiles.header.side, tiles.header.tiling.tile_px, []
    with open_slide(path, mpp, icc=tiles.header.qc.icc, core=tiles.header.core) as slide:
        normalise = slide_normaliser(stain, slide, tiles)
        for x, y in tiles.coords[chosen].tolist():
            with suppress(UnreadableRegionError):
                pixels = normalise(slide.read((x, y, side, side), (px, px)))
                jpegs.append(bytes(imagecodecs.jpeg8_encode(pixels, _QUALITY, subsampling="444")))
    return Harvest(tiles.header.tiling, jpegs)
