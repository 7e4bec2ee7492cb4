"""What QC found on one slide, what became of the slide, and the tiles that were kept."""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import Field

from histoprog.formats.arrays import Integers, Pixels
from histoprog.formats.files import Document, Record, create_hdf5, open_hdf5
from histoprog.formats.settings import TileSettings

Icc = Literal["apply", "ignore"]


class PixelClass(IntEnum):
    """The values of a mask. BLUR to UNREADABLE mark tissue that is lost."""

    GLASS = 0
    TISSUE = 1
    BLUR = 2
    PEN = 3
    FOLD = 4
    EDGE = 5
    UNREADABLE = 6
    PEN_ON_GLASS = 7
    EDGE_ON_GLASS = 8
    OUTSIDE = 9
    """Tissue that the slide's annotation leaves out."""

    @property
    def reason(self) -> str:
        return self.name.lower()


ARTEFACTS = (
    PixelClass.UNREADABLE,
    PixelClass.PEN,
    PixelClass.EDGE,
    PixelClass.FOLD,
    PixelClass.BLUR,
)

# A mark on bare glass costs no tissue, but it still spoils a tile that shows it.
ON_GLASS = {PixelClass.PEN: PixelClass.PEN_ON_GLASS, PixelClass.EDGE: PixelClass.EDGE_ON_GLASS}


class QcSettings(Record):
    max_artefact_share: float = Field(
        0.5, ge=0, le=1, description="Exclude a slide that loses more of its tissue to artefacts"
    )
    min_tissue_mm2: float = Field(0.05, ge=0, description="Exclude a slide with less clean tissue")
    min_sharpness: float = Field(
        0.28, ge=0, description="Tissue with less fine detail than this is blurred; 0 keeps it all"
    )
    icc: Icc = Field("apply", description="Convert a slide with an ICC profile to sRGB, or not")


class Disc(Record):
    """The part of an array's scan that belongs to one core, in level-0 pixels."""

    x: int
    y: int
    radius: float
    reach: int
    """A little more than the radius, since cores are seldom round."""
    glass: tuple[int, int, int]
    present: bool = True

    @property
    def corner(self) -> tuple[int, int]:
        return self.x - self.reach, self.y - self.reach


def corner_of(core: Disc | None) -> tuple[int, int]:
    """Where a specimen's own plane starts on that of its scan."""
    return core.corner if core else (0, 0)


class MaskHeader(Document):
    slide_mpp: float
    slide_width: int
    slide_height: int
    slide_origin: tuple[int, int] = (0, 0)
    """Where the scanned area starts on the level-0 plane. QuPath counts from there."""
    slide_stretch: float = 1
    """The plane's pixels are square. A stored one is as wide, and this many times as tall."""
    core: Disc | None = None
    """The plane of an array's core is the square around this."""
    settings: QcSettings
    fingerprint: str | None = None
    """Of the whole scan, by which later stages know that they read the same one."""


@dataclass(frozen=True)
class Mask:
    """`labels` holds a PixelClass for each pixel, and spans the whole level-0 plane.

    Every grid of tiles is a function of it.
    """

    header: MaskHeader
    labels: Pixels

    @property
    def mpp(self) -> float:
        return float(self.header.slide_mpp * self.header.slide_width / self.labels.shape[1])

    def forgiven(self) -> Self:
        """With every artefact that can be read taken for tissue, or for glass."""
        labels = self.labels.copy()
        readable = [each for each in ARTEFACTS if each != PixelClass.UNREADABLE]
        labels[np.isin(labels, readable)] = PixelClass.TISSUE
        labels[np.isin(labels, list(ON_GLASS.values()))] = PixelClass.GLASS
        return type(self)(self.header, labels)

    def write(self, path: Path) -> None:
        with create_hdf5(path, self.header) as file:
            file.create_dataset("labels", data=self.labels, compression="gzip")

    @classmethod
    def read(cls, path: Path) -> Self:
        with open_hdf5(path) as file:
            return cls(MaskHeader.from_hdf5(file), file["labels"][:])


class SlideStatus(Document):
    status: Literal["ok", "excluded", "unreadable"]
    reason: str = ""
    mpp: float | None = None
    tissue_mm2: float | None = None
    """All tissue, clean or not."""
    lost_shares: dict[str, float] = {}
    """The share of that tissue lost to each artefact, by the lower-case name of its class."""
    tiles: int = 0
    skipped_tiles: int = 0
    """Clean tiles, beyond those, that --max_tiles left unembedded."""
    dropped_tiles: dict[str, int] = {}
    """Tiles on tissue that were dropped, by the same names."""
    fingerprint: str | None = None
    """Of the slide's content."""

    @property
    def could_be_kept(self) -> bool:
        """By QC, or against it by a reviewer."""
        return self.status != "unreadable" and bool(self.tissue_mm2)

    @property
    def usable(self) -> bool:
        return self.status == "ok" and self.tiles > 0


class TilesHeader(Document):
    qc: QcSettings
    tiling: TileSettings
    side: int
    """In level-0 pixels."""
    core: Disc | None = None
    fingerprint: str | None = None

    @classmethod
    def on(cls, mask: MaskHeader, tiling: TileSettings, side: int) -> Self:
        return cls(
            qc=mask.settings, tiling=tiling, side=side, core=mask.core, fingerprint=mask.fingerprint
        )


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


class ChosenTiles(Document):
    rows: dict[str, list[int]]
    """Of the grid, by the key of each specimen that is not embedded whole."""


class TileCounts(Document):
    tiles: dict[str, int]
    """By specimen key."""
