"""Ripley's K from any of a window's cells to all of them.

The edge correction is isotropic, and so belongs to each cell. Translation weights are right only
on average over the window: a region at its rim would seem empty, and one in the middle crowded.
"""

import cv2
import numpy as np
from scipy.ndimage import map_coordinates
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from histoprog.artefacts.arrays import Floats, Integers

STEP_UM = 12.5
RADII_UM = STEP_UM * np.arange(1, 17)
_BUCKET_UM = 100
_SUBPIXELS = 9
_LEAST_SHARE = 0.05


def cell_k(points_um: Floats, window: Floats, pixel_um: float) -> Floats:
    """A row over RADII_UM for each point. The mean of some points' rows is their K, in µm².

    `window` is the share of each pixel in which points could lie.
    """
    area_per_other = window.sum() * pixel_um**2 / max(1, len(points_um) - 1)
    weighted = _ring_counts(points_um) / _ring_shares(points_um, window, pixel_um)
    return np.asarray(area_per_other * weighted.cumsum(axis=1))


def excess(k: Floats) -> Floats:
    """L(r) - r, in µm: about 0 for cells at random, and more among crowded ones."""
    return np.asarray(np.sqrt(k / np.pi) - RADII_UM)


def _ring_counts(points: Floats) -> Integers:
    """How many others lie in each ring around each point."""
    rings, tree = len(RADII_UM), KDTree(points)
    counts = np.zeros((len(points), rings + 1), int)
    buckets = (points // _BUCKET_UM) @ [1, 1j]
    order = np.argsort(buckets)
    for members in filter(len, np.split(order, np.flatnonzero(np.diff(buckets[order])) + 1)):
        middle = (points[members[0]] // _BUCKET_UM + 0.5) * _BUCKET_UM
        near = tree.query_ball_point(middle, RADII_UM[-1] + _BUCKET_UM / np.sqrt(2))
        ring = np.ceil(cdist(points[members], points[near]) / STEP_UM).clip(1, rings + 1) - 1
        slots = ring.astype(int) + (rings + 1) * np.arange(len(members))[:, None]
        tallied = np.bincount(slots.ravel(), minlength=len(members) * (rings + 1))
        counts[members] = tallied.reshape(len(members), -1)
    counts[:, 0] -= 1
    return counts[:, :rings]


def _ring_shares(points: Floats, window: Floats, pixel_um: float) -> Floats:
    """How much of each ring around each point lies in the window."""
    half = int(RADII_UM[-1] / pixel_um) + 1
    side = 2 * half + 1
    along = (np.arange(side * _SUBPIXELS) - side * _SUBPIXELS // 2) * pixel_um / _SUBPIXELS
    rings = np.hypot(along, along[:, None]) // STEP_UM
    plane = np.pad(window, 1).astype(np.float32)
    places = points.T[::-1] / pixel_um + 0.5
    shares = []
    for ring in range(len(RADII_UM)):
        kernel = (rings == ring).reshape(side, _SUBPIXELS, side, _SUBPIXELS).sum(axis=(1, 3))
        covered = cv2.filter2D(plane, -1, kernel / kernel.sum(), borderType=cv2.BORDER_CONSTANT)
        shares.append(map_coordinates(covered, places, order=1))
    return np.column_stack(shares).clip(_LEAST_SHARE)
