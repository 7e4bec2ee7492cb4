"""How artefacts are stored: versioned, validated, and never half written."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, Self

import h5py
from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """An immutable value that refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, ser_json_inf_nan="strings")


class Document(Record):
    """A record that is stored, as a JSON file or as the header of an HDF5 file."""

    format_version: Literal[1] = 1

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.model_validate_json(path.read_bytes())

    def write(self, path: Path) -> None:
        with atomically(path) as draft:
            draft.write_text(self.model_dump_json(indent=1), encoding="utf-8")

    @classmethod
    def from_hdf5(cls, file: h5py.File) -> Self:
        return cls.model_validate_json(file.attrs["histoprog"])


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".partial.{path.name}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def create_hdf5(path: Path, header: Document) -> Iterator[h5py.File]:
    # Each file has one writer, and many cluster file systems have no locks.
    with atomically(path) as draft, h5py.File(draft, "w", locking=False) as file:
        file.attrs["histoprog"] = header.model_dump_json()
        yield file


def open_hdf5(path: Path) -> h5py.File:
    return h5py.File(path, "r", locking=False)
