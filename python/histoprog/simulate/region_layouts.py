"""Where informative, decoy and novel tissue lie on a TMA core or a whole slide."""

from enum import IntEnum

import numpy as np

from histoprog.artefacts.arrays import Pixels
from histoprog.simulate.canvas import smooth_noise

LAYOUT_MPP = 4
_CORE_UM = 470
# The middle of the third 128 µm tile, which puts 3 × 3 tiles on the core.
_CORE_CENTRE_UM = 320
_CORE_SLIDE_UM = 576
_SHARE_OF_SLIDE = (0.12, 0.28)
_REGION_UM = 150


class Region(IntEnum):
    GLASS = 0
    INFORMATIVE = 1
    DECOY = 2
    NOVEL = 3


def core_layout(region: Region) -> Pixels:
    offsets = np.arange(LAYOUT_MPP / 2, _CORE_SLIDE_UM, LAYOUT_MPP) - _CORE_CENTRE_UM
    inside = np.hypot(offsets, offsets[:, None]) < _CORE_UM / 2
    return np.where(inside, region, Region.GLASS).astype(np.uint8)


def slide_layout(size_um: float, islands: list[Region], rng: np.random.Generator) -> Pixels:
    """Decoy tissue, of which each kind of island takes 12 to 28%."""
    side = round(size_um / LAYOUT_MPP)
    y, x = np.ogrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    tissue = (x**4 + y**4) ** (1 / 4) < 0.94 + 0.04 * np.tanh(smooth_noise(rng, side, side / 12))
    layout = np.where(tissue, Region.DECOY, Region.GLASS).astype(np.uint8)
    for island in islands:
        height = smooth_noise(rng, side, _REGION_UM / LAYOUT_MPP).ravel()
        free = np.flatnonzero(layout == Region.DECOY)
        area = round(rng.uniform(*_SHARE_OF_SLIDE) * tissue.sum())
        layout.flat[free[np.argsort(height[free])[:area]]] = island
    return layout
