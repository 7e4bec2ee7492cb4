"""Tile embeddings: how they were made, each specimen's file, and a batch's sample."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Literal, Self

import h5py
import numpy as np
from pydantic import Field, JsonValue

from histoprog.formats.arrays import Flags, Floats, Integers
from histoprog.formats.cohort import Specimen
from histoprog.formats.files import Document, Record, create_hdf5, open_hdf5, writing_hdf5
from histoprog.formats.masks import QcSettings
from histoprog.formats.rows import StoredRows, as_floats, row_offsets
from histoprog.formats.settings import SampleSettings, TileSettings

Precision = Literal["auto", "float32", "bfloat16", "float16"]
Stain = Literal["none", "reinhard", "macenko", "reinhard-tile"]


class EncoderSettings(Record):
    encoder: str = Field(
        "dinov2-small", description="Network that embeds the tiles; see `histoprog encoders`"
    )
    precision: Precision = Field(
        "auto", description="Arithmetic of the encoder; auto takes 16 or 8 bits where faster"
    )
    stain: Stain = Field("none", description="Stain normalisation of each slide before embedding")
    embedding_norm: Literal["none", "l2"] = Field(
        "none", description="With l2, every embedding is scaled to length 1"
    )


# One specimen's tile embeddings, in the layout that CLAM and TRIDENT read.

BLOCK_ROWS = 2048
"""Few enough that the allocator reuses a block's memory, where fresh pages would cost more."""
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
    runtime: str | None = None
    """The library that ran the encoder, and its version."""
    tile_share: float = 1
    """Of the slide's clean tiles, those that --max_tiles let be embedded."""
    slide_mpp: float | None = None
    side: int | None = None
    """A tile's side in level-0 pixels."""
    corner: tuple[int, int] = (0, 0)
    """Of a core on its array. The file counts from the array's corner, and `coords()` from here."""


class Link(Record):
    """Where a file that holds no features has them. A task's inputs lie in numbered order."""

    after: int
    """How many places after this file's folder that input comes."""
    name: str = ""
    """Of the file, if that input is a folder."""
    dtype: str


