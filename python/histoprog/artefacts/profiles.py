"""Sums over each specimen's tiles: all that the linear arms need of a slide."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from histoprog.artefacts.arrays import Floats, Integers
from histoprog.artefacts.embeddings import Origin
from histoprog.artefacts.files import Document, create_hdf5, open_hdf5


@dataclass(frozen=True)
class Profile:
    origin: Origin
    tiles: int
    embedding_sum: Floats
    counts: dict[str, Integers]
    """Tiles in each cluster, by the digest of the atlas."""


def pool(profiles: Sequence[Profile]) -> Profile:
    """Treat the tiles of several slides as those of one."""
    return Profile(
        profiles[0].origin,
        sum(p.tiles for p in profiles),
        np.sum([p.embedding_sum for p in profiles], axis=0),
        {a: np.sum([p.counts[a] for p in profiles], axis=0) for a in profiles[0].counts},
    )


class _Header(Document):
    keys: list[str]
    origins: list[Origin]
    tiles: list[int]


def write_profiles(path: Path, profiles: dict[str, Profile]) -> None:
    rows = list(profiles.values())
    header = _Header(
        keys=list(profiles), origins=[p.origin for p in rows], tiles=[p.tiles for p in rows]
    )
    with create_hdf5(path, header) as file:
        file["embedding_sum"] = np.array([p.embedding_sum for p in rows])
        counts = file.create_group("counts")
        for atlas in rows[0].counts if rows else ():
            counts[atlas] = np.array([p.counts[atlas] for p in rows])


def read_profiles(folder: Path) -> dict[str, Profile]:
    return dict(pair for path in folder.glob("*.h5") for pair in _read(path))


def _read(path: Path) -> Iterable[tuple[str, Profile]]:
    with open_hdf5(path) as file:
        header = _Header.from_hdf5(file)
        sums = file["embedding_sum"][:]
        counts = {atlas: table[:] for atlas, table in file["counts"].items()}
    for row, key in enumerate(header.keys):
        own = {atlas: table[row] for atlas, table in counts.items()}
        yield key, Profile(header.origins[row], header.tiles[row], sums[row], own)
