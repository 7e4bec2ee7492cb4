"""A fold is a long, narrow ridge where the same tissue lies two or three layers deep."""

import cv2
import numpy as np

from histoprog.artefacts.arrays import Flags, Floats
from histoprog.slides.density import Density
from histoprog.slides.shapes import Blobs, bridge

MIN_LAYERS = 1.7
MIN_DENSITY = 1.0
MAX_RED_EXCESS = 1.5
MAX_WIDTH_UM = 300
MIN_LENGTH_UM = 400
MIN_ELONGATION = 6
SURROUNDINGS_UM = 600


def find_folds(density: Density, tissue: Flags) -> Flags:
    mpp, green = density.mpp, density.green
    square = np.ones((round(MAX_WIDTH_UM / mpp) | 1,) * 2, np.uint8)
    without_ridges = cv2.morphologyEx(green, cv2.MORPH_OPEN, square)
    single_layer = np.maximum(without_ridges, _around(green, tissue, mpp))
    thick = tissue & (green > MIN_DENSITY) & (green > MIN_LAYERS * single_layer)

    ridges = Blobs.of(bridge(thick, 8, mpp), mpp)
    length = ridges.length_um()
    # Breadth from area, not from depth, so that winding or branching epithelium is not narrow.
    breadth = 1e6 * ridges.area_mm2() / np.maximum(length, mpp)
    long = (length > MIN_LENGTH_UM) & (length > MIN_ELONGATION * breadth)

    # More layers deepen all colours alike, whereas a band of nuclei is bluer than its neighbours.
    beside = tissue & ~thick
    red, green = (
        ridges.mean(channel) / (ridges.mean(_around(channel, beside, mpp)) + 0.01)
        for channel in (density.red, density.green)
    )
    return ridges.select(long & (red < MAX_RED_EXCESS * green) & (green < MAX_RED_EXCESS * red))


def _around(values: Floats, where: Flags, mpp: float) -> Floats:
    """The local mean of the values, over the flagged pixels alone."""
    window = (round(SURROUNDINGS_UM / mpp) | 1,) * 2
    weights = where.astype(np.float32)
    return np.asarray(cv2.blur(values * weights, window) / (cv2.blur(weights, window) + 1e-6))
