"""Nuclei as the dark hills of the haematoxylin channel."""

import cv2
import numpy as np

from histoprog.artefacts.arrays import Floats, Integers, Pixels
from histoprog.nuclei.stain import haematoxylin
from histoprog.nuclei.watershed import split_hills


def segment_nuclei(rgb: Pixels, mpp: float) -> Integers:
    """An instance mask of the picture's size: 0 is background, and nuclei count from 1."""
    return segment_stain(haematoxylin(rgb), mpp)


def segment_stain(stain: Floats, mpp: float) -> Integers:
    smooth = cv2.GaussianBlur(stain, (0, 0), 0.6 / mpp)
    level, _ = cv2.threshold((smooth * 160).clip(0, 255).astype(np.uint8), 0, 1, cv2.THRESH_OTSU)
    land = smooth > max(level / 160, 0.3)
    depth = cv2.distanceTransform(land.view(np.uint8), cv2.DIST_L2, 5)
    hills = split_hills(cv2.GaussianBlur(depth, (0, 0), 0.6 / mpp), land, 0.85)
    kept = np.bincount(hills.ravel()) * mpp**2 > 8
    kept[0] = False
    return (np.cumsum(kept) * kept).astype(np.int32)[hills]
