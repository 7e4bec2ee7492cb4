"""From summaries of tiles to the numbers that a model is given."""

from collections.abc import Container, Iterable, Sequence

import numpy as np

from histoprog.atlas.composition import hard_counts, log_ratios, of_clusters, soft_counts
from histoprog.cohort.endpoint import Unit
from histoprog.formats.arrays import Floats
from histoprog.formats.cohort import Specimen
from histoprog.formats.model import Arm
from histoprog.formats.settings import ModelSettings
from histoprog.formats.summaries import TileSummary, View, pool

# Summarised as an arm is, but never fitted.
EVERY_TILE = Arm("the clusters of all tiles", "all", "clusters")
FAR_TILES = Arm("the tiles that lie far from the atlas", "all", "distance")


def present(keys: Container[str], specimens: Iterable[Specimen]) -> list[Specimen]:
    return [specimen for specimen in specimens if specimen.key in keys]


def usable_by(arm: Arm, view: View, specimens: list[Specimen]) -> list[Specimen]:
    """Those that the arm has something to go on for."""
    return present(view, specimens) if arm.grid else specimens


def pooled(view: View, units: list[Unit]) -> list[TileSummary]:
    return [pool([view[specimen.key] for specimen in unit.specimens]) for unit in units]


def top_rows(summary: TileSummary) -> Floats:
    """The first tiles of the ranking: at most a third of all, so that hot and cold differ."""
    return summary.best_rows[: max(1, summary.tiles // 3)]


def shares_of(summary: TileSummary, settings: ModelSettings) -> Floats:
    """Of every cluster of the atlas."""
    counts = soft_counts(summary.total) if settings.soft else hard_counts(summary.total)
    return np.asarray(counts / max(counts.sum(), 1))


def modelled_clusters(view: View, training: Iterable[Specimen], artefacts: list[int]) -> list[int]:
    """Those that hold a training tile, and are no artefact.

    The log-ratio of an empty cluster tells only a specimen's size. Nobody reviews a fold's own
    atlas, but the clusters that it has for an artefact are empty once their tiles are dropped.
    """
    counts = [hard_counts(view[s.key].total) for s in training if s.key in view]
    return [c for c in np.flatnonzero(np.sum(counts, axis=0)).tolist() if c not in artefacts]


def describe_units(
    arm: Arm, view: View, units: list[Unit], settings: ModelSettings, clusters: list[int]
) -> Floats:
    if not arm.grid:
        return np.empty((len(units), 0))
    return describe(arm, pooled(view, units), settings, clusters)


def describe(
    arm: Arm, summaries: list[TileSummary], settings: ModelSettings, clusters: Sequence[int] = ()
) -> Floats:
    """An arm with an atlas gets a column for each of `clusters`, as its last."""
    if arm.with_mean:
        shares, mean = arm.parts
        means = [summary.embeddings for summary in summaries if summary.embeddings]
        alike = settings.model_copy(update={"select": "threshold"})
        return np.hstack(
            [describe(mean, means, alike), describe(shares, summaries, settings, clusters)]
        )
    # Ten tiles make no composition, so clusters always go by the threshold.
    by_threshold = arm.tiles == "all" or arm.needs_atlas or settings.select == "threshold"
    chosen = [
        (p.total, p.passed)
        if by_threshold and p.passed
        else (top_rows(p).sum(axis=0, dtype=np.float64), len(top_rows(p)))
        for p in summaries
    ]
    totals = np.array([total for total, _ in chosen])
    if arm.needs_atlas:
        counts = of_clusters(totals, clusters)
        return log_ratios(counts, settings.zeros, soft=settings.soft, pseudo_count=arm.pseudo_count)
    return np.asarray(totals / np.array([[tiles] for _, tiles in chosen]))
