"""Where a TIFF keeps its tiles."""

import math
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from tifffile import TiffFile, TiffFileError, TiffPage

from histoprog.artefacts.arrays import Integers
from histoprog.slides.decoding import Decoder, decoder_for
from histoprog.slides.errors import UnreadableSlideError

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


def read_grids(file: BinaryIO) -> list[Grid]:
    """The images of a TIFF that can be decoded directly. Refuses a file that has lost its end."""
    try:
        with TiffFile(file) as tiff:
            pages, file_size = [page.aspage() for page in tiff.pages], tiff.filehandle.size
    except TiffFileError:
        return []
    for page in pages:
        spans = zip(page.dataoffsets, page.databytecounts, strict=False)
        if any(length and offset + length > file_size for offset, length in spans):
            raise UnreadableSlideError("The file is cut short. Copy it again.")
    # Images of one size are channels or focal planes, and OpenSlide picks among them.
    sizes = [page.shape[:2] for page in pages if page.is_tiled]
    unique = [page for page in pages if page.is_tiled and sizes.count(page.shape[:2]) == 1]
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
