"""Rows of text, before anyone knows which is the header, and how many of them are read."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

MOST_BYTES = 50_000_000
MOST_ROWS = 200_000
MOST_COLUMNS = 5_000
MOST_CELLS = 10_000_000
ROWS_TO_THE_HEADER = 100

GUARDED = re.compile(r"'+[=+\-@]")
_FORCED_TEXT = re.compile(r'="([^"]*)"')
_INVISIBLE = "\ufeff\u200b\u200e\u200f\u2060\x1a"

Rows = dict[int, list[str]]
"""The rows that hold anything, by their number from 1."""


class GridError(Exception):
    """The message continues a sentence that begins with the file's name."""


@dataclass(frozen=True)
class Grid:
    """A worksheet, or a text as one separator would split it."""

    top: Rows
    read: Callable[[], Rows]
    delimiter: str = ""
    worksheet: str = ""
    merged: list[tuple[range, range]] = field(default_factory=list)
    """The row numbers and the column indices that share one value."""


def too_large(limit: str) -> GridError:
    return GridError(f" has more than {limit}. Keep only the rows and columns that the study uses.")


def is_workbook(path: Path) -> bool:
    """A file that is too large for any table is refused."""
    if path.stat().st_size > MOST_BYTES:
        raise too_large(f"{MOST_BYTES // 10**6} MB")
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04"


def filled(rows: Iterable[list[str]]) -> Iterator[tuple[int, list[str]]]:
    kept = cells = 0
    for number, row in enumerate(rows, start=1):
        cells += len(row) or 1
        if cells > MOST_CELLS:
            raise too_large(f"{MOST_CELLS:,} cells")
        if any(row[MOST_COLUMNS:]):
            raise too_large(f"{MOST_COLUMNS:,} columns")
        if any(row) and any(texts := list(map(_cleaned, row[:MOST_COLUMNS]))):
            kept += 1
            if kept > MOST_ROWS:
                raise too_large(f"{MOST_ROWS:,} rows")
            yield number, texts


def _cleaned(cell: str) -> str:
    """`'=a` and `="007"` are how a spreadsheet is told that `=a` and `007` are text."""
    text = cell.strip().strip(_INVISIBLE).strip()
    if text.startswith("'") and GUARDED.match(text):
        text = text[1:]
    elif text.startswith("=") and (forced := _FORCED_TEXT.fullmatch(text)):
        text = forced[1]
    return sys.intern(text)
