"""The tiles and strips that a TIFF stores: check them, decode them, and cut boxes out of them."""

import math
import operator
import re
import struct
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, product
from typing import BinaryIO

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, TIFF, TiffFile, TiffPage

from histoprog.formats.arrays import Integers, Pixels
from histoprog.slides.formats import CodecError, UnreadableRegionError, UnreadableSlideError
from histoprog.slides.levels import MAX_TILE_PX, Box, Level, check_piece, overlap, within

# Refuse a damaged TIFF before OpenSlide sees it.

MALFORMED = (ValueError, TypeError, ArithmeticError, LookupError, RuntimeError, struct.error)
"""tifffile hands on malformed tags as it finds them, and then fails in any of these ways."""


def check_tiff(tiff: TiffFile) -> None:
    for page in tiff.pages:
        _check_tile_size(page.aspage())


def _check_tile_size(page: TiffPage) -> None:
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


def _check_whole(page: TiffPage) -> None:
    ends = map(operator.add, page.dataoffsets, page.databytecounts)
    end = max(compress(ends, page.databytecounts), default=0)
    if end > page.parent.filehandle.size:
        raise UnreadableSlideError("The file is cut short. Copy it again.")


# Decode one stored tile, or decline to when OpenSlide might not give the same pixels.

Decoder = Callable[[bytes], Pixels | None]

_LARGEST_TILE_PX = 4096
_JPEG_COLOURS: dict[int, str] = {PHOTOMETRIC.RGB: "RGB", PHOTOMETRIC.YCBCR: "YCbCr"}
_BASELINE_FRAME, _RESTART_INTERVAL = b"\xff\xc0\x00\x11\x08", b"\xff\xdd\x00\x04"
_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
_ADOBE_MARKER = re.compile(rb"\xff\xee\x00\x0eAdobe.{6}(.)", re.DOTALL)
# Each component has an ID, a resolution and a table.
_COLOUR_FRAME = re.compile(rb"\xff[\xc0-\xc2]\x00\x11\x08.{4}\x03(.{9})", re.DOTALL)
_WIPED = bytes(64)
# A first table of AC codes whose shortest code, all zero bits, is not "end of block".
_ZEROS_MEAN_DETAIL = re.compile(rb"\xff\xc4..\x10.{16}[^\x00]", re.DOTALL)
_FILLER_GREY = 128


def jpeg_colours(stream: bytes) -> str | None:
    """The colour space that a JPEG stream shows itself to be in. Aperio's show none."""
    header = stream.partition(_START_OF_SCAN)[0]
    if adobe := _ADOBE_MARKER.search(header):
        return "RGB" if adobe[1] == b"\0" else "YCbCr"
    frame = _COLOUR_FRAME.search(header)
    if frame and frame[1][::3] == b"RGB":
        return "RGB"
    # Only chroma is ever stored at a lower resolution.
    subsampled = frame and frame[1][1] != frame[1][4]
    return "YCbCr" if subsampled or header[6:10] == b"JFIF" else None


def true_photometric(page: TiffPage) -> int:
    """Writers have tagged YCbCr streams as RGB, and the reverse."""
    if page.compression != COMPRESSION.JPEG or page.photometric not in _JPEG_COLOURS:
        return page.photometric
    if page.planarconfig == PLANARCONFIG.SEPARATE:
        # Bio-Formats calls every JPEG image YCbCr, even as three grey streams of red, green, blue.
        return PHOTOMETRIC.RGB
    spans = zip(page.dataoffsets, page.databytecounts, strict=False)
    offset, length = next((span for span in spans if span[1]), (0, 0))
    shown = jpeg_colours(_bytes(page, offset, min(length, 2**16)))
    return next((tag for tag, name in _JPEG_COLOURS.items() if name == shown), page.photometric)


def _decoder_for(page: TiffPage) -> Decoder | None:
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


# The samples of any tile or strip, through tifffile.

_RAW_ROWS = 16


