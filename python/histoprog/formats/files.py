"""How files are stored: versioned, validated and never half written, or as CSV for people."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Self

import h5py
from pydantic import BaseModel, ConfigDict, model_validator

from histoprog.errors import HistoprogError


class NewerFormatError(HistoprogError):
    """The message is for users."""


class Record(BaseModel):
    """An immutable value that refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, ser_json_inf_nan="strings")


class Document(Record):
    """A record that is stored, as a JSON file or as the header of an HDF5 file."""

    format_version: int = 1
    """A kind of file whose layout changes raises its own, and overrides `_upgraded`."""

    @classmethod
    def _upgraded(cls, stored: dict[str, Any]) -> dict[str, Any]:
        """The fields of an earlier version, in today's layout."""
        return stored

    @model_validator(mode="before")
    @classmethod
    def _of_this_version(cls, stored: Any) -> Any:
        own = cls.model_fields["format_version"].default
        version = stored.get("format_version") if isinstance(stored, dict) else None
        if not isinstance(version, int) or version == own:
            return stored
        if version > own:
            raise NewerFormatError(
                f"a newer histoprog wrote it, in format version {version}, and this one reads up "
                f"to version {own}. Upgrade histoprog"
            )
        return cls._upgraded(stored) | {"format_version": own}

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


class _Forbearing(io.FileIO):
    """Keeps a failed write from HDF5, which cannot close the file after one, and then crashes."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        with self._noting_failure():
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        with self._noting_failure():
            super().truncate(size)
        return size or 0

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = self.failure or OSError(error.errno, error.strerror, str(self.name))


@contextmanager
def writing_hdf5(path: Path, mode: Literal["w", "r+"]) -> Iterator[h5py.File]:
    """A write that failed, as on a full disk, raises its OSError when the block ends."""
    with _Forbearing(path, "w+" if mode == "w" else mode) as stored:
        try:
            with h5py.File(stored, mode) as file:
                yield file
        finally:
            if stored.failure:
                raise stored.failure


@contextmanager
def create_hdf5(path: Path, header: Document) -> Iterator[h5py.File]:
    with atomically(path) as draft, writing_hdf5(draft, "w") as file:
        file.attrs["histoprog"] = header.model_dump_json()
        yield file


def make_folders(parent: Path, *names: str) -> None:
    """An output must exist even where there is nothing to put in it."""
    for name in names:
        (parent / name).mkdir(parents=True, exist_ok=True)


def open_hdf5(path: Path) -> h5py.File:
    # Each file has one writer, and many cluster file systems have no locks.
    return h5py.File(path, "r", locking=False)


# CSV tables for people.

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
"""Text that already looks guarded gets one more apostrophe, so that it is read back whole."""


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    with atomically(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)


def write_records(path: Path, kind: type[Record], records: Iterable[Record]) -> None:
    write_table(path, list(kind.model_fields), map(dict, records))


def _cell(value: object) -> object:
    """Keep a spreadsheet from running a user's text as a formula."""
    if isinstance(value, float) and math.isnan(value):
        return None
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def unguarded(text: str) -> str:
    """Take off the apostrophe that tells a spreadsheet that a cell is no formula."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
