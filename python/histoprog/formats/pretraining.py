"""What goes into the training of an encoder, and the record that it leaves."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field

from histoprog.formats.cohort import DEVELOPMENT, Specimen
from histoprog.formats.files import Document, Record, create_hdf5, open_hdf5
from histoprog.formats.settings import Seeded, TileSettings


class PretrainSettings(Seeded):
    pretrain: str | None = Field(
        None,
        pattern=r"^(hpl|timm:\w+)$",
        description="Train this network by Barlow Twins as the encoder: hpl or timm:ARCHITECTURE",
    )
    pretrain_tiles: int = Field(250_000, ge=2, description="Most tiles that it is trained on")
    pretrain_epochs: int = Field(60, ge=1, description="Passes over those tiles")
    pretrain_batch: int = Field(64, ge=2, description="Tiles in each step")
    pretrain_rate: float = Field(5e-4, gt=0, description="Adam's learning rate")
    pretrain_lambda: float = Field(0.005, gt=0, description="Weight of the redundancy term")


class _SampleHeader(Document):
    tiling: TileSettings


@dataclass(frozen=True)
class TileSample:
    """A sample of one slide's tiles."""

    tiling: TileSettings
    jpegs: list[bytes]

    def write(self, path: Path) -> None:
        with create_hdf5(path, _SampleHeader(tiling=self.tiling)) as file:
            file["jpegs"] = np.frombuffer(b"".join(self.jpegs), np.uint8)
            file["borders"] = np.cumsum([0, *map(len, self.jpegs)])

    @classmethod
    def read(cls, path: Path) -> Self:
        with open_hdf5(path) as file:
            joined = file["jpegs"][:].tobytes()
            jpegs = [joined[start:end] for start, end in pairwise(file["borders"][:])]
            return cls(_SampleHeader.from_hdf5(file).tiling, jpegs)


class EpochLoss(Record):
    """Means over the epoch's steps. The loss is invariance + λ × redundancy."""

    epoch: int
    loss: float
    invariance: float
    redundancy: float


class LossCurve(Document):
    settings: PretrainSettings
    precision: str
    slides: int
    tiles: int
    epochs: list[EpochLoss]


def quotas(specimens: Iterable[Specimen], tiles: int) -> dict[str, int]:
    """The tiles that each slide gives, by key: equal shares for development patients alone."""
    own = [specimen for specimen in specimens if specimen.cohort == DEVELOPMENT]
    slides = Counter(specimen.patient_id for specimen in own)
    return {s.key: max(1, tiles // (len(slides) * slides[s.patient_id])) for s in own}
