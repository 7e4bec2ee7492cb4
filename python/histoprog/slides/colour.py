"""Bring stored colours to 8-bit sRGB."""

from collections.abc import Callable
from functools import lru_cache, partial
from io import BytesIO

import cv2
import numpy as np
from PIL import Image, ImageCms

from histoprog.artefacts.arrays import Integers, Pixels
from histoprog.slides.levels import Colour

_CAMERA_DEPTHS = (8, 10, 12, 14, 16)
_SOME_OF_EVERY_COLOUR = np.mgrid[:256:15, :256:15, :256:15].T.reshape(1, -1, 3).astype(np.uint8)


@lru_cache(2)
def srgb_converter(profile: bytes | None) -> Callable[[Pixels], Pixels] | None:
    """Convert RGB from an ICC profile. None if there is nothing to change.

    A table of all colours is several times faster than LittleCMS, and serves a scanner's slides.
    """
    transform = to_srgb(profile, "RGB")
    if transform is None:
        return None
    probe = np.asarray(transform.apply(Image.fromarray(_SOME_OF_EVERY_COLOUR)), int)
    if np.abs(probe - _SOME_OF_EVERY_COLOUR).max() <= 1:
        return None
    table = np.arange(2**24, dtype="<u4")
    for part in table.reshape(256, -1):
        colours = Image.frombytes("RGB", (len(part), 1), part.tobytes(), "raw", "RGBX")
        part[:] = np.frombuffer(transform.apply(colours).tobytes("raw", "RGBX"), "<u4")
    return partial(_look_up, table)


def _look_up(table: Integers, pixels: Pixels) -> Pixels:
    colours = cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA).view("<u4") & 0xFFFFFF
    return np.asarray(cv2.cvtColor(table.take(colours).view(np.uint8), cv2.COLOR_RGBA2RGB))


def to_srgb(profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """As in a picture viewer, a profile that is damaged or for another mode counts as none."""
    if not profile:
        return None
    try:
        return ImageCms.buildTransform(
            BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB"
        )
    except ImageCms.PyCMSError:
        return None


def flatten(image: Image.Image, glass: Colour, inks: ImageCms.ImageCmsTransform | None) -> Pixels:
    """RGB, with glass wherever the image is transparent. `inks` converts CMYK."""
    if image.mode == "CMYK" and inks:
        return np.array(inks.apply(image))
    if not image.has_transparency_data:
        return np.array(image.convert("RGB"))
    layer = image if image.mode == "RGBA" else image.convert("RGBA")
    flat = Image.new("RGB", image.size, glass)
    flat.paste(layer, mask=layer)
    return np.array(flat)


def camera_depth(brightest: int) -> int:
    """Cameras save 10 to 14 bits in 16 without scaling them, and glass nearly fills their range."""
    return next(depth for depth in _CAMERA_DEPTHS if brightest < 2**depth)


def to_8_bits(samples: Integers, depth: int) -> Pixels:
    if samples.dtype == np.uint8:
        return np.asarray(samples, np.uint8)
    return np.asarray(np.minimum(samples >> (depth - 8), 255), np.uint8)
