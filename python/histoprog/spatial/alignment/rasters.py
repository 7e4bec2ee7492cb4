"""Planes of numbers that know where they lie, and the affine maps between them, in µm."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from histoprog.artefacts.arrays import Flags, Floats

Warp = Callable[[Floats], Floats]
"""From points of the H&E to points of the section."""


@dataclass(frozen=True)
class Raster:
    planes: Floats
    inside: Flags
    corner: Floats
    step: float

    @property
    def to_um(self) -> Floats:
        """The matrix that takes a column and a row to the middle of that pixel."""
        return affine(self.step * np.eye(2), self.corner + self.step / 2)

    @property
    def area(self) -> float:
        return int(self.inside.sum()) * self.step**2

    def points(self) -> Floats:
        """Those that are inside, row by row."""
        return apply(self.to_um, np.argwhere(self.inside)[:, ::-1].astype(float))

    def circle(self) -> tuple[Floats, float]:
        """The middle of what is inside, and the radius that holds nearly all of it."""
        points = self.points()
        middle = points.mean(axis=0)
        return middle, float(np.quantile(np.hypot(*(points - middle).T), 0.99)) + self.step

    def around(self, points: Floats, margin: float) -> "Raster":
        """The part in the points' bounding box, which is at least the nearest pixel."""
        last = np.array(self.inside.shape[::-1]) - 1
        ends = np.array([points.min(axis=0) - margin, points.max(axis=0) + margin])
        low, high = ((ends - self.corner) // self.step).clip(0, last).astype(int)
        part = np.s_[..., low[1] : high[1] + 1, low[0] : high[0] + 1]
        corner = self.corner + low * self.step
        return Raster(self.planes[part], self.inside[part], corner, self.step)

    def at_step(self, step: float) -> "Raster":
        zoom = self.step / step
        method = cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR
        stack = np.array([*self.planes, self.inside], np.float32)
        if min(self.inside.shape) * zoom < 1:
            stack = np.pad(stack, ((0, 0), *[(0, int(1 / zoom))] * 2))
        stack = np.array([cv2.resize(plane, None, None, zoom, zoom, method) for plane in stack])
        return Raster(stack[:-1], stack[-1] > 0.9, self.corner, step)

    def onto(self, frame: "Raster", warp: Floats | Warp) -> "Raster":
        """These planes, where a matrix or a function sends each pixel of `frame`."""
        height, width = frame.inside.shape
        stack = np.array([*self.planes, self.inside], np.float32)
        to_pixels = np.linalg.inv(self.to_um)
        if callable(warp):
            grid = np.indices((height, width), float)[::-1].reshape(2, -1).T
            places = apply(to_pixels, warp(apply(frame.to_um, grid))).astype(np.float32)
            x, y = places.T.reshape(2, height, width)
            moved = [cv2.remap(plane, x, y, cv2.INTER_LINEAR) for plane in stack]
        else:
            matrix = (to_pixels @ warp @ frame.to_um)[:2]
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            moved = [cv2.warpAffine(plane, matrix, (width, height), flags=flags) for plane in stack]
        return Raster(np.array(moved[:-1]), moved[-1] > 0.5, frame.corner, frame.step)


def affine(linear: Floats, shift: Floats) -> Floats:
    matrix = np.eye(3)
    matrix[:2, :2], matrix[:2, 2] = linear, shift
    return matrix


def apply(matrix: Floats, points: Floats) -> Floats:
    return np.asarray(points @ matrix[:2, :2].T + matrix[:2, 2])


def blur(plane: Floats, sigma: float) -> Floats:
    if sigma < 3:
        return np.asarray(cv2.GaussianBlur(plane, (0, 0), sigma))
    # Three boxes are nearly a Gaussian, at a cost that does not grow with their size.
    for _ in range(3):
        plane = np.asarray(cv2.blur(plane, (2 * int(sigma) + 1,) * 2))
    return plane
