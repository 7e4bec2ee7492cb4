"""Decode one stored tile, or decline to when OpenSlide might not give the same pixels."""

import re
from collections.abc import Callable
from functools import partial

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, TiffPage

from histoprog.artefacts.arrays import Pixels
from histoprog.slides.errors import UnreadableRegionError

Decoder = Callable[[bytes], Pixels | None]

_LARGEST_TILE_PX = 4096
_JPEG_COLOURS: dict[int, str] = {PHOTOMETRIC.RGB: "RGB", PHOTOMETRIC.YCBCR: "YCbCr"}
_BASELINE_FRAME, _RESTART_INTERVAL = b"\xff\xc0\x00\x11\x08", b"\xff\xdd\x00\x04"
_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
_WIPED = bytes(64)
# A first table of AC codes whose shortest code, all zero bits, is not "end of block".
_ZEROS_MEAN_DETAIL = re.compile(rb"\xff\xc4..\x10.{16}[^\x00]", re.DOTALL)
_FILLER_GREY = 128


def decoder_for(page: TiffPage) -> Decoder | None:
    interleaved = page.samplesperpixel == 3 and page.planarconfig == PLANARCONFIG.CONTIG
    height, width = page.tilelength, page.tilewidth
    if not interleaved or page.dtype != np.uint8 or max(height, width) > _LARGEST_TILE_PX:
        return None
    if page.compression == COMPRESSION.JPEG and page.photometric in _JPEG_COLOURS:
        # Aperio's RGB streams look like YCbCr to libjpeg: only the TIFF tag tells them apart.
        colours = _JPEG_COLOURS[page.photometric]
        return partial(_decode_jpeg, height, width, page.jpegtables, colours)
    if page.compression == COMPRESSION.APERIO_JP2000_RGB:
        return partial(_decode_jpeg_2000, height, width)
    return None


def _decode_jpeg(
    height: int, width: int, tables: bytes | None, colours: str, stream: bytes
) -> Pixels | None:
    """libjpeg only warns of most damage and imagecodecs hides warnings, so look for its traces."""
    header = stream[: stream.find(_START_OF_SCAN)]
    frame = _BASELINE_FRAME + height.to_bytes(2) + width.to_bytes(2)
    # Damage between restart markers can leave no trace.
    if frame not in header or _RESTART_INTERVAL in header:
        return None
    wiped = stream.find(_WIPED, len(header), _end_of_image(stream)) >= 0
    if wiped and _ZEROS_MEAN_DETAIL.search(header + (tables or b"")):
        # No picture encodes to this, though OpenSlide would often return it as a false pattern.
        raise UnreadableRegionError("Part of the image is overwritten with zeros.")
    if wiped or _END_OF_IMAGE not in stream[-8:]:
        return None

    # When the data run out, libjpeg makes up the current block and leaves all later ones grey.
    # A spare row gives even the last block a later one, but would bleed into subsampled colour.
    luma_sampling = header[header.index(frame) + len(frame) + 2 :][:1]
    spare_rows = 1 if luma_sampling in (b"\x11", b"\x21") else 0
    taller = _BASELINE_FRAME + (height + spare_rows).to_bytes(2) + width.to_bytes(2)
    pixels = np.empty((height + spare_rows, width, 3), np.uint8)
    try:
        imagecodecs.jpeg8_decode(
            stream.replace(frame, taller, 1),
            tables=tables,
            colorspace=colours,
            outcolorspace="RGB",
            out=pixels,
        )
    except (imagecodecs.Jpeg8Error, ValueError):
        return None
    last_block = pixels[-1, :4] if spare_rows else pixels[-1, -4:]
    return None if (last_block == _FILLER_GREY).all() else pixels[:height]


def _end_of_image(stream: bytes) -> int:
    """Zeros after this place are padding."""
    marker = stream.rfind(_END_OF_IMAGE)
    return marker if marker >= 0 else len(stream)


def _decode_jpeg_2000(height: int, width: int, stream: bytes) -> Pixels | None:
    pixels = np.empty((height, width, 3), np.uint8)
    try:
        imagecodecs.jpeg2k_decode(stream, out=pixels)
    except (imagecodecs.Jpeg2kError, NotImplementedError, ValueError):
        return None
    return pixels
