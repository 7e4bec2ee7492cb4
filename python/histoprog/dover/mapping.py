"""Score a slide's tiles for relevance, and draw its map."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from histoprog.devices import choose_device
from histoprog.dover.head import Head, surroundings
from histoprog.dover.squares import Name, SlideMap, Squares, cell_bounds, tissue_cells
from histoprog.errors import HistoprogError
from histoprog.formats.arrays import Flags, Floats, Pixels
from histoprog.formats.embeddings import Embeddings, Origin
from histoprog.formats.files import create_hdf5
from histoprog.formats.masks import Mask, MaskHeader, corner_of
from histoprog.formats.model import Grid
from histoprog.formats.pictures import Caption, Crop, to_jpeg, write_picture, write_tiles
from histoprog.formats.regions import (
    MAIN,
    RELEVANT,
    MapHeader,
    MappedSlide,
    read_region_fits,
    write_tile_scores,
)
from histoprog.formats.settings import NUCLEI_TILING
from histoprog.slides.reader import Slide

if TYPE_CHECKING:
    from histoprog.dover.network import RegionModel

# Apply heads to a slide's embeddings.

_CELL_UM = 8
_LEAST_COVERED = 0.25
_LEAST_FAMILIAR = 0.5


def map_embeddings(
    seen: Embeddings,
    mask: Mask,
    heads: dict[str, Head],
    drawn: str | None,
    grids: dict[Name, Squares],
) -> SlideMap[Name]:
    """Another grid's tile scores the mean of the familiar tiles of `seen` that lie on it."""
    squares, around = Squares.of(seen), surroundings(seen, np.arange(seen.tiles))
    covers = {name: grid.cover(squares) for name, grid in grids.items()}
    cell = max(1, round(_CELL_UM / mask.header.slide_mpp))
    tissue = tissue_cells(mask, cell)
    raster, scores = np.full(tissue.shape, np.nan, np.float32), {}
    for digest, head in heads.items():
        relevance, familiar = head(seen.blocks(), around)
        for name, cover in covers.items():
            covered, known = cover.sum(axis=1), cover @ familiar
            eligible = (covered >= _LEAST_COVERED) & (known > _LEAST_FAMILIAR * covered)
            means = cover @ (relevance * familiar) / np.where(eligible, known, np.nan)
            scores[digest, name] = means.astype(np.float32)
        if digest == drawn:
            bounds = cell_bounds(squares, cell).tolist()
            for (left, top, right, bottom), value in zip(bounds, relevance, strict=True):
                raster[top:bottom, left:right] = value
    # Tissue at the edge, where no whole tile fits, takes after the tiles beside it.
    beside = smooth(raster, tissue, 2 * (squares.side // cell) + 1)
    return SlideMap(cell, np.where(tissue & ~np.isnan(raster), raster, beside), scores)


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


def smooth(relevance: Floats, wanted: Flags | None = None, side: int = _SMOOTHING_CELLS) -> Floats:
    """Average over the tissue nearby. Labels are of whole tiles, so finer detail is speckle."""
    known = ~np.isnan(relevance)
    total, cells = (
        cv2.blur(plane.astype(np.float32), (side, side), borderType=cv2.BORDER_CONSTANT)
        for plane in (np.nan_to_num(relevance), known)
    )
    where = known if wanted is None else wanted & (cells > 0.5 / side**2)
    means = np.divide(total, cells, out=np.full_like(relevance, np.nan), where=where)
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
    networks: dict[str, "RegionModel"]
    heads: dict[str, Head]
    """Both by digest. A study has either."""
    origin: Origin | None
    """Of the embeddings that the heads learned from."""
    drawn: dict[str, str]
    """The digest of what draws each fold's maps."""
    out: Path

    @classmethod
    def read(cls, regions: Path, device: str, out: Path) -> Self:
        networks, heads, drawn, origin = {}, {}, {}, None
        for fold, (fit, folder) in read_region_fits(regions).items():
            if fit.head:
                heads[fit.digests[MAIN]], origin = Head.read(folder / "head.h5"), fit.head.origin
            for name in fit.networks:
                from histoprog.dover.network import RegionModel

                networks[fit.digests[name]] = RegionModel.read(folder, name, choose_device(device))
            if fit.digests:
                drawn[fold] = fit.digests[MAIN]
        return cls(networks, heads, origin, drawn, out)

    def _map(
        self,
        slide: Slide,
        mask: Mask,
        seen: Embeddings | None,
        drawn: str | None,
        grids: dict[Grid, Squares],
    ) -> SlideMap[Grid]:
        if self.networks:
            from histoprog.dover.scanning import map_slide

            return map_slide(slide, mask, self.networks, drawn, grids)
        assert seen
        if self.origin and not self.origin.admits(seen.header.origin):
            raise HistoprogError(
                f"The model's regions were learned from other weights or tiles ({self.origin}) "
                "than these. Give the weights that it was made with."
            )
        return map_embeddings(seen, mask, self.heads, drawn, grids)

    def __call__(
        self,
        key: str,
        fold: str,
        slide: Slide,
        mask: Mask,
        overview: Pixels,
        tiles: dict[Grid, Embeddings],
        seen: Embeddings | None,
    ) -> tuple[MappedSlide | None, list[Crop]]:
        """Write scores/ and maps/. A slide whose own fold has no network gets no map."""
        grids = {name: Squares.of(each) for name, each in tiles.items()}
        network = self.drawn.get(fold)
        mappable = self.networks or (seen and seen.tiles)
        found = self._map(slide, mask, seen, network, grids) if mappable else None
        corners = {name: squares.coords for name, squares in grids.items()}
        write_tile_scores(self.out / "scores" / f"{key}.h5", corners, found.scores if found else {})
        if network is None or found is None:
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
            caption = Caption(
                key=key,
                row=row,
                relevance=scores[row],
                place=(x, y, tiles.side),
                plane=(slide.width, slide.height),
                side_um=tiles.side * slide.mpp,
            )
            yield Crop(caption, to_jpeg(pixels))
