"""Marker ink, known by colours that haematoxylin and eosin cannot mix.

Each ink has a sure core, and a paler fringe that counts only where it adjoins the core.
"""

import numpy as np

from histoprog.artefacts.arrays import Flags
from histoprog.slides.density import Density
from histoprog.slides.shapes import Blobs, bridge, distance_to, shrink
from histoprog.slides.tissue import find_stain

MIN_MARK_MM2 = 0.01
FRINGE_UM = 150
STREAK_GAP_UM = 100
MIN_STROKE_UM = 2000
FAT_CELL_UM = 120
MAX_GRAIN = 0.07


def find_green_or_blue_ink(density: Density) -> Flags:
    """Both stains absorb green more than red; these inks do the opposite."""
    red, green = density.red, density.green
    core = red > 1.1 * green + 0.15
    # Over eosin, blue ink only draws level in red, but it is far clearer in blue than nuclei are.
    core |= (red > 1.2) & (red > 0.9 * green) & (density.blue < 0.4 * red)
    return _with_fringe(core, (red > 0.85 * green) & find_stain(density), density.mpp)


def find_black_ink(density: Density) -> Flags:
    """Even packed nuclei let blue through, and blood red; black ink and shadows stop both."""
    grey, colour = density.grey, density.colour
    core = (grey > 1.1) & (colour < 0.7 * grey)
    core |= (grey > 0.35) & (colour < 0.25 * grey)
    fringe = (grey > 0.15) & (colour < 0.9 * grey)
    return _with_fringe(core, fringe, density.mpp)


def find_red_ink(density: Density) -> Flags:
    """Red ink absorbs blue nearly as much as green: eosin absorbs less, and saffron more.

    Blood can have the same hue, so a red patch is ink only if it is denser than a section of
    blood, lies featureless on the glass, or runs through the tissue as a stroke.
    """
    red, green, blue, mpp = density.red, density.green, density.blue, density.mpp
    reddish = (blue > 0.6 * green) & (blue < 1.15 * green) & (red < 0.7 * green) & (green > 0.08)
    scarlet = reddish & (blue > 0.65 * green) & (red < 0.33 * green) & (green > 0.3)
    # A drying pen leaves streaks, which are judged together.
    patches = Blobs.of(bridge(scarlet, STREAK_GAP_UM / 2, mpp), mpp)
    length = patches.length_um()
    dense = patches.mean((green > 2.2) & (blue > 1.7)) > 0.1
    stroke = (length > MIN_STROKE_UM) & (length > 5 * patches.width_um())
    ink = dense | np.where(_on_glass(patches, density), _featureless(patches, density), stroke)
    # The reddest eosin reaches scarlet here and there, but not on average.
    ink &= patches.mean(blue) > 0.68 * patches.mean(green)
    return _with_fringe(scarlet & patches.select(ink), reddish, mpp)


def find_smears(density: Density, stained: Flags, ink: Flags) -> Flags:
    """Pick the featureless fragments that line a mark, where inks mix to the colour of tissue."""
    fragments = Blobs.of(stained, density.mpp)
    lining = fragments.mean(distance_to(ink) < FRINGE_UM / density.mpp) > 0.7
    return fragments.select(lining & _featureless(fragments, density))


def _featureless(blobs: Blobs, density: Density) -> Flags:
    return blobs.mean(density.grain) < MAX_GRAIN * blobs.mean(density.green)


def _on_glass(blobs: Blobs, density: Density) -> Flags:
    """Whether most of each outline faces a clear space wider than a fat cell."""
    mpp = density.mpp
    outline = ~shrink(blobs.flags, mpp, mpp)
    open_glass = shrink(density.green < 0.12, FAT_CELL_UM / 2, mpp)
    facing = distance_to(open_glass) < (FAT_CELL_UM / 2 + FRINGE_UM) / mpp
    return blobs.mean(outline & facing) > 0.6 * blobs.mean(outline)


def _with_fringe(core: Flags, fringe: Flags, mpp: float) -> Flags:
    marks = Blobs.of(core, mpp)
    core = marks.select(marks.area_mm2() >= MIN_MARK_MM2)
    nearby = Blobs.of(core | (fringe & (distance_to(core) <= FRINGE_UM / mpp)), mpp)
    return nearby.select(np.asarray(nearby.mean(core) > 0))