class Pieces:
    """Pages of one size and layout, cut into `rows` and `columns` of `width` by `height`."""

    def __init__(self, pages: list[TiffPage]) -> None:
        for page in pages:
            _check_tile_size(page)
            _check_whole(page)
        first = pages[0]
        if first.compression not in TIFF.DECOMPRESSORS:
            codec = getattr(first.compression, "name", f"number {first.compression}")
            raise CodecError(codec, "TIFF")
        first.photometric = true_photometric(first)
        self.pages = pages
        # Uncompressed rows can be read a few at a time, however tall their strip is.
        self._raw = all(map(_is_raw, pages))
        self.width = first.tilewidth or first.imagewidth
        self.height = _RAW_ROWS if self._raw else first.tilelength or first.rowsperstrip
        check_piece(self.width, self.height)
        self.rows = math.ceil(first.imagelength / self.height)
        self.columns = math.ceil(first.imagewidth / self.width)
        self._checked = _decoder_for(first) if first.is_tiled else None

    def decode(self, row: int, column: int) -> Integers | None:
        """Rows by columns by samples, or None for a piece that was never scanned."""
        try:
            planes = [
                self._rows(page, plane, row) if self._raw else self._piece(page, plane, row, column)
                for page in self.pages
                for plane in range(page.shaped[0])
            ]
            found = [plane for plane in planes if plane is not None]
            if len(found) < len(planes):
                return None
            return found[0] if len(found) == 1 else np.concatenate(found, axis=2)
        except MALFORMED as error:
            raise UnreadableRegionError("Part of the image is corrupt.") from error

    def _piece(self, page: TiffPage, plane: int, row: int, column: int) -> Integers | None:
        index = (plane * self.rows + row) * self.columns + column
        if not page.databytecounts[index]:
            return None
        stream = _bytes(page, page.dataoffsets[index], page.databytecounts[index])
        if self._checked and (pixels := self._checked(stream)) is not None:
            return pixels
        if page.compression == COMPRESSION.JPEG and b"\xff\xd9" not in stream[-64:]:
            raise UnreadableRegionError("Part of the image is cut short.")
        samples, _, _ = page.decode(stream, index, jpegtables=page.jpegtables)
        height = min(self.height, page.imagelength - row * self.height)
        width = min(self.width, page.imagewidth - column * self.width)
        return np.asarray(samples)[0, :height, :width].reshape(height, width, page.shaped[-1])

    def _rows(self, page: TiffPage, plane: int, row: int) -> Integers:
        kind = np.dtype(page.dtype).newbyteorder(page.parent.byteorder)
        line = self.width * page.shaped[-1] * kind.itemsize
        start = page.dataoffsets[0] + (plane * page.imagelength + row * _RAW_ROWS) * line
        height = min(_RAW_ROWS, page.imagelength - row * _RAW_ROWS)
        samples = np.frombuffer(_bytes(page, start, height * line), kind)
        return samples.reshape(height, self.width, page.shaped[-1])


def _is_raw(page: TiffPage) -> bool:
    return page.is_final and not page.is_tiled and sum(page.databytecounts) >= page.nbytes


def _bytes(page: TiffPage, offset: int, length: int) -> bytes:
    # The system's refusal of such a place would pass for a fault of the disk.
    if offset < 0:
        raise ValueError("A piece starts before the file does.")
    page.parent.filehandle.seek(min(offset, page.parent.filehandle.size))
    return page.parent.filehandle.read(length)


# The fast path past OpenSlide: decode each stored tile once, and cut boxes out of those.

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
            _check_whole(page)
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
    decode = _decoder_for(page)
    if decode is None or not len(page.dataoffsets) == len(page.databytecounts) == rows * columns:
        return None
    offsets, lengths = np.reshape([page.dataoffsets, page.databytecounts], (2, rows, columns))
    return Grid(
        page.imagewidth, page.imagelength, page.tilewidth, page.tilelength, offsets, lengths, decode
    )


# One row of stored tiles across 90,000 px.
_CACHE_BYTES = 64 * 2**20

_Cache = OrderedDict[tuple[Grid, int, int], Pixels]


def read_directly(
    file: BinaryIO, grids: list[Grid], levels: list[Level], vendor: str
) -> list[Level]:
    """The same levels, each read from its stored tiles if one of the grids holds them."""
    by_size = {(grid.width, grid.height): grid for grid in grids}
    cache = _Cache()
    direct = list(levels)
    for index, level in enumerate(levels):
        if grid := by_size.get((level.width, level.height)):
            direct[index] = replace(level, read=_StoredTiles(file, grid, level, cache).read)
            # Aperio's scanners can garble what they shrink from a missing tile, and OpenSlide
            # redraws those parts of the coarser levels.
            if vendor == "aperio" and not grid.lengths.all():
                break
    return direct


@dataclass(frozen=True)
class _StoredTiles:
    file: BinaryIO
    grid: Grid
    general: Level
    """Has the last word on a tile that is missing or looks damaged."""
    cache: _Cache
    """Shared by a slide's levels, with the tile that is least likely to be needed again first."""

    def read(self, box: Box) -> Pixels:
        x, y, width, height = box
        wide, tall = self.grid.tile_width, self.grid.tile_height
        rows = range(y // tall, (y + height - 1) // tall + 1)
        columns = range(x // wide, (x + width - 1) // wide + 1)
        # Keep a whole band, so that its last row is still there when the next band starts on it.
        band = (len(rows) + 2) * self.grid.offsets.shape[1]
        capacity = min(band, _CACHE_BYTES // (3 * wide * tall))
        pixels = np.empty((height, width, 3), np.uint8)
        for row, column in product(rows, columns):
            place = column * wide, row * tall, wide, tall
            key = self.grid, row, column
            tile = self.cache.pop(key) if key in self.cache else self._load(row, column, place)
            self.cache[key] = tile
            # Reading row by row comes back only to tiles that jut out below or to the right.
            if (row + 1) * tall <= y + height and (column + 1) * wide <= x + width:
                self.cache.move_to_end(key, last=False)
            while len(self.cache) > capacity:
                self.cache.popitem(last=False)
            part = overlap(place, box)
            pixels[within(part, box)] = tile[within(part, place)]
        return pixels

    def _load(self, row: int, column: int, place: Box) -> Pixels:
        if length := int(self.grid.lengths[row, column]):
            self.file.seek(int(self.grid.offsets[row, column]))
            if (tile := self.grid.decode(self.file.read(length))) is not None:
                return tile
        return self.general.read(overlap(place, (0, 0, self.grid.width, self.grid.height)))
