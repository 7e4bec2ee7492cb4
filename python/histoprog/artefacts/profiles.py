"""Summaries of each specimen's tiles: all that the linear arms need of a slide."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path

import numpy as np

from histoprog.artefacts.arrays import Floats
from histoprog.artefacts.embeddings import Origin
from histoprog.artefacts.files import Document, create_hdf5, open_hdf5


@dataclass(frozen=True)
class Profile:
    """One view of a specimen: a row of numbers for each tile, and perhaps a ranking of them."""

    origin: Origin
    tiles: int
    passed: int
    """The tiles above the ranking's threshold; without a ranking, all."""
    total: Floats
    """The sum of their rows."""
    best_scores: Floats
    """Of the first few tiles of the ranking, padded with NaN."""
    best_rows: Floats


def pool(profiles: Sequence[Profile]) -> Profile:
    """Treat the tiles of several slides as those of one."""
    scores = np.concatenate([profile.best_scores for profile in profiles])
    best = np.argsort(-scores, kind="stable")[: len(profiles[0].best_scores)]
    return Profile(
        origin=profiles[0].origin,
        tiles=sum(profile.tiles for profile in profiles),
        passed=sum(profile.passed for profile in profiles),
        total=np.sum([profile.total for profile in profiles], axis=0),
        best_scores=scores[best],
        best_rows=np.concatenate([profile.best_rows for profile in profiles])[best],
    )


View = dict[str, Profile]
"""By specimen key. A specimen with no tile in the view is absent."""
_ARRAYS = [field.name for field in fields(Profile) if field.name != "origin"]


class _Header(Document):
    keys: dict[str, list[str]]
    origins: dict[str, Origin]
    """By view, as are the keys."""


def write_profiles(path: Path, views: dict[str, View]) -> None:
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
class Profiles:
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
        view = {}
        for path, header in self._headers.items():
            if name in header.keys:
                with open_hdf5(path) as file:
                    columns = [file[name][array][:] for array in _ARRAYS]
                for key, tiles, passed, *rest in zip(header.keys[name], *columns, strict=True):
                    view[key] = Profile(header.origins[name], int(tiles), int(passed), *rest)
        return view