@dataclass(frozen=True)
class Embeddings:
    """A handle on the file; the features stay on disk until they are asked for.

    They come as float32, or `as_stored`, which leaves float16 as it is.
    """

    path: Path
    header: EmbeddingsHeader
    tiles: int
    placed: bool
    """Whether the tiles' coordinates and their scale are known."""
    link: Link | None = None

    @classmethod
    def read(cls, path: Path) -> Self:
        with open_hdf5(path) as file:
            header = EmbeddingsHeader.from_hdf5(file)
            placed = "coords" in file and bool(header.slide_mpp or header.side)
            link = Link.model_validate_json(file.attrs["link"]) if "link" in file.attrs else None
            return cls(path, header, len(file["offsets" if link else "features"]), placed, link)

    @classmethod
    def write(
        cls,
        path: Path,
        header: EmbeddingsHeader,
        blocks: Iterable[Block],
        source_rows: Integers | None = None,
    ) -> Self:
        """They are stored as float16 if the first block is, and otherwise as float32.

        Give `source_rows` if these are only some rows of another file.
        """
        width, blocks, places = header.origin.width, iter(blocks), []
        with create_hdf5(path, header) as file:
            first = next(blocks, (np.empty((0, width)), None))
            kind = as_floats(first[0]).dtype
            features = file.create_dataset(
                "features", (0, width), kind, maxshape=(None, width), chunks=(32, width)
            )
            for block, coords in chain([first], blocks):
                start = len(features)
                features.resize(start + len(block), axis=0)
                features[start:] = np.asarray(block, kind)
                if coords is not None:
                    places.append(coords)
            if header.origin.encoder:
                features.attrs["encoder"] = header.origin.encoder
            _write_places(file, header, np.concatenate(places) if places else None, source_rows)
        return cls.read(path)

    @classmethod
    def write_link(
        cls,
        path: Path,
        header: EmbeddingsHeader,
        rows: StoredRows,
        at: tuple[int, str],
        coords: Integers | None,
        source_rows: Integers,
    ) -> Self:
        """Write all but the features. `at` holds the link's `after` and `name`."""
        link = Link(after=at[0], name=at[1], dtype=rows.dtype.str)
        with create_hdf5(path, header) as file:
            file.attrs["link"], file["offsets"] = link.model_dump_json(), rows.offsets
            if rows.checksums is not None:
                file["checksums"] = rows.checksums
            _write_places(file, header, coords, source_rows)
        return cls.read(path)

    def set_header(self, header: EmbeddingsHeader) -> None:
        """Of a placed file that this task has just written."""
        with writing_hdf5(self.path, "r+") as file:
            file.attrs["histoprog"] = header.model_dump_json()
            file["coords"].attrs["patch_size_level0"] = header.side

    def link_kept(self, kept: Flags, out: Path) -> None:
        """Write a link to these rows, for tasks that get its folder just before this file's."""
        rows, link = self.stored(), self.link
        checksums = None if rows.checksums is None else rows.checksums[kept]
        rows = replace(rows, offsets=rows.offsets[kept], checksums=checksums)
        at = (1 + link.after, link.name) if link else (1, self.path.name)
        coords = self.coords()[kept] if self.placed else None
        self.write_link(out, self.header, rows, at, coords, self.source_rows()[kept])

    def stored(self) -> StoredRows:
        width = self.header.origin.width
        with open_hdf5(self.path) as file:
            if not self.link:
                offsets = row_offsets(file["features"]) if self.tiles else np.empty(0, int)
                assert offsets is not None, "histoprog compresses no features"
                return StoredRows(self.path, file["features"].dtype, width, offsets)
            folder = self.path.parent
            source = folder.with_name(str(int(folder.name) + self.link.after)) / self.link.name
            checksums = file["checksums"][:] if "checksums" in file else None
            dtype = np.dtype(self.link.dtype)
            return StoredRows(source, dtype, width, file["offsets"][:], checksums)

    def blocks(self, *, as_stored: bool = False) -> Iterator[Floats]:
        parts = (slice(start, start + BLOCK_ROWS) for start in range(0, self.tiles, BLOCK_ROWS))
        kind = None if as_stored else np.float32
        with open_hdf5(self.path) as file:
            read = self.stored().read if self.link else file["features"].__getitem__
            yield from (np.asarray(read(part), kind) for part in parts)

    def rows(self, chosen: Integers, *, as_stored: bool = False) -> Floats:
        """Read only the chosen rows, and return them in the order asked for."""
        return np.asarray(self.stored().read(chosen), None if as_stored else np.float32)

    def source_rows(self) -> Integers:
        """Each tile's row before any was dropped, by which a tile without coordinates is known."""
        with open_hdf5(self.path) as file:
            return np.asarray(file.get("source_rows", np.arange(self.tiles)))

    def fingerprint(self) -> str:
        """Tells the same embeddings under another name, or in another kind of file."""
        first = self.rows(np.arange(min(self.tiles, 256))).tobytes()
        return hashlib.sha256(b"%d " % self.tiles + first).hexdigest()

    def coords(self) -> Integers:
        with open_hdf5(self.path) as file:
            stored = np.asarray(file["coords"]) if self.tiles else np.empty((0, 2), int)
        return np.asarray(stored - self.header.corner)


def _write_places(
    file: h5py.File, header: EmbeddingsHeader, coords: Integers | None, rows: Integers | None
) -> None:
    if rows is not None:
        file["source_rows"] = rows
    if coords is not None:
        file["coords"] = coords.astype(np.int64) + header.corner
        if header.side:
            file["coords"].attrs["patch_size_level0"] = header.side
        if header.origin.tiling:
            file["coords"].attrs["patch_size"] = header.origin.tiling.tile_px


def embeddings_in(folder: Path) -> Iterator[tuple[str, Embeddings]]:
    """Yield the embeddings of a folder, or of its numbered folders, by key and in a fixed order."""
    return ((key, each) for key, path in _paths_in(folder) if _holds(each := Embeddings.read(path)))


def embeddings_of(specimens: list[Specimen], batches: Path) -> dict[str, Embeddings]:
    """Find those that these specimens have."""
    keys = {specimen.key for specimen in specimens}
    found = {key: Embeddings.read(path) for key, path in _paths_in(batches) if key in keys}
    return {key: each for key, each in found.items() if _holds(each)}


def _paths_in(folder: Path) -> list[tuple[str, Path]]:
    """A link comes before what it links to, and stands in for it."""
    numbered = sorted(folder.glob("*/*.h5"), key=lambda path: -int(path.parent.name))
    return sorted({path.stem: path for path in [*folder.glob("*.h5"), *numbered]}.items())


def _holds(embeddings: Embeddings) -> bool:
    """A link to no rows says that the specimen has lost all of its tiles."""
    return bool(embeddings.tiles or not embeddings.link)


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
            return np.asarray(file[self.key][:count], np.float32)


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
