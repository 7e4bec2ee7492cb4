"""An overview as optical density, in which layers of stain and ink add up."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from histoprog.artefacts.arrays import Floats, Pixels

USUAL_GLASS = (243.0, 243.0, 243.0)
DARKEST_GLASS = 200
MAX_GLASS_TINT = 20
MAX_GLASS_PINK = 6
MIN_GLASS_SHARE = 0.02
CELL_UM = 8


@dataclass(frozen=True)
class Density:
    """How much of each colour is absorbed: the natural log of glass over pixel."""

    red: Floats
    green: Floats
    blue: Floats
    mpp: float

    @classmethod
    def of(cls, rgb: Pixels, mpp: float) -> Self:
        levels = np.arange(256).clip(min=1)
        red, green, blue = (
            np.log(glass / levels).clip(min=0).astype(np.float32)[rgb[..., channel]]
            for channel, glass in enumerate(glass_colour(rgb))
        )
        return cls(red, green, blue, mpp)

    @cached_property
    def grey(self) -> Floats:
        """The part that all colours lose alike."""
        return np.minimum(np.minimum(self.red, self.green), self.blue)

    @cached_property
    def colour(self) -> Floats:
        """The part that the most absorbed colour loses on top of that."""
        return np.maximum(np.maximum(self.red, self.green), self.blue) - self.grey

    @cached_property
    def grain(self) -> Floats:
        """Detail the size of a cell. Ink lies above the plane of focus, and has none."""
        smooth = cv2.GaussianBlur(self.green, (0, 0), CELL_UM / self.mpp)
        return np.asarray(np.abs(self.green - smooth))


def glass_colour(rgb: Pixels) -> Floats:
    """The scanner's white, from the bright and nearly neutral pixels if there are enough."""
    sample = rgb[::3, ::3].reshape(-1, 3)
    darkest, brightest = sample.min(axis=1), sample.max(axis=1)
    # Pure white is the filling of unscanned areas, and says nothing of the lamp.
    glass = (darkest >= DARKEST_GLASS) & (darkest < 255) & (brightest - darkest <= MAX_GLASS_TINT)
    # Old mountant yellows, but a pink cast is faint stain.
    glass &= sample[:, ::2].min(axis=1) - darkest <= MAX_GLASS_PINK
    if glass.mean() < MIN_GLASS_SHARE:
        return np.array(USUAL_GLASS)
    return np.asarray(np.median(sample[glass], axis=0))
