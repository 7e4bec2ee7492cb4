"""Split a text file into cells, by each separator that it may have."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from histoprog.cohort.grid import ROWS_TO_THE_HEADER, Grid, GridError, Rows, filled, too_large

_DELIMITERS = ",;\t|"
_LONGEST_LINE = 1_000_000
_NOT_TEXT = ' is not UTF-8 text. Save it as "CSV UTF-8".'


class _QuotingError(GridError):
    pass


def text_grids(path: Path) -> list[Grid]:
    declared = re.match(r'"?sep=([^"\r\n ])', next(_lines(path), ""), re.IGNORECASE)
    return [
        Grid(_top(path, delimiter), partial(_all, path, delimiter), delimiter)
        for delimiter in (declared[1] if declared else _DELIMITERS)
    ]


def _top(path: Path, delimiter: str) -> Rows:
    """By the wrong separator, the quotation marks need not make sense."""
    top: Rows = {}
    with suppress(_QuotingError):
        top.update(islice(filled(_split(path, delimiter, strict=False)), ROWS_TO_THE_HEADER))
    return top


def _all(path: Path, delimiter: str) -> Rows:
    return dict(filled(_split(path, delimiter, strict=True)))


def _split(path: Path, delimiter: str, *, strict: bool) -> Iterator[list[str]]:
    # Spaces after a closing quotation mark are an error to the csv module.
    padded = re.compile(rf'((?:^|{re.escape(delimiter)}) *"(?:[^"]|"")*+") *')
    lines = (padded.sub(r"\1", line) if '" ' in line else line for line in _lines(path))
    number = 1
    try:
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict):
            if strict and _holds_rows(row, delimiter):
                raise csv.Error("a cell takes in the rows below it")
            yield row
            number += 1
    except csv.Error as error:
        raise _QuotingError(f", row {number}: {error}. Check its quotation marks.") from None


def _holds_rows(row: list[str], delimiter: str) -> bool:
    """Two stray marks in one column, such as dittos, quote all that lies between them."""
    broken = (cell for cell in row if "\n" in cell)
    return any(0 < cell.count(delimiter) == cell.count("\n") * (len(row) - 1) for cell in broken)


def _lines(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            while line := file.readline(_LONGEST_LINE + 1):
                if "\0" in line:
                    raise GridError(_NOT_TEXT)
                if len(line) > _LONGEST_LINE:
                    raise too_large(f"{_LONGEST_LINE:,} characters in a row")
                yield line
    except UnicodeDecodeError:
        raise GridError(_NOT_TEXT) from None
