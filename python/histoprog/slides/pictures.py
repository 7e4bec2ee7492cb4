"""Pictures of a slide for people: what QC did, close views, and pieces for the viewer."""

import io
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from histoprog.formats.arrays import Integers, Pixels
from histoprog.formats.masks import ARTEFACTS, ON_GLASS, Mask, PixelClass
from histoprog.formats.pictures import Caption, Crop, Zoom, scale_bar_length, to_jpeg, write_picture
from histoprog.seeding import generator
from histoprog.slides.formats import UnreadableRegionError
from histoprog.slides.levels import Colour
from histoprog.slides.reader import Slide
from histoprog.slides.tiles import Grid
from histoprog.slides.tissue import NEAR_UM, among, glass_colour, near_tissue

# A few close views of a slide's clean tissue and of each artefact, for a reviewer of QC.

_EXAMPLE_UM = 250
_EXAMPLE_PX = 156
_COUNTS = {PixelClass.TISSUE: 3} | {each: 2 for each in ARTEFACTS if each != PixelClass.UNREADABLE}


def cut_examples(key: str, slide: Slide, mask: Mask) -> Iterator[Crop]:
    """At random, from well inside each class of the mask."""
    rng, side = generator(0, "examples", key), round(_EXAMPLE_UM / slide.mpp)
    for kind, count in _COUNTS.items():
        flags = (mask.labels == kind).astype(np.uint8)
        if not flags.any():
            continue
        depth = cv2.distanceTransform(np.pad(flags, 1), cv2.DIST_C, 3)[1:-1, 1:-1]
        inside = np.flatnonzero(depth >= min(depth.max(), _EXAMPLE_UM / 2 / mask.mpp))
        for place in rng.choice(inside, min(count, len(inside)), replace=False):
            y, x = (
                round(v * mask.mpp / slide.mpp - side / 2) for v in divmod(place, flags.shape[1])
            )
            with suppress(UnreadableRegionError):
                pixels = slide.read((max(x, 0), max(y, 0), side, side), (_EXAMPLE_PX,) * 2)
                yield Crop(Caption(key=key, row=0, kind=kind.reason), to_jpeg(pixels))


# A picture of what QC did to a slide.

_LONG_SIDE_PX = 1140
_MIN_WIDTH_PX = 760
_FOOTER_PX = 60
_TINT_OPACITY = 0.6
KEPT = (0, 90, 50)
_INK = (30, 30, 30)
TINTS = {
    PixelClass.BLUR: (240, 228, 66),
    PixelClass.PEN: (0, 114, 255),
    PixelClass.FOLD: (255, 130, 0),
    PixelClass.EDGE: (0, 220, 220),
    PixelClass.UNREADABLE: (70, 70, 70),
    PixelClass.OUTSIDE: (205, 205, 205),
}


