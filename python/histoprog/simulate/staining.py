"""Turn amounts of haematoxylin and eosin into colour, by the Beer–Lambert law."""

from dataclasses import dataclass, field
from typing import Self

import cv2
import numpy as np

from histoprog.artefacts.arrays import Floats, Pixels

GLASS = (244, 243, 245)
_ABSORBANCE = np.array([[0.74, 0.92, 0.40], [0.11, 0.80, 0.34]])


@dataclass(frozen=True)
class Staining:
    absorbance: Floats = field(default_factory=_ABSORBANCE.copy)
    """The red, green and blue optical density of haematoxylin, then of eosin."""

    @classmethod
    def vary(cls, rng: np.random.Generator) -> Self:
        """The standard stain, a little off in strength and hue."""
        strength, hue = rng.lognormal(0, 0.06, (2, 1)), rng.lognormal(0, 0.025, (2, 3))
        return cls(_ABSORBANCE * strength * hue)

    def colour(self, stains: Pixels) -> Pixels:
        """Map (haematoxylin, eosin), in hundredths, to RGB."""
        # Looking up every possible pair is far cheaper than an exponential for each pixel.
        pairs = np.arange(2**16, dtype=np.uint16).view(np.uint8).reshape(-1, 2)
        palette = np.zeros((len(pairs), 4), np.uint8)
        palette[:, :3] = np.rint(GLASS * np.exp(-(pairs / 100) @ self.absorbance))
        padded = palette.view(np.uint32)[:, 0][np.ascontiguousarray(stains).view(np.uint16)]
        return np.asarray(cv2.cvtColor(padded.view(np.uint8), cv2.COLOR_RGBA2RGB))
