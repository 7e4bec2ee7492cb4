"""Where a TIFF keeps its tiles."""

import math
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from tifffile import TiffFile, TiffPage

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
            pages = [page.aspage() for page in tiff.pages]
            if any(_end(page) > tiff.filehandle.size for page in pages):
                raise UnreadableSlideError("The file is cut short. Copy it again.")
            return _grids([page for page in pages if page.is_tiled])
    except (ValueError, TypeError, ZeroDivisionError):
        # tifffile hands on malformed tags as it finds them. OpenSlide may yet make sense of them.
        return []


def _end(page: TiffPage) -> int:
    spans = zip(page.dataoffsets, page.databytecounts, strict=False)
    return max((offset + length for offset, length in spans if length), default=0)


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
