"""Apply region networks to a slide, for tile scores and one map."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Generic, Self, TypeVar

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from histoprog.dover.network import MPP, STRIDE, RegionModel, describe_cells
from histoprog.formats.arrays import Flags, Floats, Integers, Pixels
from histoprog.formats.embeddings import Embeddings
from histoprog.formats.files import create_hdf5
from histoprog.formats.masks import Mask, MaskHeader, PixelClass, corner_of
from histoprog.formats.model import Grid
from histoprog.formats.pictures import Caption, Crop, to_jpeg, write_picture, write_tiles
from histoprog.formats.regions import (
    RELEVANT,
    MapHeader,
    MappedSlide,
    read_region_fits,
    write_tile_scores,
)
from histoprog.formats.settings import NUCLEI_TILING
from histoprog.slides.formats import UnreadableRegionError
from histoprog.slides.reader import Slide

# Score a slide block by block, without seams.

_BLOCK_CELLS = 96
_SMALLEST_BLOCK_CELLS = 8
Name = TypeVar("Name", bound=Hashable)


@dataclass(frozen=True)
class Squares:
    """Any tiles at all: they may overlap, and need not lie on the raster's cells."""

    coords: Integers
    side: int


@dataclass(frozen=True)
class SlideMap(Generic[Name]):
    cell_px: int
    relevance: Floats
    """From the one network that was drawn. NaN off clean tissue."""
    scores: dict[tuple[str, Name], Floats]
    """Each tile's mean over its tissue, by network and grid. NaN for an unfamiliar tile."""


def map_slide(
    slide: Slide,
    mask: Mask,
    models: dict[str, RegionModel],
    drawn: str | None,
    grids: dict[Name, Squares],
    block_cells: int = _BLOCK_CELLS,
) -> SlideMap[Name]:
    """Read the slide once for all networks."""
    cell = max(1, round(STRIDE * MPP / slide.mpp))
    tissue = _tissue_cells(mask, cell)
    halo = max(model.halo for model in models.values()) // STRIDE
    bounds = {name: _cell_bounds(squares, cell) for name, squares in grids.items()}
    relevance = np.full(tissue.shape, np.nan, np.float32)
    sums: dict[Name, Floats] = {}
    for top, left, pixels in _blocks(slide, tissue, cell, halo, block_cells):
        maps = {network: model.relevance(pixels) for network, model in models.items()}
        cells = np.dstack([*maps.values(), describe_cells(pixels)])[halo:-halo, halo:-halo]
        here = np.s_[top : top + cells.shape[0], left : left + cells.shape[1]]
        if drawn:
            relevance[here] = np.where(tissue[here], maps[drawn][halo:-halo, halo:-halo], np.nan)
        counted = np.dstack([cells * tissue[here][..., None], tissue[here]])
        table = np.pad(counted, ((1, 0), (1, 0), (0, 0))).cumsum(0, np.float64).cumsum(1)
        for name, corners in bounds.items():
            if name not in sums:
                sums[name] = np.zeros((len(corners), table.shape[2]))
            _add_block(sums[name], table, corners - np.array([left, top] * 2))
    scores = {
        (network, name): values
        for name, total in sums.items()
        for network, values in _tile_scores(models, total, grids[name].side * slide.mpp)
    }
    unscored = {
        (network, name): np.full(len(bounds[name]), np.nan) for network in models for name in grids
    }
    return SlideMap(cell, relevance, unscored | scores)


