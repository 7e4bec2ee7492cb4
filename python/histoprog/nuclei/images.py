"""The files of `histoprog segment`: any picture in, and a 16-bit mask out."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from histoprog.artefacts.arrays import Integers, Pixels
from histoprog.artefacts.files import atomically
from histoprog.nuclei.segmentation import COARSEST_MPP

MOST_NUCLEI = 2**16 - 1
MOST_PIXELS = 64_000_000
"""Segmentation holds the whole field in memory, at up to 100 bytes a pixel."""
_MASK_SUFFIXES = (".png", ".tif", ".tiff")


class ImageError(ValueError):
    """A picture that cannot be read, or a mask that cannot be written."""


def read_field(path: Path, mpp: float) -> Pixels:
    """The picture as RGB, with anything transparent as glass."""
    too_large = ImageError(f"{path} is too large to segment at once. Cut it into smaller fields.")
    try:
        # Pillow warns of odd tags and of size, and then either reads the pixels or raises.
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            if image.width * image.height * max(1, mpp / COARSEST_MPP) ** 2 > MOST_PIXELS:
                raise too_large
            if image.mode in ("I", "F"):
                raise ImageError(f"{path} has 32-bit or signed pixels. Save it as 8-bit RGB.")
            return _on_glass(image)
    except ImageError:
        raise
    except Image.DecompressionBombError as error:
        raise too_large from error
    except UnidentifiedImageError as error:
        raise ImageError(f"{path} is not an image. Give a PNG, JPEG or TIFF file.") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise ImageError(f"{path} cannot be read: {_cause(error)}.") from error


def check_mask_name(path: Path) -> None:
    if path.suffix.lower() not in _MASK_SUFFIXES:
        raise ImageError(f"{path} cannot hold a 16-bit mask. End its name in .png or .tif.")


def write_mask(path: Path, mask: Integers) -> None:
    if mask.max() > MOST_NUCLEI:
        raise ImageError(
            f"The image has {mask.max():,} nuclei, but a 16-bit mask holds {MOST_NUCLEI:,}. "
            "Cut it into smaller fields."
        )
    try:
        with atomically(path) as draft:
            Image.fromarray(mask.astype(np.uint16)).save(draft)
    except OSError as error:
        raise ImageError(f"{path} cannot be written: {_cause(error)}.") from error


def _on_glass(image: Image.Image) -> Pixels:
    if image.mode.startswith("I;16"):
        # Pillow's own conversion clips at 255 instead of scaling.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    glass = Image.new("RGBA", image.size, "white")
    return np.array(Image.alpha_composite(glass, image.convert("RGBA")).convert("RGB"))


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
