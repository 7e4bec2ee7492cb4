"""A few close views of a slide's clean tissue and of each artefact, for a reviewer of QC."""

from collections.abc import Iterator
from contextlib import suppress

import cv2
import numpy as np

from histoprog.artefacts.crops import Caption, Crop, to_jpeg
from histoprog.artefacts.mask import ARTEFACTS, Ground, Mask
from histoprog.seeding import generator
from histoprog.slides.reader import Slide, UnreadableRegionError

EXAMPLE_UM = 250
EXAMPLE_PX = 156
_COUNTS = {Ground.TISSUE: 3} | {each: 2 for each in ARTEFACTS if each != Ground.UNREADABLE}


def cut_examples(key: str, slide: Slide, mask: Mask) -> Iterator[Crop]:
    """At random, from well inside each kind of ground."""
    rng, side = generator(0, "examples", key), round(EXAMPLE_UM / slide.mpp)
    for ground, count in _COUNTS.items():
        flags = (mask.labels == ground).astype(np.uint8)
        if not flags.any():
            continue
        depth = cv2.distanceTransform(np.pad(flags, 1), cv2.DIST_C, 3)[1:-1, 1:-1]
        inside = np.flatnonzero(depth >= min(depth.max(), EXAMPLE_UM / 2 / mask.mpp))
        for place in rng.choice(inside, min(count, len(inside)), replace=False):
            y, x = (
                round(v * mask.mpp / slide.mpp - side / 2) for v in divmod(place, flags.shape[1])
            )
            with suppress(UnreadableRegionError):
                pixels = slide.read((max(x, 0), max(y, 0), side, side), (EXAMPLE_PX,) * 2)
                yield Crop(Caption(key=key, row=0, ground=ground.reason), to_jpeg(pixels))
