"""Which DICOM files make up one slide."""

import struct
import warnings
from pathlib import Path

from pydicom import dcmread
from pydicom.errors import BytesLengthException, InvalidDicomError

_PREAMBLE, _MAGIC = 128, b"DICM"
_SLIDE_IMAGE = "1.2.840.10008.5.1.4.1.1.77.1.6"
_MALFORMED = (
    *(InvalidDicomError, BytesLengthException, struct.error),
    *(EOFError, ValueError, NotImplementedError),
)


def is_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(_PREAMBLE + len(_MAGIC))[_PREAMBLE:] == _MAGIC


def describe(path: Path) -> tuple[str, bool] | None:
    """A slide file's series, and whether it is a level rather than a label or an overview."""
    if not path.is_file() or not is_dicom(path):
        return None
    try:
        # pydicom warns of every departure from the standard, and scanners make many.
        with warnings.catch_warnings(action="ignore"):
            tags = ["SOPClassUID", "SeriesInstanceUID", "ImageType"]
            header = dcmread(path, stop_before_pixels=True, specific_tags=tags)
            kind, series, image_type = (header.get(tag, "") for tag in tags)
    except _MALFORMED:
        return None
    return (str(series), "VOLUME" in image_type) if kind == _SLIDE_IMAGE else None


def series_levels(path: Path) -> list[Path]:
    """The levels of this file's slide. As in OpenSlide, they are looked for beside it."""
    if (own := describe(path)) is None:
        return []
    return [other for other in sorted(path.parent.iterdir()) if describe(other) == (own[0], True)]
