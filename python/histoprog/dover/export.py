"""A slide's relevance, for programs, for the eye and for QuPath."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from histoprog.annotations.geojson import write_tiles
from histoprog.artefacts.arrays import Floats, Pixels
from histoprog.artefacts.files import create_hdf5
from histoprog.artefacts.mask import MaskHeader
from histoprog.artefacts.relevance import RELEVANT, MapHeader
from histoprog.dover.mapping import Squares

_SMOOTHING_CELLS = 9
"""About half a tile."""
_LONG_SIDE_PX = 800
_SMALLEST_PX = 320
_PX_PER_CELL = 4
_FOOTER_PX = 30
_OPACITY = 0.6
_COLD, _MIDDLE, _HOT, _UNFAMILIAR = (33, 102, 172), (247, 247, 247), (214, 60, 20), (60, 60, 60)
# Weak labels are noisy, so a good network seldom strays far from a half.
_COLOUR_STOPS = (0.25, RELEVANT, 0.75)
_CLASSES = {"Relevant": _HOT, "Not relevant": _COLD, "Unfamiliar": _UNFAMILIAR}


def smooth(relevance: Floats) -> Floats:
    """Average over the tissue nearby. Labels are of whole tiles, so finer detail is speckle."""
    known = ~np.isnan(relevance)
    total, cells = (
        cv2.blur(plane.astype(np.float32), (_SMOOTHING_CELLS,) * 2, borderType=cv2.BORDER_CONSTANT)
        for plane in (np.nan_to_num(relevance), known)
    )
    means = np.divide(total, cells, out=np.full_like(relevance, np.nan), where=known)
    return np.asarray(means.clip(0, 1))


def write_raster(path: Path, header: MapHeader, relevance: Floats) -> None:
    with create_hdf5(path, header) as file:
        raster = file.create_dataset("relevance", data=relevance, compression="gzip")
        raster.attrs["cell_px"] = header.cell_px


def write_geojson(path: Path, slide: MaskHeader, tiles: Squares, scores: Floats) -> None:
    """One square for each tile, with its class and its relevance."""
    cases = [np.isnan(scores), scores > RELEVANT]
    classes = np.select(cases, ["Unfamiliar", "Relevant"], "Not relevant").tolist()
    write_tiles(path, slide, tiles.coords, tiles.side, classes, _CLASSES, {"relevance": scores})


def draw_relevance(
    overview: Pixels, header: MapHeader, relevance: Floats, tiles: Squares, scores: Floats
) -> Pixels:
    """Colour the tissue from blue to red, and cross out the unfamiliar tiles."""
    longest = np.clip(_PX_PER_CELL * max(relevance.shape), _SMALLEST_PX, _LONG_SIDE_PX)
    zoom = longest / max(header.slide_width, header.slide_height)
    size = (max(1, round(header.slide_width * zoom)), max(1, round(header.slide_height * zoom)))
    grey = np.asarray(Image.fromarray(overview).convert("L").resize(size))[..., None]
    known = ~np.isnan(relevance)
    method = cv2.INTER_AREA if size[0] < relevance.shape[1] else cv2.INTER_LINEAR
    cover, weighted = (
        cv2.resize(plane.astype(np.float32), size, interpolation=method)
        for plane in (known, np.nan_to_num(relevance))
    )
    opacity = _OPACITY * cover[..., None]
    blended = (1 - opacity) * grey + opacity * _colours(weighted / np.maximum(cover, 1e-6))
    page = Image.new("RGB", (max(size[0], _SMALLEST_PX), size[1] + _FOOTER_PX), "white")
    page.paste(Image.fromarray(blended.astype(np.uint8)))
    draw = ImageDraw.Draw(page)
    for x, y in (tiles.coords[np.isnan(scores)] * zoom).tolist():
        _cross(draw, x, y, tiles.side * zoom)
    _draw_legend(page, draw, size[1] + _FOOTER_PX // 2)
    return np.array(page)


def _colours(relevance: Floats) -> Floats:
    channels = zip(_COLD, _MIDDLE, _HOT, strict=True)
    return np.stack([np.interp(relevance, _COLOUR_STOPS, stops) for stops in channels], axis=-1)


def _cross(draw: ImageDraw.ImageDraw, x: float, y: float, side: float) -> None:
    draw.line((x, y, x + side, y + side), _UNFAMILIAR)
    draw.line((x, y + side, x + side, y), _UNFAMILIAR)


def _draw_legend(page: Image.Image, draw: ImageDraw.ImageDraw, y: int) -> None:
    font = ImageFont.load_default(13)
    bar = _colours(np.tile(np.linspace(0, 1, 100), (10, 1))).astype(np.uint8)
    page.paste(Image.fromarray(bar), (88, y - 5))
    _cross(draw, 222, y - 5, 10)
    for x, text in ((8, "relevance  0"), (194, "1"), (238, "unfamiliar")):
        draw.text((x, y), text, _UNFAMILIAR, font, "lm")
