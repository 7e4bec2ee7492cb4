"""Find tissue that is out of focus, from patches read at a fixed physical scale."""

from collections import deque
from functools import cache
from itertools import product
from math import ceil, sqrt

import cv2
import numpy as np

from histoprog.formats.arrays import Flags, Floats, Pixels
from histoprog.slides.formats import UnreadableRegionError
from histoprog.slides.reader import DETAIL_MPP, Frame, Slide, Window, locate_damage
from histoprog.slides.tissue import joined

_PATCH_PX = 96
# Patches start on whole pixels of any pyramid level, since interpolation would itself blur.
_ALIGNMENT_PX = 32
_MIN_TISSUE_SHARE = 0.25
_MAX_FIRST_PATCHES = 1000
# In grey levels. Sensor noise and JPEG leave this much fine detail even in a complete blur.
_NOISE = 0.3
_MIN_CONTRAST = 0.25
# Beside sure blur, tissue must be this many times sharper to be kept.
_DOUBT = 1.35
# The edge of a blur is traced on squares of 8 px of a patch, each judged with its neighbours.
_SQUARES = 12

_Place = tuple[int, int]


def find_blur(frame: Frame, tissue: Flags, min_sharpness: float) -> tuple[Flags, Flags]:
    """Return where the tissue is blurred, and where it proved corrupt at this finer scale.

    A large slide is sampled at one patch a block, and a bad patch has its neighbours read in turn.
    """
    boxes = _patch_boxes(frame.slide)
    windows = {place: frame.window(box) for place, box in boxes.items()}
    windows = {place: window for place, window in windows.items() if tissue[window.pixels].any()}
    full = [place for place, at in windows.items() if tissue[at.pixels].mean() > _MIN_TISSUE_SHARE]
    stride = ceil(sqrt(len(full) / _MAX_FIRST_PATCHES))
    one_a_block = {(row // stride, column // stride): (row, column) for row, column in full}

    @cache
    def detail_at(place: _Place) -> Floats | None:
        try:
            patch = frame.slide.read(boxes[place], (_PATCH_PX, _PATCH_PX))
        except UnreadableRegionError:
            return None
        return _detail(patch, tissue[windows[place].pixels])

    queue = deque((place, False) for place in one_a_block.values())
    blurred, doubtful = np.zeros_like(tissue), np.zeros_like(tissue)
    bad: set[_Place] = set()
    corrupt: list[Window] = []
    while queue:
        place, by_blur = queue.popleft()
        if place in bad:
            continue
        pixels = windows[place].pixels
        if (detail := detail_at(place)) is None:
            corrupt.append(windows[place])
        elif _is_blurred(whole := detail.mean(axis=(0, 1)), min_sharpness, by_blur=False):
            blurred[pixels] = True
        elif by_blur:
            soft = _is_blurred(whole, min_sharpness, by_blur)
            limit = min_sharpness if soft else min_sharpness / _DOUBT
            squares = _is_blurred(np.asarray(cv2.blur(detail, (3, 3)), np.float32), limit, by_blur)
            squares &= detail[..., 2] > _MIN_TISSUE_SHARE
            doubtful[pixels] |= _resized(squares, tissue[pixels].shape) > 0.5
            if not soft:
                continue
        else:
            continue
        bad.add(place)
        around = product(*(range(at - 1, at + 2) for at in place))
        queue.extend((other, detail is not None) for other in around if other in windows)

    blurred = joined(blurred, doubtful, frame.mpp) if blurred.any() else blurred
    damaged = locate_damage(lambda window: frame.read(window, DETAIL_MPP), corrupt, frame.shape)
    return blurred & tissue, damaged


def _detail(patch: Pixels, tissue: Flags) -> Floats:
    """Of each square: the fine and the coarse detail of its tissue, and its share of tissue."""
    green = patch[..., 1].astype(np.float32)
    smooth = [cv2.GaussianBlur(green, (0, 0), sigma) for sigma in (0.6, 1.0, 2.0, 4.0)]
    weights = _resized(tissue, green.shape)
    fine, coarse = (weights * np.abs(smooth[at] - smooth[at + 1]) for at in (0, 2))
    stack = cv2.merge([fine, coarse, weights])
    return np.asarray(cv2.resize(stack, (_SQUARES, _SQUARES), interpolation=cv2.INTER_AREA))


def _is_blurred(detail: Floats, min_sharpness: float, by_blur: bool) -> Flags:
    """Sharpness is fine detail as a share of coarse, so that the depth of the stain cancels out.

    Colloid is as featureless as a deep blur, so a lack of all detail counts only beside blur.
    """
    fine, coarse = (detail[..., at] / (detail[..., 2] + 1e-6) for at in (0, 1))
    signal = np.sqrt(np.maximum(0, fine**2 - _NOISE**2))
    if by_blur:
        return np.asarray(signal < _DOUBT * min_sharpness * np.maximum(coarse, _MIN_CONTRAST))
    return np.asarray((signal < min_sharpness * coarse) & (coarse >= _MIN_CONTRAST))


def _resized(flags: Flags, shape: tuple[int, ...]) -> Floats:
    return np.asarray(cv2.resize(flags.astype(np.float32), shape[::-1]))


def _patch_boxes(slide: Slide) -> dict[tuple[int, int], tuple[int, int, int, int]]:
    side = max(_PATCH_PX, _ALIGNMENT_PX * round(_PATCH_PX * DETAIL_MPP / slide.mpp / _ALIGNMENT_PX))
    ys, xs = (_starts(length, side) for length in (slide.height, slide.width))
    return {
        (row, column): (x, y, side, side)
        for (row, y), (column, x) in product(enumerate(ys), enumerate(xs))
    }


def _starts(length: int, side: int) -> list[int]:
    """The last patch overlaps its neighbour so as to stay inside the slide."""
    last = (length - side) // _ALIGNMENT_PX * _ALIGNMENT_PX
    return [*range(0, last, side), last] if last >= 0 else []
