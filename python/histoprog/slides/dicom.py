"""The files of a DICOM slide, and the pixels of those that OpenSlide refuses.

Those have several focal planes, a codec such as JPEG-LS, or lack an attribute of the standard.
"""

import math
import struct
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import parse_basic_offsets, parse_fragments
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.pixels.processing import convert_color_space

from histoprog.formats.arrays import Pixels
from histoprog.slides.focus import sharpest
from histoprog.slides.formats import (
    CodecError,
    NotBrightfieldError,
    UnreadableRegionError,
    UnreadableSlideError,
    UnsuitableSlideError,
    is_dicom,
)
from histoprog.slides.levels import (
    WHITE,
    Level,
    Scan,
    Size,
    check_piece,
    tiled_level,
    without_padding,
)
from histoprog.slides.stored_tiles import jpeg_colours

_MALFORMED = (
    *(InvalidDicomError, BytesLengthException, struct.error),
    *(EOFError, ValueError, RuntimeError, AttributeError, TypeError, LookupError, ArithmeticError),
)
_NO_LEVEL = {"LABEL", "OVERVIEW", "THUMBNAIL", "LOCALIZER"}


def series_of(path: Path) -> tuple[str, bool] | None:
    """A slide file's series, and whether it is a level rather than a label or an overview."""
    if not path.is_file() or not is_dicom(path):
        return None
    try:
        # pydicom warns of every departure from the standard, and scanners make many.
        with warnings.catch_warnings(action="ignore"):
            tags = ["SOPClassUID", "SeriesInstanceUID", "ImageType", "SpecimenLabelInImage"]
            header = dcmread(path, stop_before_pixels=True, specific_tags=tags)
            kind, series, image_type, has_label = (header.get(tag) or "" for tag in tags)
    except _MALFORMED:
        return None
    untyped = has_label != "YES" and not any(word in image_type for word in _NO_LEVEL)
    is_level = "VOLUME" in image_type or untyped
    return (str(series), is_level) if kind == uid.VLWholeSlideMicroscopyImageStorage else None


def level_files(path: Path) -> list[Path]:
    """Those of this file's slide. As in OpenSlide, they are looked for beside it."""
    if (own := series_of(path)) is None:
        return []
    return [other for other in sorted(path.parent.iterdir()) if series_of(other) == (own[0], True)]


# pydicom finds the frames, and imagecodecs decodes them.

_RAW = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_CODECS: dict[Callable[..., Any], Sequence[str]] = {
    imagecodecs.jpeg8_decode: (*_JPEG, uid.JPEGLossless, uid.JPEGLosslessSV1),
    imagecodecs.jpegls_decode: uid.JPEGLSTransferSyntaxes,
    imagecodecs.jpeg2k_decode: uid.JPEG2000TransferSyntaxes,
    imagecodecs.jpegxl_decode: [f"1.2.840.10008.1.2.4.{number}" for number in (110, 111, 112)],
}
_DECODERS = {syntax: decode for decode, syntaxes in _CODECS.items() for syntax in syntaxes}
_CACHE_BYTES = 128 * 2**20


@dataclass(frozen=True)
class _Frame:
    header: Dataset
    file: BinaryIO
    offset: int
    """Of its samples, or of the item that holds them compressed."""


_Plane = dict[tuple[int, int], _Frame]
"""By row and column."""


