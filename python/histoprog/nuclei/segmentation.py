"""Nuclei as dark patches of haematoxylin, parted at their waists."""

from functools import cache

import cv2
import numpy as np

from histoprog.artefacts.arrays import Flags, Floats, Integers, Pixels
from histoprog.nuclei.rescaling import rescale
from histoprog.nuclei.stain import haematoxylin, is_purple, is_stained, optical_density
from histoprog.nuclei.watershed import split_hills

COARSEST_MPP = 0.5
"""Coarser pictures are enlarged, since chromatin and the gaps between nuclei are this fine."""

# What is dark enough.
FAINTEST = 0.12
"""The least haematoxylin in a nucleus. Without a floor, Otsu's method finds nuclei in anything."""
OTSU_SHARE = 0.62
LOCAL_SHARE = 0.25
LOCAL_UM = 7
GRAIN_UM = 0.5
THREAD_UM = 1
LARGEST_HOLE_UM2 = 45

# Where a patch is parted.
DARKNESS_UM = 3
"""How much deeper inside a nucleus a pixel counts for being twice as dark as the threshold."""
DARKNESS_CAP = 2.5
RELIEF_BLUR_UM = 0.8
SHALLOWEST_WAIST = 0.89

# Which parts are nuclei.
SMALLEST_UM2, LARGEST_UM2 = 8, 400
RIM_UM = 1
MIN_CONTRAST = 0.2
"""The step in haematoxylin from a nucleus's rim to its inside, as a share of the Otsu level."""
MIN_SALIENCE_UM = 1.75
"""Contrast × √area: the smaller a patch, the more it must stand out."""

_STEPS_PER_DENSITY = 200


def segment_nuclei(rgb: Pixels, mpp: float) -> Integers:
    """An instance mask of the picture's size: 0 is background, and nuclei count from 1."""
    if mpp <= COARSEST_MPP:
        return segment_density(optical_density(rgb), mpp)
    fine = segment_density(optical_density(rescale(rgb, mpp, COARSEST_MPP)), COARSEST_MPP)
    size = rgb.shape[1::-1]
    mask = np.asarray(cv2.resize(fine, size, interpolation=cv2.INTER_NEAREST_EXACT), np.int32)
    return keep_labels(mask, np.bincount(mask.ravel()) > 0)


def segment_density(density: Floats, mpp: float) -> Integers:
    # Closing joins the grains of open chromatin into one patch.
    stain = np.asarray(
        cv2.morphologyEx(haematoxylin(density), cv2.MORPH_CLOSE, _disc(GRAIN_UM / mpp)), np.float32
    )
    level = _otsu_level(stain, density)
    darkness = stain / _threshold(stain, level, mpp)
    patches = _tidy(darkness > 1, mpp)
    candidates = split_hills(_relief(patches, darkness, mpp), patches, SHALLOWEST_WAIST)
    return keep_labels(candidates, _plausible(candidates, density, stain / level, mpp))


def keep_labels(mask: Integers, kept: Flags) -> Integers:
    """Clear the labels that are not `kept`, and number the others from 1."""
    kept = np.append(False, kept[1:])
    return np.asarray((kept.cumsum(dtype=np.int32) * kept).take(mask))


def _otsu_level(stain: Floats, density: Floats) -> float:
    """Glass is left out, or the split would fall between it and the tissue."""
    sample = stain[::2, ::2][is_stained(density[::2, ::2])]
    if not sample.size:
        return FAINTEST
    steps = (sample * _STEPS_PER_DENSITY).clip(0, 255).astype(np.uint8)
    dark = steps > cv2.threshold(steps, 0, 1, cv2.THRESH_OTSU)[0]
    # Any level in a gap between the two classes splits them alike, and OpenCV gives the lowest.
    means = [part.mean() for part in (sample[dark], sample[~dark]) if part.size]
    return max(FAINTEST, float(np.mean(means)))


def _threshold(stain: Floats, level: float, mpp: float) -> Floats:
    """The picture's level, raised in dark surroundings and lowered in pale ones."""
    window = (2 * round(LOCAL_UM / 2 / mpp) + 1,) * 2
    local = cv2.blur(cv2.blur(stain, window), window)
    return np.asarray(np.maximum(OTSU_SHARE * level + LOCAL_SHARE * local, FAINTEST))


def _tidy(dark: Flags, mpp: float) -> Flags:
    """Fill the pale centres of vesicular nuclei, and cut off threads."""
    patches = dark.astype(np.uint8)
    borders, _ = cv2.findContours(patches, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    # Holes are traced in the opposite sense to outer borders, and so have positive areas.
    largest = LARGEST_HOLE_UM2 / mpp**2
    holes = [border for border in borders if 0 < cv2.contourArea(border, oriented=True) < largest]
    cv2.drawContours(patches, holes, -1, 1, cv2.FILLED)
    return np.asarray(cv2.morphologyEx(patches, cv2.MORPH_OPEN, _disc(THREAD_UM / mpp)) > 0)


def _relief(patches: Flags, darkness: Floats, mpp: float) -> Floats:
    """High deep inside a patch and where it is dark, so that waists and pale seams are passes."""
    depth = cv2.distanceTransform(patches.view(np.uint8), cv2.DIST_L2, 5) * np.float32(mpp)
    relief = depth + DARKNESS_UM * (darkness.clip(1, DARKNESS_CAP) - 1)
    return np.asarray(cv2.GaussianBlur(relief, (0, 0), RELIEF_BLUR_UM / mpp))


def _plausible(candidates: Integers, density: Floats, stain: Floats, mpp: float) -> Flags:
    """For each label, whether it has a nucleus's size, edge and colour."""
    labels = int(candidates.max()) + 1
    grown = cv2.dilate(candidates.astype(np.float32), _square(RIM_UM / mpp))
    inside, rim = np.flatnonzero(candidates > 0), np.flatnonzero((grown > 0) & (candidates == 0))
    owners, neighbours = candidates.take(inside).astype(np.intp), grown.take(rim).astype(np.intp)
    sizes, rim_sizes = (np.bincount(pixels, minlength=labels) for pixels in (owners, neighbours))
    areas = sizes * mpp**2
    contrast = np.bincount(owners, stain.take(inside), labels) / sizes.clip(min=1)
    contrast = contrast - np.bincount(neighbours, stain.take(rim), labels) / rim_sizes.clip(min=1)

    plausible = (areas > SMALLEST_UM2) & (areas < LARGEST_UM2) & (rim_sizes > 0)
    plausible &= (contrast > MIN_CONTRAST) & (contrast * np.sqrt(areas) > MIN_SALIENCE_UM)
    # A grey picture has no colour to judge by.
    if not np.array_equal(density[..., 0], density[..., 1]):
        colours = density.reshape(-1, 3).take(inside, axis=0).T
        totals = np.array([np.bincount(owners, colour, labels) for colour in colours])
        plausible &= is_purple(*totals)
    return np.asarray(plausible)


@cache
def _disc(radius: float) -> Pixels:
    reach = round(radius)
    y, x = np.ogrid[-reach : reach + 1, -reach : reach + 1]
    return np.asarray(x**2 + y**2 <= reach * (reach + 0.5), np.uint8)


def _square(radius: float) -> Pixels:
    return np.ones((2 * max(1, round(radius)) + 1,) * 2, np.uint8)
