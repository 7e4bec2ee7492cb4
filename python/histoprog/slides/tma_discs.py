"""Find the discs of tissue in a coarse picture of a tissue microarray."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from scipy.ndimage import binary_propagation

from histoprog.formats.arrays import Flags, Floats, Integers, Pixels
from histoprog.formats.tma import LARGEST_UM, SMALLEST_UM
from histoprog.slides.levels import Colour
from histoprog.slides.reader import Frame, Slide, read_overview
from histoprog.slides.tma_map import ArrayError

# A coarse picture of an array, and which of its pixels are tissue.

_OVERVIEW_MPP = 16.0
_BETWEEN_UM, _RULED_UM, _SCANNED_UM, _LIGHTING_UM = 400, 1200, 3000, 5500
# In grey levels. Counterstain alone is as little as 5 darker than the glass.
_MIN_DARKNESS, _MIN_TEXTURE, _MIN_TINT = 4.0, 0.7, 8.0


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
        frame = Frame.over(slide, _OVERVIEW_MPP)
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
    dark = darkness > _MIN_DARKNESS + 2 * noise
    textured = texture > np.maximum(max(_MIN_TEXTURE, 1.6 * noise), 0.04 * darkness)
    stained = dark & (textured | (tint > _MIN_TINT + 2 * noise))
    # An even, pale core differs from a shadow in being level, with a sharp edge all round.
    enclosed = dark & ~stained & ~binary_propagation(~dark, mask=~stained)
    enclosed &= cv2.morphologyEx(darkness, cv2.MORPH_GRADIENT, np.ones((5, 5))) < 0.15 * darkness
    # Blurring spreads dark tissue over the glass beside it, and a shadow joins close cores.
    halo = darkness < 0.45 * cv2.dilate(darkness, np.ones((3, 3), np.uint8))
    halo |= darkness < 0.3 * cv2.blur(darkness, (max(3, round(_BETWEEN_UM / mpp)),) * 2)
    edge = (tint < 0.3 * darkness) & _ruled(grey, max(3, round(_RULED_UM / mpp)))
    return (stained & ~halo & ~edge) | enclosed, (r, g, b)


def _unscanned(picture: Pixels, mpp: float) -> Flags:
    """The pure white or black around a sheet of glass. Without such a sheet, white is glass."""
    white, black = (cv2.inRange(picture, (low,) * 3, (low + 1,) * 3) for low in (254, 0))
    pure = cv2.morphologyEx(cv2.max(white, black), cv2.MORPH_OPEN, np.ones((9, 9), np.uint8))
    sheet = (
        cv2.erode(cv2.bitwise_not(pure), np.ones((max(1, round(_SCANNED_UM / mpp)),) * 2, np.uint8))
        > 0
    )
    is_glass = sheet.any() and np.quantile(picture[..., 1][sheet], 0.9) > 200
    return np.asarray((pure > 0) & is_glass)


def _lighting(colours: Floats, mpp: float) -> Floats:
    """The colour that the glass would have under each pixel."""
    height, width = colours.shape[:2]
    coarse = cv2.resize(colours, (-(-width // 4), -(-height // 4)), interpolation=cv2.INTER_AREA)
    reach = max(1, round(_LIGHTING_UM / mpp / 8))
    padded = cv2.copyMakeBorder(coarse, *(reach,) * 4, cv2.BORDER_REPLICATE)
    closed = cv2.morphologyEx(padded, cv2.MORPH_CLOSE, np.ones((2 * reach + 1,) * 2, np.uint8))
    return np.asarray(cv2.resize(closed[reach:-reach, reach:-reach], (width, height)))


def _ruled(grey: Floats, window: int) -> Flags:
    """Where nearly all contrast runs one way, as along the edge of a coverslip or of the slide."""
    x, y = cv2.Sobel(grey, -1, 1, 0), cv2.Sobel(grey, -1, 0, 1)
    xx, yy, xy = (cv2.blur(each, (window, window)) for each in (x * x, y * y, x * y))
    return np.asarray(np.hypot(xx - yy, 2 * xy) > 0.8 * (xx + yy))


# The discs, and their common size. Lengths are pixels of the view.

_STATED_RANGE = (0.6, 1.4)
"""Sections shrink, and punches are named by their outer width."""
_MIN_ROUNDNESS = 0.3
_MIN_FILL = 0.18
_SPECK = 0.03
_SMALLEST_RADIUS_PX, _TRIAL_RADIUS_PX, _WORKING_RADIUS_PX = 3, 6, 12


@dataclass(frozen=True)
class Discs:
    centres: Floats
    fill: Floats
    """The share of each that is tissue."""
    radius: float


def core_radius(view: View, stated_um: float | None) -> float:
    """The size at which the tissue looks most like discs with glass around them."""
    if stated_um is not None and not SMALLEST_UM <= stated_um <= LARGEST_UM:
        raise ArrayError(
            f'"core_um" is {stated_um:g}, but cores are from {SMALLEST_UM} to {LARGEST_UM} µm '
            "across. For 0.6 mm, give 600."
        )
    smallest = max(SMALLEST_UM / 2 / view.mpp, _SMALLEST_RADIUS_PX)
    largest = min(LARGEST_UM / 2 / view.mpp, min(view.tissue.shape) / 2)
    radii = np.exp(np.arange(np.log(smallest), np.log(largest), 0.04))
    tissue = view.tissue.astype(np.uint8) * np.uint8(255)
    scores = np.array([_roundness(tissue, radius) for radius in radii])
    if scores.max(initial=0) < _MIN_ROUNDNESS:
        if stated_um is None or stated_um / 2 / view.mpp < _SMALLEST_RADIUS_PX:
            raise ArrayError(
                "The scan shows no round cores to measure. Check that it is a whole array and "
                'that its µm/px is right, and give the cores\' diameter in µm as "core_um".'
            )
        return stated_um / 2 / view.mpp
    if stated_um is not None:
        ratios = 2 * radii * view.mpp / stated_um
        near = scores * ((ratios >= _STATED_RANGE[0]) & (ratios <= _STATED_RANGE[1]))
        if near.max() < 0.85 * scores.max():
            raise ArrayError(
                f"The cores look {2 * radii[scores.argmax()] * view.mpp:.0f} µm across, not "
                f'{stated_um:g}. Correct "core_um" or the scan\'s µm/px.'
            )
        scores = near
    return float(radii[scores.argmax()])


def find_discs(tissue: Flags, radius: float) -> Discs:
    """Take the roundest first, so that a core claims its tissue before a neighbour's scraps do."""
    r = _WORKING_RADIUS_PX
    small = _resized(tissue.astype(np.uint8) * np.uint8(255), r / radius)
    closed = cv2.morphologyEx((small > 0.4).astype(np.uint8), cv2.MORPH_CLOSE, _disc(r / 6))
    free = np.pad(_core_like(np.asarray(closed, np.uint8), r).astype(np.float32), 2 * r)
    disc, claim, too_close = _disc(r), _disc(1.2 * r, 2 * r), _disc(1.4 * r, 2 * r) > 0
    found, taken = [], np.zeros(free.shape, bool)
    for least in (0.5, 0.25, _MIN_FILL / 2):
        for y, x in _peaks(_contrast(free, r, ring_weight=0.5), r, least)[0].tolist():
            if taken[y, x] or min(x, y, free.shape[1] - x - 1, free.shape[0] - y - 1) < 2 * r:
                continue
            inside = free[y - r : y + r + 1, x - r : x + r + 1] * disc
            if (fill := inside.sum() / disc.sum()) >= _MIN_FILL:
                down, across = np.nonzero(inside)
                middle = [(at.min() + at.max()) / 2 - r for at in (across, down)]
                found.append((x + middle[0], y + middle[1], fill))
                around = np.s_[y - 2 * r : y + 2 * r + 1, x - 2 * r : x + 2 * r + 1]
                free[around] *= 1 - claim
                taken[around] |= too_close
    table = np.array(found).reshape(-1, 3)
    zoom = np.divide(tissue.shape, small.shape)[::-1]
    return Discs((table[:, :2] - 2 * r + 0.5) * zoom, table[:, 2], radius)


