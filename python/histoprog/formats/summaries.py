"""Summaries of each specimen's tiles: all that the linear arms need of a slide."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from histoprog.formats.arrays import Floats
from histoprog.formats.embeddings import Origin
from histoprog.formats.files import Document, create_hdf5, open_hdf5


@dataclass(frozen=True)
class TileSummary:
    """One view of a specimen: a row of numbers for each tile, and perhaps a ranking of them."""

    origin: Origin
    tiles: int
    passed: int
    """The tiles above the ranking's threshold; without a ranking, all. A slide's vector is one."""
    total: Floats
    """The sum of their rows."""
    best_scores: Floats
    """Of the first few tiles of the ranking, padded with NaN."""
    best_rows: Floats
    tile_share: float = 1
    """Of the slide's tiles, those that were embedded."""
    embeddings: "TileSummary | None" = None
    """Of the same tiles, for an arm that sees their mean embedding beside their clusters."""

    @classmethod
    def of_vector(cls, origin: Origin, tiles: int, vector: Floats) -> "TileSummary":
        """One for the whole slide, so that a patient's slides count alike."""
        return cls(origin, tiles, 1, vector, np.empty(0), np.empty((0, len(vector)), np.float32))


def pool(summaries: Sequence[TileSummary]) -> TileSummary:
    """Treat the tiles of several slides as those of one. A capped slide weighs as if whole."""
    weights = np.array([summaries[0].tile_share / summary.tile_share for summary in summaries])
    if np.ptp(weights):
        weights /= np.average(weights, weights=[summary.tiles for summary in summaries])
    scores = np.concatenate([summary.best_scores for summary in summaries])
    best = np.argsort(-scores, kind="stable")[: len(summaries[0].best_scores)]
    embeddings = [summary.embeddings for summary in summaries if summary.embeddings]
    return TileSummary(
        origin=summaries[0].origin,
        tiles=sum(summary.tiles for summary in summaries),
        passed=sum(summary.passed for summary in summaries),
        total=np.sum([w * s.total for w, s in zip(weights, summaries, strict=True)], axis=0),
        best_scores=scores[best],
        best_rows=np.concatenate([summary.best_rows for summary in summaries])[best],
        tile_share=summaries[0].tile_share * weights[0],
        embeddings=pool(embeddings) if embeddings else None,
    )


View = dict[str, TileSummary]
"""By specimen key. A specimen with no tile in the view is absent."""
_ARRAYS = ["tiles", "passed", "total", "best_scores", "best_rows", "tile_share"]


class _Header(Document):
    keys: dict[str, list[str]]
    origins: dict[str, Origin]
    """By view, as are the keys."""


def write_summaries(path: Path, views: dict[str, View]) -> None:
    views = {name: view for name, view in views.items() if view}
    header = _Header(
        keys={name: list(view) for name, view in views.items()},
        origins={name: next(iter(view.values())).origin for name, view in views.items()},
    )
    with create_hdf5(path, header) as file:
        for name, view in views.items():
            for array in _ARRAYS:
                file[f"{name}/{array}"] = np.array([getattr(p, array) for p in view.values()])


@dataclass(frozen=True)
class TileSummaries:
    """Every batch's file in a folder. A view is read when it is asked for."""

    folder: Path

    @cached_property
    def _headers(self) -> dict[Path, _Header]:
        headers = {}
        for path in self.folder.glob("*.h5"):
            with open_hdf5(path) as file:
                headers[path] = _Header.from_hdf5(file)
        return headers

    def __getitem__(self, name: str) -> View:
        if "+" in name:
            clusters, means = (self[part] for part in name.split("+"))
            return {key: replace(own, embeddings=means[key]) for key, own in clusters.items()}
        view = {}
        for path, header in self._headers.items():
            if name in header.keys:
                with open_hdf5(path) as file:
                    columns = [file[name][array][:] for array in _ARRAYS]
                for key, tiles, passed, *rest in zip(header.keys[name], *columns, strict=True):
                    view[key] = TileSummary(header.origins[name], int(tiles), int(passed), *rest)
        return view
