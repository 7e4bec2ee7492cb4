"""Tissue is whatever has colour: glass, dust, shadows and bubbles are grey."""

from histoprog.artefacts.arrays import Flags
from histoprog.slides.density import Density
from histoprog.slides.shapes import Blobs, bridge

# Fixed, because a threshold chosen from the histogram splits a slide with no glass in two.
MIN_COLOUR = 0.04
MIN_COLOUR_TO_GREY = 0.25
GAP_RADIUS_UM = 24
MIN_FRAGMENT_MM2 = 0.005


def find_stain(density: Density) -> Flags:
    return (density.colour > MIN_COLOUR) & (density.colour > MIN_COLOUR_TO_GREY * density.grey)


def find_tissue(stain: Flags, mpp: float) -> Flags:
    """Join stained pixels across small lumens and clefts, and leave out specks."""
    fragments = Blobs.of(bridge(stain, GAP_RADIUS_UM, mpp), mpp)
    return fragments.select(fragments.area_mm2() >= MIN_FRAGMENT_MM2)
