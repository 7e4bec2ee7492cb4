"""Which of a slide's tiles are kept as pictures, for the galleries."""

from histoprog.artefacts.arrays import Flags
from histoprog.seeding import generator

_CROPS_PER_SLIDE = 48


def pictured_rows(key: str, tiles: int) -> Flags:
    return generator(0, "crops", key).permutation(tiles) < _CROPS_PER_SLIDE
