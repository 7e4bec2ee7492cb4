"""The tiles kept on one slide."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from histoprog.artefacts.arrays import Integers
from histoprog.artefacts.files import Document, create_hdf5, open_hdf5
from histoprog.artefacts.mask import Disc, QcSettings
from histoprog.artefacts.settings import TileSettings


class TilesHeader(Document):
    qc: QcSettings
    tiling: TileSettings
    side: int
    """In level-0 pixels."""
    core: Disc | None = None


@dataclass(frozen=True)
class Tiles:
    header: TilesHeader
    coords: Integers

    def write(self, path: Path) -> None:
        with create_hdf5(path, self.header) as file:
            file["coords"] = self.coords

    @classmethod
    def read(cls, path: Path) -> Self:
        with open_hdf5(path) as file:
            return cls(TilesHeader.from_hdf5(file), file["coords"][:])
