"""Which tiles take part: those that an atlas is made from, and those that its review drops."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from histoprog.atlas.composition import MOST_FAR_TILES, locate
from histoprog.formats.arrays import Flags, Floats, Integers
from histoprog.formats.atlas import Atlas
from histoprog.formats.cohort import Specimen
from histoprog.formats.embeddings import BLOCK_ROWS, Block, Embeddings, Sample
from histoprog.formats.regions import Patches
from histoprog.formats.settings import SampleSettings
from histoprog.seeding import generator

# Draw the tiles that an atlas is made from.


def sample_specimen(key: str, embeddings: Embeddings, settings: SampleSettings) -> Floats:
    order = generator(settings.seed, "sample", key).permutation(embeddings.tiles)
    return embeddings.rows(order[: settings.atlas_tiles_per_patient], as_stored=True)


def draw_tiles(
    samples: dict[str, Sample], specimens: Iterable[Specimen], most: int, settings: SampleSettings
) -> Floats:
    return tiles_drawn(samples, draw_counts(samples, specimens, most, settings))


def draw_counts(
    samples: dict[str, Sample], specimens: Iterable[Specimen], most: int, settings: SampleSettings
) -> dict[str, int]:
    """Draw uniformly, after capping each patient so that large specimens do not dominate."""
    rng = generator(settings.seed, "draw")
    present = sorted((s.patient_id, s.key) for s in specimens if s.key in samples)
    capped = [
        _thin([samples[key].tiles for _, key in own], settings.atlas_tiles_per_patient, rng)
        for _, own in groupby(present, key=lambda pair: pair[0])
    ]
    counts = _thin(list(np.concatenate(capped)), most, rng)
    return {key: count for (_, key), count in zip(present, counts.tolist(), strict=True) if count}


def tiles_drawn(samples: dict[str, Sample], counts: dict[str, int]) -> Floats:
    ends, width = np.cumsum(list(counts.values())), samples[next(iter(counts))].origin.width
    tiles = np.empty((ends[-1], width), np.float32)
    for (key, count), end in zip(counts.items(), ends, strict=True):
        tiles[end - count : end] = samples[key].first(count)
    return tiles


def _thin(counts: list[int], most: int, rng: np.random.Generator) -> Integers:
    return rng.multivariate_hypergeometric(counts, min(most, sum(counts)))


# Drop the tiles of artefact clusters. The centroids stay, or ink would join real clusters.


@dataclass(frozen=True)
class ArtefactTiles:
    """Of one specimen."""

    tiles: Embeddings
    spoilt: Flags

    def clean(self, coords: Integers, side: int) -> Flags:
        """Whether the middle of each tile of another grid lies outside all artefact tiles."""
        if not self.spoilt.any() or not len(coords):
            return np.ones(len(coords), bool)
        half = (self.tiles.header.side or 0) / 2
        middles = KDTree(self.tiles.coords()[self.spoilt] + half)
        return np.asarray(middles.query(coords + side / 2, p=np.inf)[0] > half)

    def patches(self, patches: Patches, side: int) -> Patches:
        kept = self.clean(patches.coords, side)
        arrays = {name: getattr(patches, name)[kept] for name in ("features", "pixels", "coords")}
        return replace(patches, **arrays)


def artefact_tiles(atlas: Atlas, artefacts: list[int], tiles: Embeddings) -> ArtefactTiles:
    """In another stain the nearest cluster means little, so such a slide is left to be flagged."""
    located = (
        locate(atlas.centre, atlas.axes, atlas.centroids, atlas.prototypes, b)
        for b in tiles.blocks()
    )
    clusters, distances = map(np.concatenate, zip(*located, strict=True))
    far = distances > atlas.header.reach
    unsure = far & (far.mean() > MOST_FAR_TILES)
    return ArtefactTiles(tiles, np.isin(clusters, artefacts) & ~unsure)


def copy_kept(tiles: Embeddings, kept: Flags, out: Path) -> None:
    """Write nothing if no tile is left."""
    coords = tiles.coords() if tiles.placed else None

    def blocks() -> Iterator[Block]:
        for number, block in enumerate(tiles.blocks()):
            rows = np.flatnonzero(kept[number * BLOCK_ROWS :][: len(block)])
            yield block[rows], None if coords is None else coords[number * BLOCK_ROWS + rows]

    if kept.any():
        Embeddings.write(out, tiles.header, blocks(), tiles.source_rows()[kept])
