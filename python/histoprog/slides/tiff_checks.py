"""Refuse a damaged TIFF before OpenSlide sees it."""

import math
import struct

from tifffile import TiffFile, TiffPage

from histoprog.slides.errors import UnreadableSlideError
from histoprog.slides.limits import MAX_TILE_PX

MALFORMED = (ValueError, TypeError, ArithmeticError, LookupError, RuntimeError, struct.error)
"""tifffile hands on malformed tags as it finds them, and then fails in any of these ways."""


def check_tiff(tiff: TiffFile) -> None:
    for page in tiff.pages:
        check_tile_size(page.aspage())


def check_tile_size(page: TiffPage) -> None:
    """OpenSlide allocates whatever these tags ask for, and aborts the process if it cannot."""
    sides = [page.tags.valueof(name) for name in ("TileWidth", "TileLength")]
    if sides == [None, None]:
        return
    if not all(isinstance(side, int) and 0 < side <= MAX_TILE_PX for side in sides):
        raise UnreadableSlideError(
            f"The file is damaged: the size of its tiles is not between 1 and {MAX_TILE_PX:,} "
            "pixels. Copy it again."
        )
    tiles = math.ceil(page.imagewidth / sides[0]) * math.ceil(page.imagelength / sides[1])
    if len(page.dataoffsets) < tiles:
        raise UnreadableSlideError(
            "The file is damaged or cut short: it lists too few tiles for its size. Copy it again."
        )


def check_whole(page: TiffPage) -> None:
    spans = zip(page.dataoffsets, page.databytecounts, strict=False)
    end = max((offset + length for offset, length in spans if length), default=0)
    if end > page.parent.filehandle.size:
        raise UnreadableSlideError("The file is cut short. Copy it again.")
