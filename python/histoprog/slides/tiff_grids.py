"""Where a TIFF keeps its tiles."""

import math
from dataclasses import dataclass

import numpy as np
from tifffile import TiffFile, TiffPage

from histoprog.artefacts.arrays import Integers
from histoprog.slides.decoding import Decoder, decoder_for
from histoprog.slides.tiff_checks import MALFORMED, check_whole

PLAIN_TIFF_VENDORS = ("aperio", "generic-tiff")
"""Formats whose levels are bare grids. Others overlap, offset or pad their tiles."""


@dataclass(frozen=True, eq=False)
class Grid:
    """One tiled image. Offsets and lengths are in bytes, with a row for each row of tiles."""

    width: int
    height: int
    tile_width: int
    tile_height: int
    offsets: Integers
    lengths: Integers
    decode: Decoder


def read_grids(tiff: TiffFile) -> list[Grid]:
    """The images of a TIFF that can be decoded directly. Refuses a file that has lost its end."""
    try:
        pages = [page.aspage() for page in tiff.pages]
        for page in pages:
            check_whole(page)
        return _grids([page for page in pages if page.is_tiled])
    except MALFORMED:
        # OpenSlide may yet make sense of the file.
        return []


def _grids(pages: list[TiffPage]) -> list[Grid]:
    # Images of one size are channels or focal planes, and OpenSlide picks among them.
    sizes = [page.shape[:2] for page in pages]
    unique = [page for page in pages if sizes.count(page.shape[:2]) == 1]
    return [grid for page in unique if (grid := _grid(page))]


def _grid(page: TiffPage) -> Grid | None:
    rows = math.ceil(page.imagelength / page.tilelength)
    columns = math.ceil(page.imagewidth / page.tilewidth)
    decode = decoder_for(page)
    if decode is None or not len(page.dataoffsets) == len(page.databytecounts) == rows * columns:
        return None
    offsets, lengths = np.reshape([page.dataoffsets, page.databytecounts], (2, rows, columns))
    return Grid(
        page.imagewidth, page.imagelength, page.tilewidth, page.tilelength, offsets, lengths, decode
    )
