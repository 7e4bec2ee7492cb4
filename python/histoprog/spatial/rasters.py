"""What H&E, IHC and fluorescence have in common: maps of nuclei and of tissue."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
from scipy.ndimage import binary_fill_holes

from histoprog.formats.arrays import Flags, Floats
from histoprog.slides.formats import UnreadableRegionError
from histoprog.slides.levels import Box, Size
from histoprog.slides.reader import Slide
from histoprog.slides.tissue import Density
from histoprog.spatial.detection import nuclear_channel
from histoprog.spatial.sections import Section

# Planes of numbers that know where they lie, and the affine maps between them, in µm.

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


# The two maps of a slide or a section.

STEP_UM = 6
_MOST_PIXELS = 25_000_000
_BLOCK_PX = 512
# Optical densities in red, green and blue (Ruifrok and Johnston).
_HAEMATOXYLIN, _EOSIN, _DAB = (0.65, 0.70, 0.29), (0.07, 0.99, 0.11), (0.27, 0.57, 0.78)
_FAINTEST_STAIN = 0.03
_FAINTEST_GLOW = 0.12
_SOLID = 0.6
_GAP_UM, _RIM_UM = 40, 18


def slide_maps(slide: Slide) -> Raster:
    def read(box: Box, size: Size) -> Floats:
        with suppress(UnreadableRegionError):
            return slide.read(box, size).astype(np.float32)
        return np.full((size[1], size[0], 3), 255, np.float32)

    return _brightfield(*_overview(read, slide), _EOSIN)


def section_maps(section: Section) -> Raster:
    if not section.fluorescent:
        return _brightfield(*_overview(section.read, section), _DAB)
    nuclear = nuclei_of(section)

    def read(box: Box, size: Size) -> Floats:
        values = section.read(box, size)
        return np.dstack([values[..., nuclear], values.sum(axis=2)])

    values, step = _overview(read, section)
    planes = np.array([_above_background(plane) for plane in np.moveaxis(values, 2, 0)])
    glow = blur(planes[1], 2 * STEP_UM / step)
    usual = np.median(glow[glow >= glow.mean(dtype=float)])
    return _maps(planes, glow > _FAINTEST_GLOW * usual, step)


def nuclei_of(section: Section) -> int:
    """A wrong channel can only cost evidence, so the first will do for want of a name."""
    return nuclear_channel(section.channels, section.nuclear if section.fluorescent else None, 0)


def _overview(read: Callable[[Box, Size], Floats], image: Slide | Section) -> tuple[Floats, float]:
    fitting = math.ceil(math.sqrt(image.width * image.height / _MOST_PIXELS))
    shrink = max(round(STEP_UM / image.mpp), fitting)
    height, width = max(image.height // shrink, 1), max(image.width // shrink, 1)
    values = None
    for top, left in product(range(0, height, _BLOCK_PX), range(0, width, _BLOCK_PX)):
        wide, tall = min(_BLOCK_PX, width - left), min(_BLOCK_PX, height - top)
        block = read((left * shrink, top * shrink, wide * shrink, tall * shrink), (wide, tall))
        if values is None:
            values = np.empty((height, width, block.shape[2]), np.float32)
        values[top : top + tall, left : left + wide] = block
    return np.asarray(values), shrink * image.mpp


def _brightfield(rgb: Floats, step: float, other: tuple[float, float, float]) -> Raster:
    density = Density.of(rgb.astype(np.uint8), step)
    red, green, blue = np.linalg.pinv([_HAEMATOXYLIN, other])[:, 0].tolist()
    nuclei = (red * density.red + green * density.green + blue * density.blue).clip(min=0)
    total = (density.red + density.green + density.blue) / 3
    stained = blur(total, 2 * STEP_UM / step) > _FAINTEST_STAIN
    return _maps(np.array([nuclei, total]), stained, step)


def _above_background(plane: Floats) -> Floats:
    # What was never scanned is zero, and says nothing of the camera's offset.
    lit = plane[::3, ::3][plane[::3, ::3] > 0]
    return np.asarray((plane - float(np.quantile(lit, 0.02) if lit.size else 0)).clip(min=0))


def _maps(planes: Floats, stained: Flags, step: float) -> Raster:
    """Inside is whatever the tissue's outline holds, holes included, less a rim."""
    gap, rim = (
        cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * math.ceil(um / step) + 1,) * 2)
        for um in (_GAP_UM, _RIM_UM)
    )
    closed = cv2.morphologyEx(stained.astype(np.uint8), cv2.MORPH_CLOSE, gap)
    inside = cv2.erode(binary_fill_holes(closed).astype(np.uint8), rim) > 0
    if inside.any():
        nuclei, tissue = planes / (planes[:, inside].mean(axis=1)[:, None, None] + 1e-6)
        # Stains agree on where the gaps in the tissue are, and much less on what is darkest.
        planes = np.array([np.log1p(nuclei), np.tanh(tissue / _SOLID)])
    return Raster(planes, inside, np.zeros(2), step)
