"""Nuclei as bright patches of one channel, and the cells around them.

Every test is a ratio of nearby intensities. So the units do not matter, and a nucleus is the same
in any block that holds `REACH_UM` around it.
"""

import cv2
import numpy as np

from histoprog.artefacts.arrays import Flags, Floats, Integers, Pixels
from histoprog.nuclei.watershed import split_hills

REACH_UM = 56
EXPANSION_UM = 2

# What is bright enough.
BLUR_UM = 0.8
BACKGROUND_UM = 30
"""The side of a square that fits in no nucleus."""
PEAK_UM = 8
PEAK_SHARE = 0.45
SURROUND_UM = 3
LARGEST_HOLE_UM2 = 30

# Where a patch is parted.
BRIGHTNESS_UM = 6
"""How much deeper inside a nucleus its brightest pixel counts than a black one."""
SHALLOWEST_WAIST = 0.96

# Which parts are nuclei.
SMALLEST_UM2, LARGEST_UM2 = 8, 400
NOISE_UM = 15
MIN_OVER_NOISE = 4
MIN_OVER_BACKGROUND = 0.25
MIN_OVER_GRAIN = 1.5
"""A few hot pixels are all grain, however quiet their surroundings."""


def find_nuclei(plane: Floats, mpp: float) -> tuple[Integers, Floats]:
    """A mask in which nuclei count from 1, and how far each stands above its background."""
    smooth = _blurred(plane, BLUR_UM / mpp)
    background = cv2.morphologyEx(smooth, cv2.MORPH_OPEN, _square(BACKGROUND_UM / mpp))
    signal = smooth - background
    grain = np.abs(plane - smooth)
    noise = cv2.blur(grain, _square(NOISE_UM / mpp).shape)
    floor = np.maximum(MIN_OVER_NOISE * noise, MIN_OVER_BACKGROUND * np.abs(background))
    near = _square(PEAK_UM / mpp)
    peak = np.asarray(cv2.blur(cv2.dilate(signal, near), near.shape))
    level = np.maximum(PEAK_SHARE * peak, _blurred(signal, SURROUND_UM / mpp))
    patches = _filled((signal > level) & (peak > floor), mpp)

    depth = cv2.distanceTransform(patches, cv2.DIST_L2, 5) * np.float32(mpp)
    brightness = np.divide(signal, peak, out=np.zeros_like(signal), where=peak > 0)
    relief = _blurred(depth + BRIGHTNESS_UM * brightness, BLUR_UM / mpp)
    hills = split_hills(relief, patches > 0, SHALLOWEST_WAIST)

    floor = np.maximum(floor, MIN_OVER_GRAIN * grain)
    inside = hills > 0
    owners = hills[inside]
    sizes = np.bincount(owners, minlength=1)
    signals, floors = (np.bincount(owners, values[inside], 1) for values in (signal, floor))
    kept = (sizes * mpp**2 > SMALLEST_UM2) & (sizes * mpp**2 < LARGEST_UM2) & (signals > floors)
    return (kept.cumsum(dtype=np.int32) * kept).take(hills), signals[kept] / sizes[kept]


def expand(nuclei: Integers, mpp: float) -> Integers:
    """Give each pixel near a nucleus to the nearest one."""
    distance, nearest = cv2.distanceTransformWithLabels(
        (nuclei == 0).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    # OpenCV numbers the pixels of nuclei from 1, in the order of the rows.
    owners = np.append(np.int32(0), nuclei[nuclei > 0])
    return np.asarray(owners.take(nearest) * (distance < EXPANSION_UM / mpp + 0.3))


def _filled(bright: Flags, mpp: float) -> Pixels:
    """Nucleoli and open chromatin are dark."""
    patches = bright.astype(np.uint8)
    borders, _ = cv2.findContours(patches, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    # Holes are traced in the opposite sense to outer borders, and so have positive areas.
    largest = LARGEST_HOLE_UM2 / mpp**2
    holes = [border for border in borders if 0 < cv2.contourArea(border, oriented=True) < largest]
    for hole in holes:
        cv2.fillPoly(patches, [hole], 1)
    return patches


def _blurred(values: Floats, sigma: float) -> Floats:
    return np.asarray(cv2.GaussianBlur(values, (0, 0), sigma))


def _square(side: float) -> Pixels:
    return np.ones((2 * max(1, round(side / 2)) + 1,) * 2, np.uint8)
