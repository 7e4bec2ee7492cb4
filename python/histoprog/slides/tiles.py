"""Choose tiles of a physical size from a QC mask."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from histoprog.formats.arrays import Flags, Floats, Integers
from histoprog.formats.masks import ARTEFACTS, ON_GLASS, Mask, PixelClass, SlideStatus
from histoprog.formats.settings import TileSettings
from histoprog.slides.tissue import among, shrink

_MAX_ARTEFACT_SHARE = 0.05
# The outline of a corrupt area overshoots by up to this, which must not cost the next tile.
_DAMAGE_OVERSHOOT_PX = 2
_FEW_TILES, _LEAST_COVERED = 8, 0.5
_ENOUGH_TILES = 25


@dataclass(frozen=True)
class Grid:
    coords: Integers
    """Level-0 x and y of each kept tile's top left corner, row by row."""
    side: int
    """In level-0 pixels."""
    lost: dict[str, Integers]
    """The corners of tiles with enough tissue that were dropped, by their main artefact."""

    @property
    def dropped(self) -> dict[str, int]:
        return {reason: len(corners) for reason, corners in self.lost.items()}


def lay_grid(mask: Mask, tile_um: float, min_tissue: float) -> Grid:
    """Keep the whole tiles that hold enough tissue and are clean.

    They are counted from (0, 0), except on an array's core, where the few that fit are centred.
    """
    labels = mask.labels
    side = max(1, round(tile_um / mask.header.slide_mpp))
    start = mask.header.slide_width % side // 2 if mask.header.core else 0

    def share(flags: Flags) -> Floats:
        return _tile_shares(flags, mask, side, start)

    tissue = share(among(labels, PixelClass.TISSUE, *ARTEFACTS))
    wanted = (tissue >= min_tissue - 1e-6) & (tissue > 1e-6)
    spoilt = np.stack([share(among(labels, each, ON_GLASS.get(each, each))) for each in ARTEFACTS])
    # However small the corrupt part, the tile cannot be read.
    corrupt = share(shrink(labels == PixelClass.UNREADABLE, _DAMAGE_OVERSHOOT_PX, 1)) > 1e-6
    spoilt[ARTEFACTS.index(PixelClass.UNREADABLE)] = np.where(corrupt, np.inf, 0)
    lost = wanted & (spoilt.sum(axis=0) > _MAX_ARTEFACT_SHARE)

    def corners(flags: Flags) -> Integers:
        return start + np.argwhere(flags)[:, ::-1].astype(np.int64, order="C") * side

    main = np.where(lost, spoilt.argmax(axis=0), -1)
    by_reason = {each.reason: corners(main == index) for index, each in enumerate(ARTEFACTS)}
    return Grid(corners(wanted & ~lost), side, {k: v for k, v in by_reason.items() if len(v)})


def _tile_shares(flags: Flags, mask: Mask, side: int, start: int) -> Floats:
    """The flagged share of each tile, counting mask pixels that straddle its border in part."""
    sums: Floats = np.asarray(cv2.integral(flags.astype(np.uint8)))
    for length in (mask.header.slide_height, mask.header.slide_width):
        pixels = len(sums) - 1
        step = side * pixels / length
        borders = (start / side + np.arange(length // side + 1)) * step
        before = np.minimum(borders.astype(int), pixels - 1)
        part = (borders - before)[:, None]
        at_borders = (1 - part) * sums[before] + part * sums[before + 1]
        sums = np.diff(at_borders, axis=0).T / step
    return sums


def coarse_tiling(
    tiling: TileSettings, statuses: Iterable[SlideStatus]
) -> Iterator[tuple[str, str]]:
    """Yield a headline and its evidence if a few tiles leave out most of the typical slide."""
    slides = [(s.tiles, s.tissue_mm2, s.mpp) for s in statuses if s.status == "ok" and s.tissue_mm2]
    if not slides:
        return
    tiles, tissue_mm2, mpp = np.median(np.array(slides, float), axis=0)
    covered = tiles * (tiling.tile_um / 1000) ** 2 / tissue_mm2
    if tiles >= _FEW_TILES or covered >= _LEAST_COVERED:
        return
    side_um = 1000 * np.sqrt(tissue_mm2 / _ENOUGH_TILES)
    # A scale finer than the scans' own would only enlarge their pixels.
    finer = round(max(side_um / tiling.tile_px, mpp), 2)
    remedy = f"Pass --tile_mpp {finer:g}." if finer < tiling.tile_mpp else "Lower --tile_px."
    yield (
        "The tiles are too large for these slides.",
        f"The median slide has {tissue_mm2:.2g} mm² of tissue, which holds {tiles:g} of "
        f"{tiling.tile_um:.0f} µm, so {1 - covered:.0%} of it is not seen. {remedy}",
    )
