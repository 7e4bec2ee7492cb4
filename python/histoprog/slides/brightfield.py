"""Tell fluorescence that was saved as RGB from a brightfield scan, however dark."""

import numpy as np

from histoprog.artefacts.arrays import Flags, Pixels
from histoprog.slides.errors import NotBrightfieldError

# In grey levels.
NO_LIGHT, BLACK, DIM, LIGHT, TINT = 12, 60, 100, 150, 5


def check_brightfield(overview: Pixels) -> None:
    red, green, blue = (overview[..., channel] for channel in range(3))
    darkest = np.minimum(np.minimum(red, green), blue)
    # Pure white is the filling of unscanned and corrupt areas.
    scanned = darkest < 255

    def share(flags: Flags) -> float:
        return float(flags[scanned].mean()) if scanned.any() else 0

    black = share(np.maximum(np.maximum(red, green), blue) < BLACK)
    light = share(red.astype(np.uint16) + green + blue >= 3 * LIGHT)
    # Stain dims every colour but seldom blocks one, and black ink or padding leaves some glass.
    on_black = (black > 0.2 or share(darkest < NO_LIGHT) > 0.5) and light <= 0.2 * (1 - black)
    # A field may hold no background. Dark H&E always lacks green the most.
    glowing = light < 0.02 and share((darkest < DIM) & (green - darkest > TINT)) > 0.4
    if on_black or glowing:
        raise NotBrightfieldError("it glows on a dark background, as fluorescence does")