def _tissue_cells(mask: Mask, cell: int) -> Flags:
    width, height = mask.header.slide_width, mask.header.slide_height
    size = (-(-width // cell), -(-height // cell))
    labels = cv2.resize(mask.labels, size, interpolation=cv2.INTER_NEAREST_EXACT)
    return np.asarray(labels == PixelClass.TISSUE)


def _cell_bounds(squares: Squares, cell: int) -> Integers:
    """Left, top, right and bottom of each tile, in cells."""
    start = np.rint(squares.coords / cell).astype(int)
    end = np.rint((squares.coords + squares.side) / cell).astype(int)
    return np.hstack([start, np.maximum(end, start + 1)])


def _blocks(
    slide: Slide, tissue: Flags, cell: int, halo: int, size: int
) -> Iterator[tuple[int, int, Pixels]]:
    """Yield the top and left cell of each block that holds tissue, and its pixels with a halo."""

    def read(top: int, left: int, side: int) -> Iterator[tuple[int, int, Pixels]]:
        block = tissue[top : top + side, left : left + side]
        if not block.any():
            return
        height, width = (length + 2 * halo for length in block.shape)
        box = ((left - halo) * cell, (top - halo) * cell, width * cell, height * cell)
        try:
            yield top, left, slide.read(box, (width * STRIDE, height * STRIDE))
        except UnreadableRegionError:
            if side > _SMALLEST_BLOCK_CELLS and side % 2 == 0:
                for down, across in product((0, side // 2), repeat=2):
                    yield from read(top + down, left + across, side // 2)

    for top, left in product(*(range(0, length, size) for length in tissue.shape)):
        yield from read(top, left, size)


def _add_block(total: Floats, table: Floats, corners: Integers) -> None:
    """Add each tile's part of a block, from the block's summed-area table."""
    left, top, right, bottom = np.clip(corners, 0, np.tile(np.array(table.shape[1::-1]) - 1, 2)).T
    inside = np.flatnonzero((left < right) & (top < bottom))
    left, top, right, bottom = left[inside], top[inside], right[inside], bottom[inside]
    total[inside] += (
        table[bottom, right] - table[top, right] - table[bottom, left] + table[top, left]
    )


def _tile_scores(
    models: dict[str, RegionModel], sums: Floats, tile_um: float
) -> Iterator[tuple[str, Floats]]:
    """The columns are each network's relevance, the descriptors, and last the cells counted."""
    means = sums[:, :-1] / np.maximum(sums[:, -1:], 1)
    for column, (network, model) in enumerate(models.items()):
        eligible = (sums[:, -1] > 0.5) & model.familiar(means[:, len(models) :], tile_um)
        yield network, np.where(eligible, means[:, column], np.nan).astype(np.float32)


# A slide's relevance, for programs, for the eye and for QuPath.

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


def _write_raster(path: Path, header: MapHeader, relevance: Floats) -> None:
    with create_hdf5(path, header) as file:
        raster = file.create_dataset("relevance", data=relevance, compression="gzip")
        raster.attrs["cell_px"] = header.cell_px


def write_geojson(path: Path, slide: MaskHeader, tiles: Squares, scores: Floats) -> None:
    """One square for each tile, with its class and its relevance."""
    cases = [np.isnan(scores), scores > RELEVANT]
    classes = np.select(cases, ["Unfamiliar", "Relevant"], "Not relevant").tolist()
    write_tiles(path, slide, tiles.coords, tiles.side, classes, _CLASSES, {"relevance": scores})


def _draw_relevance(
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


# All that one pass over a slide yields: tile scores for every fold, and one map.


@dataclass(frozen=True)
class Mapper:
    models: dict[str, RegionModel]
    """By digest."""
    drawn: dict[str, str]
    """The digest of the network that draws each fold's maps."""
    out: Path

    @classmethod
    def read(cls, regions: Path, device: str, out: Path) -> Self:
        models, drawn = {}, {}
        for fold, (fit, folder) in read_region_fits(regions).items():
            for name, digest in fit.digests.items():
                models[digest] = RegionModel.read(folder, name, device)
            if fit.digests:
                drawn[fold] = fit.digests["adversarial"]
        return cls(models, drawn, out)

    def __call__(
        self,
        key: str,
        fold: str,
        slide: Slide,
        mask: Mask,
        overview: Pixels,
        tiles: dict[Grid, Embeddings],
    ) -> tuple[MappedSlide | None, list[Crop]]:
        """Write scores/ and maps/. A slide whose own fold has no network gets no map."""
        grids = {name: Squares(e.coords(), e.header.side or 0) for name, e in tiles.items()}
        network = self.drawn.get(fold)
        found = map_slide(slide, mask, self.models, network, grids)
        corners = {name: squares.coords for name, squares in grids.items()}
        write_tile_scores(self.out / "scores" / f"{key}.h5", corners, found.scores)
        if network is None:
            return None, []
        header = MapHeader(
            fold=fold,
            network=network,
            cell_px=found.cell_px,
            corner=corner_of(mask.header.core),
            **mask.header.model_dump(include={"slide_mpp", "slide_width", "slide_height"}),
        )
        squares, scores = grids["nuclei"], found.scores[network, "nuclei"]
        stem, relevance = self.out / "maps" / key, smooth(found.relevance)
        _write_raster(stem.with_suffix(".h5"), header, relevance)
        write_geojson(stem.with_suffix(".geojson"), mask.header, squares, scores)
        picture = _draw_relevance(overview, header, relevance, squares, scores)
        write_picture(stem.with_suffix(".png"), picture)
        counts = MappedSlide(
            key=key,
            fold=fold,
            tiles=len(scores),
            unfamiliar_tiles=int(np.isnan(scores).sum()),
            relevant_tiles=int(np.sum(scores > RELEVANT)),
        )
        return counts, list(_extremes(key, slide, squares, scores))


def _extremes(key: str, slide: Slide, tiles: Squares, scores: Floats) -> Iterator[Crop]:
    """Picture the hottest tile, and then the coldest."""
    if np.sum(~np.isnan(scores)) >= 2:
        for row in (int(np.nanargmax(scores)), int(np.nanargmin(scores))):
            x, y = tiles.coords[row].tolist()
            pixels = slide.read((x, y, tiles.side, tiles.side), (NUCLEI_TILING.tile_px,) * 2)
            yield Crop(Caption(key=key, row=row, relevance=scores[row]), to_jpeg(pixels))
