"""Read chosen rows of a matrix, and nothing else, from wherever they lie in a file."""

import os
import sys
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from histoprog.errors import HistoprogError
from histoprog.formats.arrays import Floats, Integers

_CHECKED_COLUMNS = 8


class ChangedFileError(HistoprogError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path.resolve()} has changed since this run checked it. Run again with -resume, "
            "and leave the input files alone until the run ends."
        )


@dataclass(frozen=True)
class StoredRows:
    path: Path
    dtype: np.dtype[Any]
    width: int
    offsets: Integers
    """Of each row, in bytes."""
    checksums: Integers | None = None
    """Of each row, where the file is not ours and so may change."""

    def read(self, chosen: Integers | slice) -> Floats:
        """In float16 if that is how they are stored, and otherwise in float32."""
        offsets = self.offsets[chosen]
        rows, size = np.empty((len(offsets), self.width), self.dtype), self.dtype.itemsize
        apart = np.flatnonzero(np.diff(offsets) != self.width * size) + 1
        ends = [0, *apart.tolist(), len(rows)] if len(rows) else []
        runs = [(int(offsets[start]), rows[start:end]) for start, end in pairwise(ends)]
        with self.path.open("rb", buffering=0) as file:
            if sys.platform == "linux" and not isinstance(chosen, slice):
                # Otherwise the kernel waits for each run in turn, and reads the rows between too.
                for offset, run in runs:
                    os.posix_fadvise(file.fileno(), offset, run.nbytes, os.POSIX_FADV_WILLNEED)
            for offset, run in runs:
                if os.preadv(file.fileno(), [run.data], offset) < run.nbytes:
                    raise ChangedFileError(self.path)
        if self.checksums is not None and (checksums_of(rows) != self.checksums[chosen]).any():
            raise ChangedFileError(self.path)
        return as_floats(rows)


def as_floats(rows: NDArray[Any]) -> Floats:
    return np.asarray(rows, np.float16 if rows.dtype.char == "e" else np.float32)


def checksums_of(rows: NDArray[Any]) -> Integers:
    """A few columns tell another tile's row, at no cost beside reading it."""
    some = rows[:, :: -(-rows.shape[1] // _CHECKED_COLUMNS)].astype(np.float32)
    return np.asarray(some.view(np.uint32).sum(axis=1, dtype=np.uint32))


def row_offsets(matrix: h5py.Dataset) -> Integers | None:
    """None unless each row is stored whole and uncompressed."""
    rows, width = matrix.shape
    size = width * matrix.dtype.itemsize
    if not matrix.chunks:
        start = matrix.id.get_offset()
        return None if start is None else start + size * np.arange(rows)
    if matrix.chunks[1] != width or matrix.id.get_create_plist().get_nfilters():
        return None
    height = matrix.chunks[0]
    starts = np.zeros(-(-rows // height), np.int64)

    def note(chunk: Any) -> None:
        starts[chunk.chunk_offset[0] // height] = chunk.byte_offset

    matrix.id.chunk_iter(note)
    chunks, within = np.divmod(np.arange(rows), height)
    return np.asarray(starts[chunks] + size * within)
