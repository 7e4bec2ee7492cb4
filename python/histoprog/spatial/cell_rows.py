"""A few columns of a text table that may be too large to hold."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import TextIO

from histoprog.cohort.grid import ROWS_TO_THE_HEADER, GridError, filled
from histoprog.spatial.cell_columns import Columns, find_columns, is_header

_DELIMITERS = "\t,;|"
_LONGEST_LINE = 1_000_000

Row = tuple[int, tuple[str, ...]]
"""Its number from 1; then x, y and the labels."""


@dataclass(frozen=True)
class Layout:
    delimiter: str
    header: int
    columns: Columns


def open_text(path: Path) -> TextIO:
    """A byte that is not UTF-8 does no harm in a unit or in a column that is not used."""
    return path.open(encoding="utf-8-sig", errors="replace")


def find_layout(file: TextIO) -> Layout:
    """Leaves the file at the row below the header."""
    for number in range(1, ROWS_TO_THE_HEADER + 1):
        line = file.readline(_LONGEST_LINE)
        if "\0" in line:
            raise GridError(' is not UTF-8 text. Unpack it, or save it as "CSV UTF-8".')
        for delimiter in _DELIMITERS:
            for _, names in filled([[cell.strip(' "') for cell in _split(line, delimiter)]]):
                if is_header(names):
                    return Layout(delimiter, number, find_columns(names))
    raise GridError(
        ' has no columns of positions: "Centroid X µm" and "Centroid Y µm" from QuPath, '
        '"Cell X Position" and "Cell Y Position" from inForm, or "x" and "y" in pixels. '
        "Export the cells again with them."
    )


def read_rows(file: TextIO, layout: Layout) -> Iterator[Row]:
    """Every row's cells are counted, which pandas omits when it reads only some columns."""
    delimiter, columns = layout.delimiter, layout.columns
    places = [columns.x, columns.y, *columns.labels]
    pick, used, width = itemgetter(*places), max(places) + 1, len(columns.names)
    usual = 0
    for number, line in enumerate(file, start=layout.header + 1):
        if '"' in line:
            cells = _quoted(line, file, delimiter, number)
            count = len(cells)
        else:
            cells, count = line.split(delimiter, used), line.count(delimiter) + 1
        if count != width:
            if not line.replace(delimiter, "").strip() or (count == 1 and line[0] == "#"):
                continue
            beyond = _split(line, delimiter)[width:] if count > width else []
            # A separator at the end of every row moves nothing.
            if any(map(str.strip, beyond)) or (beyond and usual == width):
                raise GridError(
                    f", row {number}: has {count} cells, but the header has {width}. "
                    f"Put quotation marks around any cell that holds {delimiter!r}."
                )
            if count < usual and not line.endswith("\n"):
                raise GridError(f" is cut short in row {number}. Export or copy it again.")
            cells += [""] * (used - count)
        usual = usual or count
        yield number, pick(cells)


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _quoted(line: str, file: TextIO, delimiter: str, number: int) -> list[str]:
    lines = chain([line], islice(file, ROWS_TO_THE_HEADER))
    cells = next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    # A stray mark quotes the rows below it, which shows as a cell with their separators.
    if any("\n" in cell and cell.count(delimiter) >= max(len(cells) - 1, 1) for cell in cells):
        raise GridError(f", row {number}: a quotation mark is not closed. Remove it.")
    return cells
