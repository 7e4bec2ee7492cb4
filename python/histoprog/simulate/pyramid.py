"""Write pixels as a slide, the way that an Aperio scanner does."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
import tifffile

from histoprog.artefacts.arrays import Pixels
from histoprog.artefacts.files import atomically


def write_pyramid(
    path: Path,
    pixels: Pixels,
    mpp: float | None,
    downsamples: Sequence[float] = (1, 4),
    *,
    tile_px: int = 240,
    quality: int = 85,
    colour: Literal["ycbcr", "rgb"] = "ycbcr",
) -> None:
    """Write RGB `pixels` as tiled JPEG, labelled 20x at any `mpp`. None leaves out the scale."""
    height, width = pixels.shape[:2]
    description = f"Aperio Image Library (simulated)\n{width}x{height} JPEG/RGB|AppMag = 20"
    if mpp is not None:
        description += f"|MPP = {mpp}"
    with atomically(path) as draft, tifffile.TiffWriter(draft) as tiff:
        for downsample in downsamples:
            tiff.write(
                _shrink(pixels, downsample),
                tile=(tile_px, tile_px),
                photometric="rgb",
                compression="jpeg",
                compressionargs={"level": quality, "outcolorspace": colour},
                subsampling=(2, 2) if colour == "ycbcr" else (1, 1),
                description=description,
                metadata=None,
            )


def _shrink(pixels: Pixels, downsample: float) -> Pixels:
    if downsample == 1:
        return pixels
    height, width = pixels.shape[:2]
    size = max(1, int(width / downsample)), max(1, int(height / downsample))
    # Scanners drop the odd pixels at the far edges rather than stretch the level over them.
    whole = pixels[: round(size[1] * downsample), : round(size[0] * downsample)]
    return np.asarray(cv2.resize(whole, size, interpolation=cv2.INTER_AREA))
