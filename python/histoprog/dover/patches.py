"""The tiles of one specimen that regions may be learned from."""

import numpy as np

from histoprog.formats.arrays import Floats, Integers
from histoprog.formats.embeddings import Embeddings
from histoprog.formats.regions import Patches
from histoprog.seeding import generator
from histoprog.slides.reader import Slide, read_tiles

PATCH_PX = 128
_CORE_UM = 600
_REGIONS_PER_SLIDE = 4
_MOST_PER_SPECIMEN = 64


def cut_patches(key: str, slide: Slide, nuclei: Embeddings, *, core: bool) -> Patches:
    """Take a core's or an annotation's tiles, or else those of a few core-sized regions."""
    rng, coords, side = generator(0, "patches", key), nuclei.coords(), nuclei.header.side or 0
    rows = np.arange(len(coords)) if core else sample_regions(coords * slide.mpp, rng)
    rows = np.sort(rng.permutation(rows)[:_MOST_PER_SPECIMEN])
    pixels = {rows[n]: tile for n, tile in read_tiles(slide, coords[rows], side, PATCH_PX)}
    order = rng.permutation(np.array(list(pixels), int))
    stacked = np.array([pixels[row] for row in order], np.uint8).reshape(-1, PATCH_PX, PATCH_PX, 3)
    return Patches(nuclei.header.origin, nuclei.rows(order), stacked, coords[order])


def sample_regions(places_um: Floats, rng: np.random.Generator) -> Integers:
    """Punch discs around random tiles, each where no earlier one was."""
    taken = np.zeros(len(places_um), bool)
    for _ in range(_REGIONS_PER_SLIDE):
        if not taken.all():
            centre = places_um[rng.choice(np.flatnonzero(~taken))]
            taken |= np.linalg.norm(places_um - centre, axis=1) <= _CORE_UM / 2
    return np.flatnonzero(taken)
