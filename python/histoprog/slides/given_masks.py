"""Read the mask that GrandQC, HistoQC, TRIDENT or QuPath made of a slide, in the place of ours."""

import re
import struct
from pathlib import Path

import numpy as np
import shapely
from PIL import Image
from PIL.PngImagePlugin import PngImageFile

from histoprog.formats.arrays import Pixels
from histoprog.formats.masks import ARTEFACTS, ON_GLASS, PixelClass
from histoprog.slides.annotations import check_on_slide, inside, is_ignored, read_classes
from histoprog.slides.reader import Slide


class GivenMaskError(Exception):
    """The mask cannot be used. The message is for users."""


def read_given_mask(path: Path, slide: Slide, ours: Pixels) -> Pixels:
    """Labels in the shape of `ours`, which tell where a mark hides tissue, and a wrong mask."""
    stained = np.isin(ours, (PixelClass.TISSUE, *ARTEFACTS))
    if path.suffix.lower() == ".png":
        labels = _read_picture(path, slide, ours.shape)
    else:
        labels = _read_outlines(path, slide, np.asarray(stained, np.uint8))
    tissue, glass = labels == PixelClass.TISSUE, labels == PixelClass.GLASS
    if tissue.any() and glass.any() and stained[tissue].mean() < stained[glass].mean() - 0.25:
        raise GivenMaskError(
            "The mask keeps the glass and leaves out the tissue. Check that it is this slide's, "
            "and that white marks what to keep."
        )
    for on_tissue, on_glass in ON_GLASS.items():
        labels[(labels == on_tissue) & ~stained] = on_glass
    return labels


# Pictures that span the whole slide.

# GrandQC's values, from 0. A dark spot is a mark, as black pen is, and it calls a bubble an edge.
_GRANDQC = np.array(
    [
        PixelClass[name]
        for name in ("GLASS", "TISSUE", "FOLD", "PEN", "PEN", "EDGE", "BLUR", "GLASS")
    ],
    np.uint8,
)
_GRANDQC_TISSUE_ONLY = "_MASK.png"
# GrandQC's finest mask of a whole glass, at 1 µm/px.
_MAX_PIXELS = 1_000_000_000
_SHAPE_TOLERANCE = 0.02
_MALFORMED = (OSError, SyntaxError, ValueError, EOFError, struct.error)
_GIVE = "Give GrandQC's mask_qc/*_mask.png, HistoQC's *_mask_use.png, or one in black and white."


def _read_picture(path: Path, slide: Slide, shape: tuple[int, ...]) -> Pixels:
    with path.open("rb") as file:
        try:
            stored = PngImageFile(file)
            _check_size(*stored.size, slide)
            values = np.asarray(stored.resize((shape[1], shape[0]), Image.Resampling.NEAREST))
        except _MALFORMED as error:
            if isinstance(error, OSError) and error.errno:
                raise
            raise GivenMaskError("The mask is damaged, or is no PNG. Copy it again.") from error
    if values.ndim == 3 and not np.ptp(values[..., :3], axis=2).any():
        values = values[..., 0]
    found = set(np.unique(values).tolist())
    if values.ndim == 2 and found <= {0, 1} and path.name.endswith(_GRANDQC_TISSUE_ONLY):
        # Its first step numbers tissue 0 and glass 1, where every other tool does the opposite.
        return np.asarray(values == 0, np.uint8)
    if values.ndim == 2 and (found <= {0, 1} or found <= {0, 255}):
        return np.asarray(values > 0, np.uint8)
    # QuPath numbers a user's own classes in any order, and gives them a palette.
    if values.ndim == 2 and stored.mode == "L" and max(found) < len(_GRANDQC):
        return np.asarray(_GRANDQC[values])
    raise GivenMaskError(f"The mask has colours or classes whose meaning is not known. {_GIVE}")


def _check_size(width: int, height: int, slide: Slide) -> None:
    if width * height > _MAX_PIXELS:
        raise GivenMaskError(
            f"The mask has {width:,} × {height:,} pixels, and the limit is {_MAX_PIXELS:,}. "
            "Make it at a lower resolution."
        )
    tall = round(slide.height / slide.stretch)
    across, down = width / slide.width, height / tall
    if abs(across - down) > 2 / slide.width + 2 / tall + _SHAPE_TOLERANCE * across:
        raise GivenMaskError(
            f"The mask has {width:,} × {height:,} pixels, which are not the proportions of the "
            f"slide's {slide.width:,} × {tall:,}. Give a mask of this whole slide, uncropped."
        )


# Outlines, whose classes are known by their names.

_WORDS = {
    PixelClass.FOLD: r"fold(s|ed)?",
    PixelClass.BLUR: r"blur(red|ry)?|oof|focus",
    PixelClass.EDGE: r"bubbles?|coverslip",
    PixelClass.PEN: r"pen(mark\w*)?|ink|marker|darkspot|art[ei]facts?",
    PixelClass.GLASS: r"background|glass",
}


def _read_outlines(path: Path, slide: Slide, stained: Pixels) -> Pixels:
    """A file of artefacts alone, as GrandQC writes, leaves it to us to find the tissue."""
    classes = read_classes(path, slide.origin, slide.stretch, slide.centre)
    areas: dict[PixelClass, list[shapely.Geometry]] = {}
    for names, area in classes.items():
        areas.setdefault(_class_of(" ".join(names)), []).append(area)
    # An empty file is GrandQC's for a clean slide, and TRIDENT's for one with no tissue.
    labels = np.zeros_like(stained) if PixelClass.TISSUE in areas else stained
    for kind in (PixelClass.TISSUE, *_WORDS):
        if kind in areas:
            region = shapely.union_all(areas[kind])
            check_on_slide(region, slide.width, slide.height)
            labels[inside(np.ones(labels.shape, bool), region, slide.width, slide.height)] = kind
    return labels


def _class_of(name: str) -> PixelClass:
    for kind, words in _WORDS.items():
        if re.search(rf"(?<![a-z])({words})(?![a-z])", name.casefold()):
            return kind
    return PixelClass.GLASS if is_ignored(name) else PixelClass.TISSUE
