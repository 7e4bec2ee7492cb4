"""Tile embeddings: how they were made, each specimen's file, and a batch's sample."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import Field, JsonValue

from histoprog.formats.arrays import Floats, Integers
from histoprog.formats.cohort import Specimen
from histoprog.formats.files import Document, Record, create_hdf5, open_hdf5
from histoprog.formats.masks import QcSettings
from histoprog.formats.settings import SampleSettings, TileSettings

Precision = Literal["auto", "float32", "bfloat16", "float16"]
Stain = Literal["none", "reinhard", "macenko"]


class EncoderSettings(Record):
    encoder: str = Field(
        "dinov2-small", description="Network that embeds the tiles; see `histoprog encoders`"
    )
    precision: Precision = Field(
        "auto", description="Arithmetic of the encoder; auto takes 16 bits where they are faster"
    )
    stain: Stain = Field("none", description="Stain normalisation of each slide before embedding")
    embedding_norm: Literal["none", "l2"] = Field(
        "none", description="With l2, every embedding is scaled to length 1"
    )


# One specimen's tile embeddings, in the layout that CLAM and TRIDENT read.

BLOCK_ROWS = 8192
Block = tuple[Floats, Integers | None]
"""Some tiles' features, with their coordinates where those are known."""


class Origin(Record):
    """How embeddings were made, as far as is known. Two origins must never be mixed."""

    width: int
    encoder: str | None = None
    weights_sha256: str | None = None
    pooling: str | None = None
    normalisation: str | None = None
    stain: str | None = None
    stain_reference: tuple[tuple[float, ...], ...] | None = None
    embedding_norm: str | None = None
    tiling: TileSettings | None = None
    qc: QcSettings | None = None
    scale: str | None = None
    """Of a tile, in the words of the tool that made it."""

    @property
    def parameters(self) -> dict[str, JsonValue]:
        """Those that embed a new slide alike. None are known of another tool's embeddings."""
        if not (self.tiling and self.qc):
            return {}
        steps = {"stain": self.stain or "none", "embedding_norm": self.embedding_norm or "none"}
        return {"encoder": self.encoder, **steps, **dict(self.tiling), **dict(self.qc)}

    def admits(self, other: Self) -> bool:
        """Whether what was learned from these suits the other. An unknown scale rules out none."""
        return self == other.model_copy(update={"scale": self.scale and other.scale})

    def __str__(self) -> str:
        text = f"{self.width} numbers a tile from {self.encoder or 'an unnamed encoder'}"
        if self.tiling:
            text += f", {self.tiling.tile_px} px at {self.tiling.tile_mpp:g} µm/px"
        text += f", {self.stain.title()} stain normalisation" if self.stain else ""
        text += ", scaled to length 1" if self.embedding_norm else ""
        return text + (f", {self.scale}" if self.scale else "")


class EmbeddingsHeader(Document):
    origin: Origin
    precision: str | None = None
    slide_mpp: float | None = None
    side: int | None = None
    """A tile's side in level-0 pixels."""
    corner: tuple[int, int] = (0, 0)
    """Of a core on its array. The file counts from the array's corner, and `coords()` from here."""


@dataclass(frozen=True)
class Embeddings:
    """A handle on the file; the features stay on disk until they are asked for."""

    path: Path
    header: EmbeddingsHeader
    tiles: int
    placed: bool
    """Whether the tiles' coordinates and their scale are known."""

    @classmethod
    def read(cls, path: Path) -> Self:
        with open_hdf5(path) as file:
            header = EmbeddingsHeader.from_hdf5(file)
            placed = "coords" in file and bool(header.slide_mpp or header.side)
            return cls(path, header, len(file["features"]), placed)

    @classmethod
    def write(
        cls,
        path: Path,
        header: EmbeddingsHeader,
        blocks: Iterable[Block],
        source_rows: Integers | None = None,
    ) -> Self:
        """Give `source_rows` if these are only some rows of another file."""
        with create_hdf5(path, header) as file:
            if source_rows is not None:
                file["source_rows"] = source_rows
            width = header.origin.width
            features = file.create_dataset(
                "features", (0, width), np.float32, maxshape=(None, width), chunks=(32, width)
            )
            places = []
            for block, coords in blocks:
                start = len(features)
                features.resize(start + len(block), axis=0)
                features[start:] = block
                if coords is not None:
                    places.append(coords)
            if header.origin.encoder:
                features.attrs["encoder"] = header.origin.encoder
            if places:
                file["coords"] = np.concatenate(places).astype(np.int64) + header.corner
                if header.side:
                    file["coords"].attrs["patch_size_level0"] = header.side
                if header.origin.tiling:
                    file["coords"].attrs["patch_size"] = header.origin.tiling.tile_px
        return cls.read(path)

    def blocks(self) -> Iterator[Floats]:
        with open_hdf5(self.path) as file:
            for start in range(0, self.tiles, BLOCK_ROWS):
                yield file["features"][start : start + BLOCK_ROWS]

    def rows(self, chosen: Integers) -> Floats:
        """Return the chosen rows, in the order asked for."""
        found = np.empty((len(chosen), self.header.origin.width), np.float32)
        for number, block in enumerate(self.blocks()):
            inside = chosen // BLOCK_ROWS == number
            found[inside] = block[chosen[inside] % BLOCK_ROWS]
        return found

    def source_rows(self) -> Integers:
        """Each tile's row before any was dropped, by which a tile without coordinates is known."""
        with open_hdf5(self.path) as file:
            return np.asarray(file.get("source_rows", np.arange(self.tiles)))

    def fingerprint(self) -> str:
        """Tells the same embeddings under another name, or in another kind of file."""
        with open_hdf5(self.path) as file:
            first = file["features"][:256].tobytes()
        return hashlib.sha256(b"%d " % self.tiles + first).hexdigest()

    def coords(self) -> Integers:
        with open_hdf5(self.path) as file:
            stored = np.asarray(file["coords"]) if self.tiles else np.empty((0, 2), int)
        return np.asarray(stored - self.header.corner)


def embeddings_in(folder: Path, pattern: str = "*.h5") -> Iterator[tuple[str, Embeddings]]:
    """Yield a batch's embeddings by specimen key, in a fixed order."""
    return ((path.stem, Embeddings.read(path)) for path in sorted(folder.glob(pattern)))


def embeddings_of(specimens: list[Specimen], batches: Path) -> dict[str, Embeddings]:
    """Find those that these specimens have, in a folder of every batch's embeddings."""
    keys = {specimen.key for specimen in specimens}
    return {key: each for key, each in embeddings_in(batches, "*/*.h5") if key in keys}


# Pair two stages' tiles by where they lie, since either stage may have dropped or moved a row.

MISSING = -1


class UnpairedTilesError(ValueError):
    """Two files that should describe the same tiles do not."""


def rows_at(wanted: Integers, listed: Integers) -> Integers:
    """The row of `listed` that has each wanted corner, or `MISSING`."""
    # Another tool may list a corner twice, and then only an unchanged list can be paired.
    if np.array_equal(wanted, listed):
        return np.arange(len(wanted))
    rows = {(x, y): row for row, (x, y) in enumerate(listed.tolist())}
    if len(rows) < len(listed):
        raise UnpairedTilesError(
            "Several tiles have one position, so they cannot be told apart. "
            "Remove the repeated tiles from the features."
        )
    return np.array([rows.get((x, y), MISSING) for x, y in wanted.tolist()], int)


# A batch's random tiles, from which every atlas draws.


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
