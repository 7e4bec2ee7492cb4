"""A coarse picture of an array, and which of its pixels are tissue."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from scipy.ndimage import binary_propagation

from histoprog.artefacts.arrays import Flags, Floats, Pixels
from histoprog.slides.levels import Colour
from histoprog.slides.overview import Frame, read_overview
from histoprog.slides.reader import Slide

OVERVIEW_MPP = 16.0
BETWEEN_UM, RULED_UM, SCANNED_UM, LIGHTING_UM = 400, 1200, 3000, 5500
# In grey levels. Counterstain alone is as little as 5 darker than the glass.
MIN_DARKNESS, MIN_TEXTURE, MIN_TINT = 4.0, 0.7, 8.0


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
    unscanned = _unscanned(picture, mpp)
    if unscanned.any():
        usual = np.quantile(picture[~unscanned], 0.7, axis=0).astype(np.uint8)
        picture = np.where(unscanned[..., None], usual, picture)
    colours = np.asarray(cv2.GaussianBlur(picture.astype(np.float32), (0, 0), 0.7), np.float32)
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY).astype(np.float32)
    detail = np.abs(grey - cv2.GaussianBlur(grey, (0, 0), 1.0))
    texture = np.asarray(cv2.GaussianBlur(detail, (0, 0), 2.0))

    shade = _lighting(colours, mpp) - colours
    calm = ~unscanned & (texture <= np.quantile(texture[~unscanned], 0.25))
    bare = calm & (shade[..., 1] <= np.median(shade[..., 1][calm]))
    noise = float(np.median(texture[bare]))
    r, g, b = map(round, np.median(colours[bare], axis=0).tolist())

    red, green, blue = np.moveaxis(shade - np.median(shade[bare], axis=0), 2, 0)
    darkness = np.maximum(np.maximum(red, green), blue)
    tint = darkness - np.minimum(np.minimum(red, green), blue)
    dark = darkness > MIN_DARKNESS + 2 * noise
    textured = texture > np.maximum(max(MIN_TEXTURE, 1.6 * noise), 0.04 * darkness)
    stained = dark & (textured | (tint > MIN_TINT + 2 * noise))
    # An even, pale core differs from a shadow in being level, with a sharp edge all round.
    enclosed = dark & ~stained & ~binary_propagation(~dark, mask=~stained)
    enclosed &= cv2.morphologyEx(darkness, cv2.MORPH_GRADIENT, np.ones((5, 5))) < 0.15 * darkness
    # Blurring spreads dark tissue over the glass beside it, and a shadow joins close cores.
    halo = darkness < 0.45 * cv2.dilate(darkness, np.ones((3, 3), np.uint8))
    halo |= darkness < 0.3 * cv2.blur(darkness, (max(3, round(BETWEEN_UM / mpp)),) * 2)
    edge = (tint < 0.3 * darkness) & _ruled(grey, max(3, round(RULED_UM / mpp)))
    return (stained & ~halo & ~edge) | enclosed, (r, g, b)


def _unscanned(picture: Pixels, mpp: float) -> Flags:
    """The pure white or black around a sheet of glass. Without such a sheet, white is glass."""
    white, black = (cv2.inRange(picture, (low,) * 3, (low + 1,) * 3) for low in (254, 0))
    pure = cv2.morphologyEx(cv2.max(white, black), cv2.MORPH_OPEN, np.ones((9, 9), np.uint8))
    sheet = (
        cv2.erode(cv2.bitwise_not(pure), np.ones((max(1, round(SCANNED_UM / mpp)),) * 2, np.uint8))
        > 0
    )
    is_glass = sheet.any() and np.quantile(picture[..., 1][sheet], 0.9) > 200
    return np.asarray((pure > 0) & is_glass)


def _lighting(colours: Floats, mpp: float) -> Floats:
    """The colour that the glass would have under each pixel."""
    height, width = colours.shape[:2]
    coarse = cv2.resize(colours, (-(-width // 4), -(-height // 4)), interpolation=cv2.INTER_AREA)
    reach = max(1, round(LIGHTING_UM / mpp / 8))
    padded = cv2.copyMakeBorder(coarse, *(reach,) * 4, cv2.BORDER_REPLICATE)
    closed = cv2.morphologyEx(padded, cv2.MORPH_CLOSE, np.ones((2 * reach + 1,) * 2, np.uint8))
    return np.asarray(cv2.resize(closed[reach:-reach, reach:-reach], (width, height)))


def _ruled(grey: Floats, window: int) -> Flags:
    """Where nearly all contrast runs one way, as along the edge of a coverslip or of the slide."""
    x, y = cv2.Sobel(grey, -1, 1, 0), cv2.Sobel(grey, -1, 0, 1)
    xx, yy, xy = (cv2.blur(each, (window, window)) for each in (x * x, y * y, x * y))
    return np.asarray(np.hypot(xx - yy, 2 * xy) > 0.8 * (xx + yy))
