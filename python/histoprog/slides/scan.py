"""What the reader of any format finds in a file."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from histoprog.artefacts.arrays import Pixels
from histoprog.slides.levels import Box, Colour, Level

WHITE: Colour = 255, 255, 255
# By EXIF orientation: whether to transpose the stored pixels, then mirror x, then mirror y.
_TURNS = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


@dataclass(frozen=True)
class Scan:
    levels: list[Level]
    """From finest to coarsest."""
    spacing: tuple[float, float] | None
    """The recorded µm/px across and down, plausible or not."""
    profile: bytes | None
    background: Colour = WHITE
    origin: tuple[int, int] = (0, 0)
    """Where the scanned area starts on the level-0 plane."""


def upright(level: Level, orientation: int) -> Level:
    """The level as a picture viewer shows it."""
    if orientation not in _TURNS:
        return level
    transpose, mirror_x, mirror_y = _TURNS[orientation]
    if transpose:
        level = Level(level.height, level.width, partial(_read_transposed, level))
    return Level(level.width, level.height, partial(_read_mirrored, level, mirror_x, mirror_y))


def _read_transposed(level: Level, box: Box) -> Pixels:
    x, y, width, height = box
    return level.read((y, x, height, width)).swapaxes(0, 1)


def _read_mirrored(level: Level, mirror_x: bool, mirror_y: bool, box: Box) -> Pixels:
    x, y, width, height = box
    left = level.width - x - width if mirror_x else x
    top = level.height - y - height if mirror_y else y
    pixels = level.read((left, top, width, height))
    return np.ascontiguousarray(pixels[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1])