def read_dicom(path: Path, resources: ExitStack) -> Scan:
    images: dict[Size, dict[tuple[float, str], _Plane]] = defaultdict(lambda: defaultdict(dict))
    try:
        with warnings.catch_warnings(action="ignore"):
            for name in level_files(path):
                file = resources.enter_context(name.open("rb"))
                header = dcmread(file, stop_before_pixels=True)
                _check(header)
                size = int(header.TotalPixelMatrixColumns), int(header.TotalPixelMatrixRows)
                # A plane may be several files, or a file of its own that records no depth.
                image = str(header.get("ConcatenationUID") or header.SOPInstanceUID)
                for (z, row, column), at in zip(
                    _places(header), _offsets(header, file), strict=True
                ):
                    images[size][z, image][row, column] = _Frame(header, file, at)
            if not images:
                raise UnsuitableSlideError(
                    "The DICOM file is no level of a whole slide, and none lies beside it. Give a "
                    "file of the slide's series, and keep all of those in one folder."
                )
            stacks = {
                size: _joined(planes) for size, planes in sorted(images.items(), reverse=True)
            }
            finest = next(iter(stacks.values()))
            base = _header_of(finest[0])
            spacing = _first(base, "SharedFunctionalGroups", "PixelMeasures").get("PixelSpacing")
            down, across = (1000 * float(mm) for mm in spacing or (0, 0))
            profile = _first(base, "OpticalPath").get("ICCProfile")
    except _MALFORMED as error:
        raise UnreadableSlideError(
            "A file of the DICOM series is damaged or cut short. Copy them all again."
        ) from error

    def levels(plane: int) -> list[Level]:
        # Smaller levels may keep fewer planes.
        own = {size: stack[plane * len(stack) // len(finest)] for size, stack in stacks.items()}
        return without_padding([_level(size, frames) for size, frames in own.items()])

    return Scan(sharpest(len(finest), levels), (across, down) if across else None, profile)


def _joined(parts: dict[tuple[float, str], _Plane]) -> list[_Plane]:
    """By depth. Files of one depth that share no tile are one plane, whether or not they say so."""
    planes: list[tuple[float, _Plane]] = []
    for (depth, _), part in sorted(parts.items()):
        rest = (plane for z, plane in planes if z == depth and plane.keys().isdisjoint(part))
        if plane := next(rest, None):
            plane.update(part)
        else:
            planes.append((depth, part))
    return [plane for _, plane in planes]


def _first(item: Dataset, *sequences: str) -> Dataset:
    """The first item of each nested sequence, or an empty one."""
    for name in sequences:
        item = (item.get(f"{name}Sequence") or [Dataset()])[0]
    return item


def _header_of(plane: _Plane) -> Dataset:
    return next(iter(plane.values())).header


def _check(header: Dataset) -> None:
    if (header.SamplesPerPixel, header.BitsAllocated) != (3, 8):
        raise NotBrightfieldError("its pixels are not three samples of 8 bits")
    if (syntax := header.file_meta.TransferSyntaxUID) not in (*_RAW, *_DECODERS):
        raise CodecError(syntax.name, "DICOM")
    check_piece(header.Columns, header.Rows)


def _places(header: Dataset) -> Iterator[tuple[float, int, int]]:
    """Each frame's depth of focus, row and column."""
    depth = "ZOffsetInSlideCoordinateSystem"
    groups = header.get("PerFrameFunctionalGroupsSequence") or []
    if groups and (listed := [_first(group, "PlanePositionSlide") for group in groups])[0]:
        for place in listed:
            row, above = divmod(place.RowPositionInTotalImagePixelMatrix - 1, header.Rows)
            column, left = divmod(place.ColumnPositionInTotalImagePixelMatrix - 1, header.Columns)
            if above or left:
                raise UnsuitableSlideError(
                    "The DICOM slide's tiles lie on no grid. Export it as TILED_FULL."
                )
            yield float(place.get(depth) or 0), row, column
        return
    rows, columns = _grid(header)
    if header.get("DimensionOrganizationType") != "TILED_FULL" and rows * columns > 1:
        # Some converters go column by column, so a guess could scramble the tissue.
        raise UnsuitableSlideError(
            "The DICOM slide does not record where its tiles lie. Export it again as TILED_FULL."
        )
    first = int(header.get("ConcatenationFrameOffsetNumber") or 0)
    lowest = float(_first(header, "TotalPixelMatrixOrigin").get(depth) or 0)
    for frame in range(first, first + int(header.NumberOfFrames)):
        plane, tile = divmod(frame, rows * columns)
        yield lowest + plane, *divmod(tile, columns)


def _grid(header: Dataset) -> tuple[int, int]:
    rows = math.ceil(header.TotalPixelMatrixRows / header.Rows)
    return rows, math.ceil(header.TotalPixelMatrixColumns / header.Columns)


def _offsets(header: Dataset, file: BinaryIO) -> list[int] | range:
    """The file stands at the start of its pixel data."""
    syntax, count = header.file_meta.TransferSyntaxUID, int(header.NumberOfFrames)
    start = file.seek(8 if syntax == uid.ImplicitVRLittleEndian else 12, 1)
    if syntax in _RAW:
        length = 3 * header.Rows * header.Columns
        if file.seek(0, 2) < start + count * length:
            raise EOFError
        return range(start, start + count * length, length)
    parse_basic_offsets(file)
    _, offsets = parse_fragments(file)
    if len(offsets) > count:
        raise UnsuitableSlideError(
            "The DICOM slide splits its frames into fragments. Export it with one for each frame."
        )
    return offsets


def _level(size: Size, frames: _Plane) -> Level:
    header = _header_of(frames)
    if header.get("DimensionOrganizationType") == "TILED_FULL" and len(frames) < math.prod(
        _grid(header)
    ):
        raise UnreadableSlideError("A file of the DICOM series is missing. Copy them all again.")

    @lru_cache(max(1, _CACHE_BYTES // (3 * header.Rows * header.Columns)))
    def load(row: int, column: int) -> Pixels | None:
        try:
            return _decode(frames[row, column]) if (row, column) in frames else None
        except _MALFORMED as error:
            raise UnreadableRegionError("Part of the image is corrupt.") from error

    return tiled_level(size, (header.Columns, header.Rows), load, np.array(WHITE, np.uint8))


def _decode(frame: _Frame) -> Pixels:
    header, file = frame.header, frame.file
    syntax, shape = header.file_meta.TransferSyntaxUID, (header.Rows, header.Columns, 3)
    is_ycbcr = header.PhotometricInterpretation.startswith("YBR_FULL")
    file.seek(frame.offset)
    if syntax in _RAW:
        pixels = np.frombuffer(file.read(math.prod(shape)), np.uint8)
        if header.get("PlanarConfiguration"):
            pixels = pixels.reshape(3, -1).T
    else:
        stream = file.read(int.from_bytes(file.read(8)[4:], "little"))
        colours = {}
        if syntax in _JPEG:
            stored = jpeg_colours(stream) or ("YCbCr" if is_ycbcr else "RGB")
            colours, is_ycbcr = {"colorspace": stored, "outcolorspace": "RGB"}, False
        pixels = _DECODERS[syntax](stream, **colours)
    pixels = pixels.reshape(shape)
    return np.asarray(convert_color_space(pixels, "YBR_FULL", "RGB") if is_ycbcr else pixels)
