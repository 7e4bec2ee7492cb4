"""An H&E picture as decadic optical density, in which stains add up."""

import cv2
import numpy as np

from histoprog.artefacts.arrays import Flags, Floats, Pixels

# Below this level, noise and compression decide a pixel's density.
_DARKEST = 16
_DENSITY = np.log10(255 / np.arange(256).clip(min=_DARKEST)).astype(np.float32)
# Red is absorbed mostly by haematoxylin. Eosin takes about a quarter as much of it as of blue, so
# this cancels eosin, and leaves pure haematoxylin its red density.
_UNMIXING = np.array([[1, 0, -0.25]]) / 0.89
_GLASS_DENSITY = 0.06


def optical_density(rgb: Pixels) -> Floats:
    return np.asarray(cv2.LUT(rgb, _DENSITY))


def haematoxylin(density: Floats) -> Floats:
    return np.asarray(cv2.transform(density, _UNMIXING))


def is_stained(density: Floats) -> Flags:
    """Both stains absorb green."""
    return density[..., 1] > _GLASS_DENSITY


def is_purple(red: Floats, green: Floats, blue: Floats) -> Flags:
    """Whether these densities could be a nucleus's, and not those of eosin, ink or dirt."""
    return (green > 1.15 * blue) & (green > 0.75 * red) & (green < 3 * red)
