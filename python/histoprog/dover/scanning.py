"""Apply the paper's region networks to a slide's pixels, block by block and without seams."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from histoprog.dover.network import MPP, STRIDE, RegionModel, describe_cells
from histoprog.dover.squares import Name, SlideMap, Squares, cell_bounds, tissue_cells
from histoprog.formats.arrays import Flags, Floats, Integers, Pixels
from histoprog.formats.masks import Mask
from histoprog.slides.formats import UnreadableRegionError
from histoprog.slides.reader import Slide

_BLOCK_CELLS = 96
_SMALLEST_BLOCK_CELLS = 8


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
    tissue = tissue_cells(mask, cell)
    halo = max(model.halo for model in models.values()) // STRIDE
    bounds = {name: cell_bounds(squares, cell) for name, squares in grids.items()}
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
