"""An irregular piece of tissue on glass, made of patches of patterns."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from histoprog.artefacts.arrays import Flags, Floats, Integers, Pixels
from histoprog.simulate.canvas import smooth_noise
from histoprog.simulate.staining import Staining
from histoprog.simulate.tissue import PATTERNS, cut

_MAP_MPP = 12.5
_PATCH_UM = 1000


@dataclass(frozen=True)
class Section:
    size_um: float
    layout: Pixels
    """A square map of the whole slide: 0 is glass, and patterns count from 1."""

    @classmethod
    def draw(cls, size_um: float, mix: Floats, rng: np.random.Generator) -> Self:
        """Give each patch a pattern, with the probabilities in `mix`."""
        side = round(size_um / _MAP_MPP)
        patches = _patches(side, rng)
        patterns = 1 + rng.choice(len(PATTERNS), size=patches.max() + 1, p=mix)
        return cls(size_um, (patterns[patches] * _outline(side, rng)).astype(np.uint8))

    @property
    def areas(self) -> Floats:
        """The area of each pattern, in mm²."""
        pixels = np.bincount(self.layout.ravel(), minlength=len(PATTERNS) + 1)[1:]
        return np.asarray(pixels * (self.size_um / 1000) ** 2 / self.layout.size)

    def render(self, mpp: float, staining: Staining, rng: np.random.Generator) -> Pixels:
        side = round(self.size_um / mpp)
        stains = np.zeros((side, side, 2), np.uint8)
        for index, pattern in enumerate(PATTERNS, start=1):
            coarse = (self.layout == index).astype(np.uint8)
            if not coarse.any():
                continue
            # Interpolating 0 and 1 rounds to one of them, which smooths the map's stair steps.
            inside = cv2.resize(coarse, (side, side), interpolation=cv2.INTER_LINEAR_EXACT)
            x, y, width, height = cv2.boundingRect(inside)
            window = np.s_[y : y + height, x : x + width]
            cv2.copyTo(cut(pattern, (width, height), mpp, rng), inside[window], stains[window])
        return staining.colour(stains)


def _outline(side: int, rng: np.random.Generator) -> Flags:
    y, x = np.ogrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    reach = (np.abs(x) ** 2.6 + np.abs(y) ** 2.6) ** (1 / 2.6)
    lobes, fraying = smooth_noise(rng, side, side / 12), smooth_noise(rng, side, 2)
    return np.asarray(reach < 0.82 + 0.15 * np.tanh(0.6 * lobes) + 0.006 * fraying)


def _patches(side: int, rng: np.random.Generator) -> Integers:
    """Number each pixel by the nearest of some spaced points, with wandering borders."""
    across = max(2, round(side * _MAP_MPP / _PATCH_UM))
    lattice = np.mgrid[:across, :across].reshape(2, -1).T
    centres = side * (0.1 + 0.8 * (lattice + rng.uniform(0.15, 0.85, lattice.shape)) / across)
    wander = [3 * smooth_noise(rng, side, 8) for _ in range(2)]
    y, x = np.mgrid[:side, :side] + wander
    return np.asarray(np.argmin([(y - cy) ** 2 + (x - cx) ** 2 for cy, cx in centres], axis=0))
