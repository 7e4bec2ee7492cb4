"""What each cell of a map looks like, for telling unfamiliar tissue.

The network's own features will not do: it keeps only what separates the tissues that it knows.
"""

import cv2
import numpy as np

from histoprog.artefacts.arrays import Floats, Pixels
from histoprog.dover.network import LOG_DENSITY_FLOOR, STRIDE

_SIEVES_PX = (3, 5, 9, 13)
REACH_PX = max(_SIEVES_PX) - 1
"""How far beyond a cell its descriptors look."""
_LOG_DENSITY = np.log(LOG_DENSITY_FLOOR - np.log(np.arange(1, 257) / 256)).astype(np.float32)


def describe_cells(rgb: Pixels) -> Floats:
    """Each cell's colour, and its granulometry: how much pale and dark detail each sieve removes.

    All are in log optical density, where a stain's strength shifts colour and spares texture.
    """
    green = np.ascontiguousarray(rgb[..., 1])
    colour = _cell_means(rgb)
    sieved = [
        _cell_means(cv2.morphologyEx(green, operation, np.ones((side, side), np.uint8)))
        for operation in (cv2.MORPH_OPEN, cv2.MORPH_CLOSE)
        for side in _SIEVES_PX
    ]
    return np.dstack([colour, np.dstack(sieved) - colour[..., 1:2]])


def _cell_means(levels: cv2.typing.MatLike) -> Floats:
    cells = levels.shape[1] // STRIDE, levels.shape[0] // STRIDE
    means = cv2.resize(cv2.LUT(levels, _LOG_DENSITY), cells, interpolation=cv2.INTER_AREA)
    return np.asarray(means, np.float32)
