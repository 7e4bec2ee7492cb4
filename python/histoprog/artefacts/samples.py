"""A batch's random tiles, from which every atlas draws."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from histoprog.artefacts.arrays import Floats
from histoprog.artefacts.embeddings import Origin
from histoprog.artefacts.files import Document, create_hdf5, open_hdf5
from histoprog.artefacts.settings import SampleSettings


class SamplesHeader(Document):
    settings: SampleSettings
    origins: dict[str, Origin]
    tiles: dict[str, int]
    """How many tiles each specimen has, sampled or not."""
    fingerprints: dict[str, str]


@dataclass(frozen=True)
class Sample:
    """One specimen's tiles in random order, so that any first few are a random sample too."""

    path: Path
    key: str
    origin: Origin
    tiles: int
    fingerprint: str

    def first(self, count: int) -> Floats:
        with open_hdf5(self.path) as file:
            return np.asarray(file[self.key][:count])


def write_samples(path: Path, header: SamplesHeader, rows: Iterable[tuple[str, Floats]]) -> None:
    with create_hdf5(path, header) as file:
        for key, features in rows:
            file[key] = features


def read_samples(folder: Path) -> dict[str, Sample]:
    samples = {}
    for path in folder.glob("*.h5"):
        with open_hdf5(path) as file:
            header = SamplesHeader.from_hdf5(file)
        for key, tiles in header.tiles.items():
            samples[key] = Sample(path, key, header.origins[key], tiles, header.fingerprints[key])
    return samples
