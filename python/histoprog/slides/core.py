"""One core of an array's scan, as a slide of its own."""

import numpy as np

from histoprog.artefacts.arrays import Pixels
from histoprog.artefacts.mask import Disc
from histoprog.slides.levels import Box, Pyramid, Size


class CoreSlide:
    """All is glass outside the disc, so that no tile shows a neighbour, who is another patient."""

    def __init__(self, scan: Pyramid, disc: Disc) -> None:
        self.mpp, self.width, self.height = scan.mpp, 2 * disc.reach, 2 * disc.reach
        self.origin = scan.origin[0] - disc.corner[0], scan.origin[1] - disc.corner[1]
        self._scan, self._disc = scan, disc

    def read(self, box: Box, size: Size) -> Pixels:
        (x, y, width, height), (left, top), reach = box, self._disc.corner, self._disc.reach
        pixels = self._scan.read((left + x, top + y, width, height), size)
        across = x - reach + (np.arange(size[0]) + 0.5) * width / size[0]
        down = y - reach + (np.arange(size[1]) + 0.5) * height / size[1]
        pixels[across**2 > reach**2 - down[:, None] ** 2] = self._disc.glass
        return pixels
