"""The stored samples of a TIFF's tiles or strips."""

import math

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TIFF, TiffPage

from histoprog.artefacts.arrays import Integers
from histoprog.slides.decoding import decoder_for
from histoprog.slides.errors import UnreadableRegionError, UnreadableSlideError
from histoprog.slides.limits import check_piece
from histoprog.slides.tiff_checks import MALFORMED

_RAW_ROWS = 16


class Pieces:
    """Pages of one size and layout, cut into `rows` and `columns` of `width` by `height`."""

    def __init__(self, pages: list[TiffPage]) -> None:
        first = pages[0]
        if first.compression not in TIFF.DECOMPRESSORS:
            raise UnreadableSlideError(
                f"The TIFF's compression, {first.compression}, is unknown. Save it with another."
            )
        self.pages = pages
        # Uncompressed rows can be read a few at a time, however tall their strip is.
        self._raw = all(map(_is_raw, pages))
        self.width = first.tilewidth or first.imagewidth
        self.height = _RAW_ROWS if self._raw else first.tilelength or first.rowsperstrip
        check_piece(self.width, self.height)
        self.rows = math.ceil(first.imagelength / self.height)
        self.columns = math.ceil(first.imagewidth / self.width)
        # Bio-Formats has tagged YCbCr streams as RGB. tifffile knows them by their JFIF marker.
        mistagged = first.photometric == PHOTOMETRIC.RGB and first.is_jfif
        self._checked = decoder_for(first) if first.is_tiled and not mistagged else None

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
    page.parent.filehandle.seek(offset)
    return page.parent.filehandle.read(length)
