"""Cut the tissue of a slide into pictures that a page can load as it zooms in."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from histoprog.artefacts.mask import Ground, Mask
from histoprog.artefacts.pictures import write_picture
from histoprog.artefacts.zoom import Zoom
from histoprog.slides.reader import Slide, UnreadableRegionError

_PIECE_PX = 512


def cut_pieces(slide: Slide, mask: Mask, mpp: float, out: Path) -> Zoom:
    side, pieces = round(_PIECE_PX * max(mpp / slide.mpp, 1)), []
    places = np.argwhere(mask.labels[::4, ::4] != Ground.GLASS) * 4 * mask.mpp / slide.mpp
    for row, column in np.unique((places // side).astype(int), axis=0).tolist():
        with suppress(UnreadableRegionError):
            pixels = slide.read((column * side, row * side, side, side), (_PIECE_PX,) * 2)
            write_picture(out / f"{column}_{row}.jpg", pixels, quality=80)
            pieces.append((column, row))
    return Zoom(slide=mask.header, piece_side=side, pieces=pieces)
