"""Haematoxylin, unmixed from an H&E picture (Ruifrok and Johnston, 2001)."""

import cv2
import numpy as np

from histoprog.artefacts.arrays import Floats, Pixels

_HAEMATOXYLIN = np.array([0.65, 0.70, 0.29])
_EOSIN = np.array([0.07, 0.99, 0.11])
_UNMIXING = np.linalg.inv([_HAEMATOXYLIN, _EOSIN, np.cross(_HAEMATOXYLIN, _EOSIN)]).T
# Below this level, noise and compression decide a pixel's density.
_DARKEST = 16
_DENSITY = np.log10(255 / np.arange(256).clip(min=_DARKEST)).astype(np.float32)


def haematoxylin(rgb: Pixels) -> Floats:
    """The decadic optical density that haematoxylin gives each pixel."""
    return np.asarray(cv2.transform(cv2.LUT(rgb, _DENSITY), _UNMIXING[:1]))
