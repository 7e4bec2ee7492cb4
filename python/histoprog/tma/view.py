"""A coarse picture of an array, and which of its pixels are tissue."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from histoprog.artefacts.arrays import Flags, Floats, Pixels
from histoprog.slides.levels import Colour
from histoprog.slides.overview import Frame, read_overview
from histoprog.slides.reader import Slide

OVERVIEW_MPP = 16.0
RULED_UM = 1200
# In grey levels. Counterstain alone is as little as 5 darker than the glass.
MIN_DARKNESS, MIN_TEXTURE, MIN_TINT = 3.0, 0.7, 8.0


@dataclass(frozen=True)
class View:
    picture: Pixels
    tissue: Flags
    glass: Colour
    mpp: float
    """Of the picture."""
    size: tuple[int, int]
    """The width and height of level 0."""

    @classmethod
    def of(cls, slide: Slide) -> Self:
        frame = Frame.over(slide, OVERVIEW_MPP)
        picture, _ = read_overview(frame)
        size = slide.width, slide.height
        return cls(picture, *_tissue_and_glass(picture, frame.mpp), frame.mpp, size)

    @property
    def scale(self) -> Floats:
        """Level-0 pixels to one of the picture's, across and down."""
        return np.divide(self.size, self.tissue.shape[::-1])


def _tissue_and_glass(picture: Pixels, mpp: float) -> tuple[Flags, Colour]:
    """Tissue is darker than glass. So are shadows and dust out of focus, but smooth and grey."""
    colours = np.asarray(cv2.GaussianBlur(picture.astype(np.float32), (0, 0), 0.7))
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY).astype(np.float32)
    detail = np.abs(grey - cv2.GaussianBlur(grey, (0, 0), 1.0))
    texture = np.asarray(cv2.GaussianBlur(detail, (0, 0), 2.0))

    sample = np.s_[::3, ::3]
    calm = texture[sample] <= np.quantile(texture[sample], 0.25)
    bright = calm & (grey[sample] >= np.quantile(grey[sample][calm], 0.5))
    glass = np.median(colours[sample][bright], axis=0)
    noise = float(np.median(texture[sample][bright]))

    red, green, blue = (glass[channel] - colours[..., channel] for channel in range(3))
    darkness = np.maximum(np.maximum(red, green), blue)
    tint = darkness - np.minimum(np.minimum(red, green), blue)
    textured = texture > np.maximum(max(MIN_TEXTURE, 1.6 * noise), 0.04 * darkness)
    stained = textured | (tint > MIN_TINT + 2 * noise)
    # Blurring spreads dark tissue over the glass beside it.
    halo = darkness < 0.45 * cv2.dilate(darkness, np.ones((3, 3), np.uint8))
    edge = (tint < 0.3 * darkness) & _ruled(grey, max(3, round(RULED_UM / mpp)))
    r, g, b = map(round, glass.tolist())
    return (darkness > MIN_DARKNESS + 2 * noise) & stained & ~halo & ~edge, (r, g, b)


def _ruled(grey: Floats, window: int) -> Flags:
    """Where nearly all contrast runs one way, as along the edge of a coverslip or of the slide."""
    x, y = cv2.Sobel(grey, -1, 1, 0), cv2.Sobel(grey, -1, 0, 1)
    xx, yy, xy = (cv2.blur(each, (window, window)) for each in (x * x, y * y, x * y))
    return np.asarray(np.hypot(xx - yy, 2 * xy) > 0.9 * (xx + yy))
