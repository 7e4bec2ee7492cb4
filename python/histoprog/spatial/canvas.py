"""Where an image lies, so that a table's cells can be put on it."""

from dataclasses import dataclass
from pathlib import Path

import tifffile

_UM_PER_UNIT = {2: 25_400, 3: 10_000}


@dataclass(frozen=True)
class Canvas:
    width: int
    height: int
    origin_um: tuple[float, float] | None = None
    """The top-left corner on the scanner's stage, from where inForm counts its microns."""


def canvas_of(image: Path, width: int, height: int) -> Canvas:
    try:
        with tifffile.TiffFile(image) as tiff:
            tags = tiff.pages.first.tags
            unit = _UM_PER_UNIT.get(tags.valueof("ResolutionUnit", 2))
            x, y = (tags.valueof(name) for name in ("XPosition", "YPosition"))
    except tifffile.TiffFileError:
        return Canvas(width, height)
    if not (unit and x and y and x[1] and y[1]):
        return Canvas(width, height)
    return Canvas(width, height, (unit * x[0] / x[1], unit * y[0] / y[1]))
