"""Smooth outlines of nuclei, as rows of x + iy in µm."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from histoprog.artefacts.arrays import Floats, Integers

Points = NDArray[np.complexfloating[Any, Any]]

POINTS = 32
SMOOTHING_UM = 0.5
# A traced border runs through the centres of its pixels: half a pixel inside a level edge, and
# less inside a slanted one.
_INSET_PX = 0.45


def trace(mask: Integers, mpp: float) -> Points:
    """One row of evenly spaced points for each label, running so that its area is positive."""
    borders = [
        _border(mask, label, box) for label, box in enumerate(ndimage.find_objects(mask), start=1)
    ]
    rough, lengths = _resample(borders)
    harmonics = np.fft.fftfreq(POINTS, 1 / POINTS)
    damping = np.exp(-0.5 * (2 * np.pi * SMOOTHING_UM / mpp * harmonics / lengths[:, None]) ** 2)
    # Damping the first harmonics too would shrink small nuclei.
    spectrum = np.fft.fft(rough) * np.where(np.abs(harmonics) > 1, damping, 1)
    outwards = np.exp(1j * np.angle(np.fft.ifft(spectrum * harmonics)))
    return np.asarray((np.fft.ifft(spectrum) + _INSET_PX * outwards + (0.5 + 0.5j)) * mpp)


def following(outlines: Points) -> Points:
    """The next point along each outline."""
    return np.concatenate([outlines[:, 1:], outlines[:, :1]], axis=1)


def fan(outlines: Points) -> Floats:
    """The signed area of the triangle that each side makes with the origin."""
    return np.asarray((outlines.conj() * following(outlines)).imag / 2)


def perimeters(outlines: Points) -> Floats:
    return np.asarray(np.abs(following(outlines) - outlines).sum(axis=1))


def _border(mask: Integers, label: int, box: tuple[slice, slice]) -> Integers:
    """The corners of a label's largest piece, in OpenCV's order."""
    pieces, _ = cv2.findContours(
        (mask[box] == label).view(np.uint8),
        cv2.RETR_EXTERNAL,
        cv2.CHAIN_APPROX_SIMPLE,
        offset=(box[1].start, box[0].start),
    )
    return np.asarray(max(pieces, key=len))


def _resample(borders: list[Integers]) -> tuple[Points, Floats]:
    """Space points evenly around every border at once, and give each border's length."""
    corners = np.concatenate(borders).reshape(-1, 2) @ np.array([1, 1j])
    sizes = np.array([len(border) for border in borders])
    ends = sizes.cumsum()
    corners = np.insert(corners, ends, corners[ends - sizes])
    closings = ends + np.arange(len(ends))
    travelled = np.abs(np.diff(corners, prepend=corners[0])).cumsum()
    lengths = travelled[closings] - travelled[closings - sizes]
    # Backwards, since OpenCV's order gives negative areas.
    stops = travelled[closings, None] - lengths[:, None] * np.arange(POINTS) / POINTS
    return np.interp(stops, travelled, corners), lengths.clip(min=1)
