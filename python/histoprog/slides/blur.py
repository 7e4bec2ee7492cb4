"""Find tissue that is out of focus, from patches read at a fixed physical scale."""

from collections import deque
from itertools import product
from math import ceil, inf, sqrt

import cv2
import numpy as np

from histoprog.artefacts.arrays import Flags, Pixels
from histoprog.slides.overview import DETAIL_MPP, Frame, Window, locate_damage
from histoprog.slides.reader import Slide, UnreadableRegionError

PATCH_PX = 96
# Patches start on whole pixels of any pyramid level, since interpolation would itself blur.
ALIGNMENT_PX = 32
MIN_TISSUE_SHARE = 0.25
MAX_FIRST_PATCHES = 1000
# In grey levels. Sensor noise and JPEG leave this much fine detail even in a complete blur.
NOISE = 0.3
MIN_CONTRAST = 0.25


def sharpness(patch: Pixels, tissue: Flags) -> float:
    """Fine detail as a share of coarse detail, so that the depth of the stain cancels out.

    A featureless patch, such as colloid, gives no evidence of blur and counts as sharp.
    """
    green = patch[..., 1].astype(np.float32)
    smooth = [cv2.GaussianBlur(green, (0, 0), sigma) for sigma in (0.6, 1.0, 2.0, 4.0)]
    fine = np.abs(smooth[0] - smooth[1])[tissue].mean()
    coarse = np.abs(smooth[2] - smooth[3])[tissue].mean()
    if coarse < MIN_CONTRAST:
        return inf
    return sqrt(max(0, fine**2 - NOISE**2)) / float(coarse)


def survey_focus(frame: Frame, tissue: Flags, min_sharpness: float) -> tuple[Flags, Flags]:
    """Return where the tissue is blurred, and where it proved corrupt at this finer scale.

    A large slide is sampled at one patch a block, and a bad patch has its neighbours read in turn.
    """
    boxes = {
        place: box
        for place, box in _patch_boxes(frame.slide).items()
        if _mostly_tissue(tissue[frame.window(box).pixels])
    }
    stride = ceil(sqrt(len(boxes) / MAX_FIRST_PATCHES))
    one_a_block = {(row // stride, column // stride): (row, column) for row, column in boxes}
    queue = deque(one_a_block.values())
    seen = set(queue)
    blurred = np.zeros_like(tissue)
    corrupt: list[Window] = []
    while queue:
        row, column = queue.popleft()
        window = frame.window(boxes[row, column])
        try:
            patch = frame.slide.read(boxes[row, column], (PATCH_PX, PATCH_PX))
        except UnreadableRegionError:
            corrupt.append(window)
        else:
            if sharpness(patch, _enlarge(tissue[window.pixels])) >= min_sharpness:
                continue
            blurred[window.pixels] = True
        for place in product(range(row - 1, row + 2), range(column - 1, column + 2)):
            if place in boxes and place not in seen:
                seen.add(place)
                queue.append(place)

    damaged = locate_damage(lambda window: frame.read(window, DETAIL_MPP), corrupt, frame.shape)
    return blurred & tissue, damaged


def _patch_boxes(slide: Slide) -> dict[tuple[int, int], tuple[int, int, int, int]]:
    side = max(PATCH_PX, ALIGNMENT_PX * round(PATCH_PX * DETAIL_MPP / slide.mpp / ALIGNMENT_PX))
    ys, xs = (_starts(length, side) for length in (slide.height, slide.width))
    return {
        (row, column): (x, y, side, side)
        for (row, y), (column, x) in product(enumerate(ys), enumerate(xs))
    }


def _starts(length: int, side: int) -> list[int]:
    """The last patch overlaps its neighbour so as to stay inside the slide."""
    last = (length - side) // ALIGNMENT_PX * ALIGNMENT_PX
    return [*range(0, last, side), last] if last >= 0 else []


def _mostly_tissue(tissue: Flags) -> bool:
    return bool(np.count_nonzero(tissue) > MIN_TISSUE_SHARE * tissue.size)


def _enlarge(flags: Flags) -> Flags:
    size = (PATCH_PX, PATCH_PX)
    return cv2.resize(flags.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST) > 0