def draw_overlay(overview: Pixels, mask: Mask, grid: Grid | None) -> Pixels:
    """Tint the artefacts, outline each tile by its fate, and add a legend and a scale bar."""
    header = mask.header
    zoom = _LONG_SIDE_PX / max(header.slide_width, header.slide_height)
    size = (max(1, round(header.slide_width * zoom)), max(1, round(header.slide_height * zoom)))
    # The tint of ink would spell out a label.
    labels = mask.labels * near_tissue(mask.labels, mask.mpp)
    picture = Image.fromarray(_tint(overview, labels, size))
    if grid is not None:
        pen = ImageDraw.Draw(picture)
        for reason, corners in grid.lost.items():
            _outline(pen, corners, grid.side, zoom, TINTS[PixelClass[reason.upper()]], bold=True)
        _outline(pen, grid.coords, grid.side, zoom, KEPT, bold=False)

    page = Image.new("RGB", (max(size[0], _MIN_WIDTH_PX), size[1] + _FOOTER_PX), "white")
    page.paste(picture, ((page.width - size[0]) // 2, 0))
    draw = ImageDraw.Draw(page)
    _draw_legend(draw, size[1] + 17, grid, PixelClass.OUTSIDE in mask.labels)
    _draw_scale_bar(draw, size[1] + 43, header.slide_mpp / zoom)
    note = f"Blank beyond {NEAR_UM / 1000:g} mm from tissue, to hide any label"
    draw.text((page.width - 10, size[1] + 43), note, _INK, ImageFont.load_default(15), "rm")
    return np.array(page)


def add_examples(overlay: Pixels, examples: list[Crop]) -> Pixels:
    """Below the overlay, each under the name of what QC took it for."""
    (height, width), step, font = overlay.shape[:2], _EXAMPLE_PX + 5, ImageFont.load_default(15)
    across = (width - 10) // step
    page = Image.new("RGB", (width, height + (step + 22) * -(-len(examples) // across)), "white")
    page.paste(Image.fromarray(overlay))
    draw = ImageDraw.Draw(page)
    for number, crop in enumerate(examples):
        x, y = 10 + step * (number % across), height + (step + 22) * (number // across)
        name = "kept" if crop.caption.kind == PixelClass.TISSUE.reason else crop.caption.kind
        draw.text((x, y + 3), f"{name}, {_EXAMPLE_UM / 1000:g} mm", _INK, font)
        page.paste(Image.open(io.BytesIO(crop.jpeg)), (x, y + 22))
    return np.array(page)


def _tint(overview: Pixels, labels: Pixels, size: tuple[int, int]) -> Pixels:
    picture = np.array(Image.fromarray(overview).resize(size, Image.Resampling.BICUBIC))
    shown = cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT)
    for kind, colour in TINTS.items():
        where = among(shown, kind, ON_GLASS.get(kind, kind))
        picture[where] = (1 - _TINT_OPACITY) * picture[where] + _TINT_OPACITY * np.array(colour)
    return picture


def _outline(
    draw: ImageDraw.ImageDraw, corners: Integers, side: int, zoom: float, colour: Colour, bold: bool
) -> None:
    """A bold outline lies inside its tile, where those of the neighbours do not cover it."""
    margin = int(bold and side * zoom > 12)
    width = (2 if side * zoom > 60 else 1) + margin
    boxes = (np.hstack([corners, corners + side]) * zoom).round()
    for box in (boxes + margin * np.array([1, 1, -1, -1])).tolist():
        draw.rectangle(box, outline=colour, width=width)


def _draw_legend(draw: ImageDraw.ImageDraw, y: int, grid: Grid | None, annotated: bool) -> None:
    font = ImageFont.load_default(15)
    entries = [(each.reason, tint, tint) for each, tint in TINTS.items() if each in ARTEFACTS]
    if annotated:
        entries.append(("not annotated", TINTS[PixelClass.OUTSIDE], TINTS[PixelClass.OUTSIDE]))
    if grid is not None:
        entries.insert(0, (f"kept tiles ({len(grid.coords):,})", (255, 255, 255), KEPT))
    x = 10.0
    for text, fill, outline in entries:
        draw.rectangle((x, y - 7, x + 14, y + 7), fill, outline, width=2)
        draw.text((x + 20, y), text, _INK, font, anchor="lm")
        x += 40 + font.getlength(text)


def _draw_scale_bar(draw: ImageDraw.ImageDraw, y: int, mpp: float) -> None:
    length_um = scale_bar_length(250 * mpp)
    end = 10 + length_um / mpp
    draw.rectangle((10, y - 2, end, y + 2), _INK)
    # Always in mm, because the font that Pillow carries has no µ.
    draw.text((end + 8, y), f"{length_um / 1000:g} mm", _INK, ImageFont.load_default(15), "lm")


# Cut the tissue of a slide into pictures that a page can load as it zooms in.

_PIECE_PX = 512


def cut_pieces(slide: Slide, mask: Mask, overview: Pixels, mpp: float, out: Path) -> Zoom:
    glass = glass_colour(overview)
    side, pieces = round(_PIECE_PX * max(mpp / slide.mpp, 1)), []
    near, scale = near_tissue(mask.labels, mask.mpp), slide.mpp / mask.mpp
    places = np.argwhere((near & (mask.labels != PixelClass.GLASS))[::4, ::4]) * 4 / scale
    centres = (np.arange(_PIECE_PX) + 0.5) / _PIECE_PX
    for row, column in np.unique((places // side).astype(int), axis=0).tolist():
        with suppress(UnreadableRegionError):
            pixels = slide.read((column * side, row * side, side, side), (_PIECE_PX,) * 2)
            down, across = (
                ((start + centres) * side * scale).astype(int).clip(max=end - 1)
                for start, end in zip((row, column), near.shape, strict=True)
            )
            pixels[~near[np.ix_(down, across)]] = glass
            write_picture(out / f"{column}_{row}.jpg", pixels, quality=80)
            pieces.append((column, row))
    return Zoom(slide=mask.header, piece_side=side, pieces=pieces)
