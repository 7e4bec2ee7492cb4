"""Marker ink, known by colours that haematoxylin and eosin cannot mix.

Each ink has a sure core, and a paler fringe that counts only where it adjoins the core.
"""

import numpy as np

from histoprog.artefacts.arrays import Flags
from histoprog.slides.density import Density
from histoprog.slides.shapes import Blobs, grow, shrink
from histoprog.slides.tissue import find_stain

MIN_MARK_MM2 = 0.01
FRINGE_UM = 120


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
    return _with_fringe(core, (grey > 0.15) & (colour < 0.9 * grey), density.mpp)


def find_red_ink(density: Density) -> Flags:
    """Red ink absorbs blue nearly as much as green: eosin absorbs far less, and saffron more.

    Blood can have the same hue, so a red patch is ink only if it is denser than a section of
    blood can be, lies out on the glass, or has the shape of a stroke.
    """
    red, green, blue, mpp = density.red, density.green, density.blue, density.mpp
    reddish = (blue > 0.55 * green) & (blue < 1.15 * green) & (red < 0.45 * green) & (green > 0.08)
    scarlet = reddish & (blue > 0.65 * green) & (red < 0.3 * green) & (green > 0.6)
    patches = Blobs.of(scarlet, mpp)
    rim = scarlet & ~shrink(scarlet, max(mpp, 8), mpp)
    beside_glass = rim & grow(~find_stain(density), FRINGE_UM, mpp)
    length = patches.length_um()
    dense = patches.mean((green > 2) & (blue > 1.6)) > 0.1
    on_glass = patches.mean(beside_glass) > 0.5 * patches.mean(rim)
    stroke = (length > 2000) & (length > 6 * patches.width_um())
    return _with_fringe(patches.select(dense | on_glass | stroke), reddish, mpp)


def _with_fringe(core: Flags, fringe: Flags, mpp: float) -> Flags:
    marks = Blobs.of(core, mpp)
    core = marks.select(marks.area_mm2() >= MIN_MARK_MM2)
    nearby = Blobs.of(core | (fringe & grow(core, FRINGE_UM, mpp)), mpp)
    return nearby.select(np.asarray(nearby.mean(core) > 0))
