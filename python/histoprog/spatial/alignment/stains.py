"""What H&E, IHC and fluorescence have in common: a map of nuclei, and a map of tissue."""

import math
from collections.abc import Callable
from contextlib import suppress
from itertools import product

import cv2
import numpy as np
from scipy.ndimage import binary_fill_holes

from histoprog.artefacts.arrays import Flags, Floats
from histoprog.slides.density import Density
from histoprog.slides.levels import Box, Size
from histoprog.slides.reader import Slide, UnreadableRegionError
from histoprog.spatial.alignment.rasters import Raster, blur
from histoprog.spatial.sections import Section
from histoprog.spatial.stains import nuclear_channel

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
