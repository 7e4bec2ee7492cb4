"""Reduce a specimen's tiles to the summaries that the arms need."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from histoprog.atlas.composition import memberships_and_reach
from histoprog.encoders.slide_level import slide_encoders
from histoprog.formats.arrays import Floats
from histoprog.formats.atlas import Atlas
from histoprog.formats.cohort import FINAL
from histoprog.formats.embeddings import BLOCK_ROWS, Embeddings
from histoprog.formats.model import Arm
from histoprog.formats.regions import RELEVANT, RegionFit, read_tile_scores
from histoprog.formats.settings import SelectionSettings
from histoprog.formats.summaries import TileSummary, pool
from histoprog.seeding import generator


@dataclass(frozen=True)
class Viewpoint:
    """An arm, with the atlas and the network that one fold gives it."""

    arm: Arm
    atlas: Atlas | None = None
    network: str | None = None

    @property
    def name(self) -> str:
        return self.arm.view(self.atlas.digest if self.atlas else None, self.network)


def viewpoint(arm: Arm, atlas: Atlas | None, regions: RegionFit | None) -> Viewpoint | None:
    """Return None where the fold could not learn what the arm needs."""
    network = regions.digests.get(arm.network) if regions and arm.network else None
    if (arm.needs_atlas and not atlas) or (arm.network and not network):
        return None
    return Viewpoint(arm, atlas if arm.needs_atlas else None, network)


def viewpoints(
    arms: list[Arm], atlases: dict[str, Atlas], regions: dict[str, RegionFit]
) -> list[Viewpoint]:
    """Those of every fold. The report also sees each fold's regions through the final atlas."""
    found = (
        viewpoint(part, atlases.get(atlas), regions.get(fold))
        for arm in arms
        for part in arm.parts
        for fold in sorted({FINAL, *atlases, *regions})
        for atlas in (fold, FINAL)
    )
    return list({each.name: each for each in found if each}.values())


def summarise_specimen(
    tiles: Embeddings, views: list[Viewpoint], scores: Path, settings: SelectionSettings
) -> dict[str, TileSummary]:
    """In one pass over the tiles. Leave out the views in which no tile is eligible."""
    whole = [v for v in views if (v.arm.tiles, v.arm.described_by) == ("all", "embeddings")]
    whole = [view for view in whole if slide_encoders()[view.arm.slide_encoder].encode]
    summaries = dict(_encoded(tiles, whole)) if tiles.tiles else {}
    views = [view for view in views if view.name not in {each.name for each in whole}]
    rankings = {view.name: _ranking(view, tiles, scores, settings) for view in views}
    for number, block in enumerate(tiles.blocks()):
        for view, rows in _rows(views, block):
            ranking = rankings[view.name]
            own = None if ranking is None else ranking[number * BLOCK_ROWS :][: len(block)]
            part = _summarise(tiles, rows, own, settings.select_tiles)
            summaries[view.name] = pool([summaries[view.name], part]) if number else part
    return {name: summary for name, summary in summaries.items() if summary.tiles}


def _encoded(tiles: Embeddings, views: list[Viewpoint]) -> Iterator[tuple[str, TileSummary]]:
    for view in views:
        encoder = slide_encoders()[view.arm.slide_encoder]
        if encoder.encode and (vector := encoder.encode(tiles)) is not None:
            yield view.name, TileSummary.of_vector(tiles.header.origin, tiles.tiles, vector)


def _ranking(
    view: Viewpoint, tiles: Embeddings, scores: Path, settings: SelectionSettings
) -> Floats | None:
    if view.arm.tiles == "random":
        # All stay below the threshold, so that only the first few are ever taken.
        rng = generator(settings.seed, "random tiles", tiles.fingerprint())
        return rng.uniform(0, RELEVANT, tiles.tiles)
    if view.network is None or view.arm.grid is None:
        return None
    relevance = read_tile_scores(scores, view.network, view.arm.grid, tiles)
    return relevance if view.arm.tiles == "hot" else 1 - relevance


def _rows(views: list[Viewpoint], block: Floats) -> Iterator[tuple[Viewpoint, Floats]]:
    """A tile's row is its features, or its shares of the clusters, or whether it is far."""
    atlases = {view.atlas.digest: view.atlas for view in views if view.atlas}
    located = {digest: memberships_and_reach(atlas, block) for digest, atlas in atlases.items()}
    for view in views:
        if view.atlas:
            shares, far = located[view.atlas.digest]
            yield (
                view,
                far[:, None].astype(np.float32) if view.arm.described_by == "distance" else shares,
            )
        else:
            yield view, block


def _summarise(tiles: Embeddings, rows: Floats, ranking: Floats | None, most: int) -> TileSummary:
    origin = tiles.header.origin
    if ranking is None:
        total = rows.sum(axis=0, dtype=np.float64)
        unranked, share = (np.empty(0), rows[:0]), tiles.header.tile_share
        return TileSummary(origin, len(rows), len(rows), total, *unranked, share)
    passed = ranking > RELEVANT
    padded = np.concatenate([ranking, np.full(most, np.nan)])
    best = np.argsort(-padded, kind="stable")[:most]
    return TileSummary(
        origin,
        tiles=int(np.sum(~np.isnan(ranking))),
        passed=int(passed.sum()),
        total=rows[passed].sum(axis=0, dtype=np.float64),
        best_scores=padded[best],
        best_rows=rows.take(best, axis=0, mode="clip"),
    )
