"""PNG and JPEG, which are decoded whole."""

import struct
from functools import partial
from typing import BinaryIO

import imagecodecs
from PIL import ExifTags, Image, ImageCms, ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from histoprog.artefacts.arrays import Pixels
from histoprog.slides.colour import camera_depth, flatten, to_8_bits, to_srgb
from histoprog.slides.errors import NotBrightfieldError, UnreadableSlideError
from histoprog.slides.levels import Box, Level
from histoprog.slides.limits import check_piece
from histoprog.slides.scale import spacing_of
from histoprog.slides.scan import WHITE, Scan, upright

# Image.open would put its own, lower limit on size in the place of ours.
PICTURE_FORMATS: dict[bytes, type[ImageFile.ImageFile]] = {
    b"\x89PN": PngImageFile,
    b"\xff\xd8\xff": JpegImageFile,
}
"""By a file's first three bytes."""

_COLOUR_MODES = ("RGB", "RGBA", "P", "CMYK")
_MALFORMED = (OSError, SyntaxError, ValueError, EOFError, struct.error, imagecodecs.PngError)


def read_picture(file: BinaryIO, kind: type[ImageFile.ImageFile]) -> Scan:
    try:
        stored = kind(file)
        check_piece(*stored.size)
        if stored.mode not in _COLOUR_MODES:
            raise NotBrightfieldError("it has one grey channel")
        image = _decode(file, stored)
        orientation = stored.getexif().get(ExifTags.Base.Orientation, 1)
    except _MALFORMED as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise UnreadableSlideError("The picture is damaged or cut short. Copy it again.") from error
    profile = stored.info.get("icc_profile")
    level = Level(*image.size, partial(_crop, image, to_srgb(profile, "CMYK")))
    spacing = spacing_of(stored.info.get("dpi", (0, 0)), "inch")
    return Scan([upright(level, orientation)], spacing, profile)


def _decode(file: BinaryIO, stored: ImageFile.ImageFile) -> Image.Image:
    if stored.tile and stored.tile[0].args == "RGB;16B":
        # Pillow keeps the high byte, which is nearly black in a 12-bit picture.
        file.seek(0)
        samples = imagecodecs.png_decode(file.read())
        return Image.fromarray(to_8_bits(samples, camera_depth(int(samples[..., :3].max()))))
    stored.load()
    return stored


def _crop(image: Image.Image, inks: ImageCms.ImageCmsTransform | None, box: Box) -> Pixels:
    x, y, width, height = box
    return flatten(image.crop((x, y, x + width, y + height)), WHITE, inks)
