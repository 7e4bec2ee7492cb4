"""The largest images that are read. Each limit is checked before any pixel is."""

from collections.abc import Sequence

from histoprog.slides.errors import TooLargeError
from histoprog.slides.levels import Level

MAX_SIDE_PX = 1_000_000
MAX_SIDE_MM = 250
MAX_COARSEST_LEVEL_PIXELS = 40_000_000_000
MAX_PIECE_PIXELS = 16_384**2
"""Of what must be decoded in one go: a PNG, a JPEG, or a compressed strip of a TIFF."""
MAX_TILE_PX = 8192

_REMEDY = "Save it as a tiled, pyramidal TIFF."


def check_size(levels: Sequence[Level], mpp: float) -> None:
    side = max(levels[0].width, levels[0].height)
    if side > MAX_SIDE_PX:
        raise TooLargeError(
            f"The image is {side:,} pixels long, and the limit is {MAX_SIDE_PX:,}. Crop it."
        )
    if levels[-1].width * levels[-1].height > MAX_COARSEST_LEVEL_PIXELS:
        raise TooLargeError(
            f"The image has no level within the limit of {MAX_COARSEST_LEVEL_PIXELS:,} pixels. "
            + _REMEDY
        )
    if side * mpp / 1000 > MAX_SIDE_MM:
        raise TooLargeError(
            f"At {mpp:.4g} µm/px the image is {side * mpp / 1000:,.0f} mm long, and the limit is "
            f'{MAX_SIDE_MM}. Give its true µm/px in the samplesheet\'s "mpp" column.'
        )


def check_piece(width: int, height: int) -> None:
    if width * height > MAX_PIECE_PIXELS:
        raise TooLargeError(
            f"The image stores {width:,} × {height:,} pixels in one piece, and the limit is "
            f"{MAX_PIECE_PIXELS:,}. {_REMEDY}"
        )