def _roundness(tissue: Pixels, radius: float) -> float:
    """The mean contrast of as many of the best discs as would hold half of the tissue."""
    r = _TRIAL_RADIUS_PX
    small = _resized(tissue, r / radius)
    wanted = max(2, round(float(small.sum()) / (2 * np.pi * r**2)))
    return float(_peaks(_contrast(small, r, ring_weight=1), r, 0.05)[1][:wanted].sum() / wanted)


def _core_like(tissue: Pixels, r: int) -> Pixels:
    """Without specks, streaks such as a coverslip's edge, and pieces much wider than a core."""
    _, pieces, boxes, _ = cv2.connectedComponentsWithStats(tissue)
    wanted = boxes[:, cv2.CC_STAT_AREA] > _SPECK * np.pi * r**2
    for piece in np.flatnonzero(boxes[1:, 2:4].max(axis=1) > 6 * r) + 1:
        pixels = np.argwhere(pieces == piece)
        across, along = (pixels @ np.linalg.eigh(np.cov(pixels.T))[1]).T
        lanes = np.bincount(((across - across.min()) / 2).astype(int))
        # A chain of touching cores is as long, but only its necks run the whole way.
        wanted[piece] = lanes[lanes > 0.85 * 2 * np.ptp(along)].sum() < 0.72 * len(pixels)
    kept = tissue * wanted[np.asarray(pieces, np.int32)]
    wide = cv2.dilate(cv2.erode(kept, _disc(1.8 * r)), _disc(2.5 * r))
    return np.asarray(kept * (wide == 0), np.uint8)


def _contrast(tissue: Floats, r: int, ring_weight: float) -> Floats:
    """The share of tissue in a disc around each pixel, less that in a ring around the disc."""
    reach = round(1.3 * r)
    disc = _disc(r, reach).astype(np.float32)
    ring = _disc(1.3 * r, reach) - disc
    kernel = disc / disc.sum() - ring_weight * ring / ring.sum()
    return np.asarray(cv2.filter2D(tissue, -1, kernel, borderType=cv2.BORDER_CONSTANT))


def _peaks(contrast: Floats, r: int, least: float) -> tuple[Integers, Floats]:
    """Row and column of each, and its height, from the highest down."""
    smooth = np.asarray(cv2.GaussianBlur(contrast, (0, 0), r / 10), np.float32)
    top = (smooth >= cv2.dilate(smooth, np.ones((r + 1, r + 1), np.uint8))) & (smooth > least)
    order = np.argsort(-smooth[top], kind="stable")
    return np.argwhere(top)[order], smooth[top][order]


def _resized(tissue: Pixels, zoom: float) -> Floats:
    size = [max(1, round(side * zoom)) for side in tissue.shape[::-1]]
    method = cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(tissue, size, interpolation=method), np.float32) / 255


def _disc(radius: float, reach: int | None = None) -> Pixels:
    steps = np.arange(-(reach or int(radius)), (reach or int(radius)) + 1)
    return np.asarray(np.hypot(*np.meshgrid(steps, steps)) <= radius, np.uint8)
