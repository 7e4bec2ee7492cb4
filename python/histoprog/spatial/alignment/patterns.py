"""The tissue's pattern at a few sizes of detail, and how alike two patterns are."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.fft import next_fast_len, rfft2

from histoprog.artefacts.arrays import Floats
from histoprog.spatial.alignment.rasters import Raster, blur

_BAND, _NEIGHBOURHOOD = 4, 6
_QUIETEST = 0.3
_FEWEST_PIXELS = 200


@dataclass(frozen=True)
class Likeness:
    """For each plane: the correlation, and that in standard deviations of unrelated tissue's."""

    correlations: Floats
    scores: Floats

    @property
    def evidence(self) -> float:
        return float(self.scores.max())

    @property
    def similarity(self) -> float:
        return float(self.correlations[self.scores.argmax()])

    @property
    def weights(self) -> Floats:
        """In proportion to each plane's part in the likelihood of a shift."""
        weights = self.scores.clip(min=0) ** 2 / self.correlations.clip(min=0.05) + 1e-6
        return np.asarray(weights / weights.sum(), np.float32)


def pattern(maps: Raster, sizes: Sequence[float] = (1,), outline: bool = False) -> Raster:
    """Band-pass each plane at each size in pixels, and even out the contrast.

    Without the `outline`, nothing outside the tissue is seen, and whatever depends only on the
    distance to its edge is taken away: by those, any round core matches any other.
    """
    inside = np.ones_like(maps.inside) if outline else maps.inside
    weight = inside.astype(np.float32)
    depth = cv2.distanceTransform(inside.astype(np.uint8), cv2.DIST_L2, 5)
    rings = depth.clip(max=max(inside.shape)).astype(int)
    counts = np.bincount(rings.ravel())
    planes = []
    for size in sizes:
        sigmas = size, _BAND * size, _NEIGHBOURHOOD * size
        near, far, around = (blur(weight, sigma) + 1e-6 for sigma in sigmas)
        for plane in maps.planes * weight:
            detail = (blur(plane, sigmas[0]) / near - blur(plane, sigmas[1]) / far) * weight
            profile = np.bincount(rings.ravel(), detail.ravel()) / (counts + 20 * size)
            detail -= profile.astype(np.float32)[rings]
            power = detail**2
            floor = _QUIETEST * float(power.sum()) / max(int(inside.sum()), 1) + 1e-8
            planes.append(detail / np.sqrt(blur(power, sigmas[2]) / around + floor))
    return Raster(np.array(planes), inside, maps.corner, maps.step)


def likeness(one: Raster, other: Raster, area: float) -> Likeness:
    """Of two patterns on one grid. Chance is reckoned from their spectra, after Bartlett.

    What they do not share of the `area` counts as unlike, or a search would find some corner
    that matches.
    """
    shared = one.inside & other.inside
    count = int(shared.sum())
    if count < _FEWEST_PIXELS:
        return Likeness(np.zeros(len(one.planes)), np.zeros(len(one.planes)))
    shape = [next_fast_len(side, real=True) for side in shared.shape]
    correlations, variances = [], []
    for pair in zip(one.planes, other.planes, strict=True):
        a, b = (plane * shared / (np.linalg.norm(plane[shared]) + 1e-6) for plane in pair)
        correlations.append(float((a * b).sum()))
        power = np.abs(rfft2(a, shape) * rfft2(b, shape)) ** 2
        variances.append(float(power.mean()) / count)
    r = np.clip(correlations, -0.99, 0.99)
    # The spectra of related patterns are themselves related, which inflates their product.
    scores = np.arctanh(r) / np.sqrt(np.array(variances) / (1 + r**2) + 1e-12)
    return Likeness(r, scores * min(count * one.step**2 / area, 1) ** 0.5)
