"""RGB pictures, in the format that their names say."""

import math
from pathlib import Path

import numpy as np
from PIL import Image

from histoprog.artefacts.arrays import Pixels
from histoprog.artefacts.files import atomically


def write_picture(path: Path, pixels: Pixels, quality: int = 90) -> None:
    with atomically(path) as draft:
        Image.fromarray(pixels).save(draft, quality=quality, compress_level=3)


def read_picture(path: Path) -> Pixels:
    with Image.open(path) as image:
        return np.array(image)


def scale_bar_length(most: float) -> float:
    """The longest that fits of 1, 2 or 5 times a power of ten."""
    decade = 10.0 ** math.floor(math.log10(most))
    return max(step * decade for step in (1, 2, 5) if step * decade <= most)
