"""A text file as rows of cells, and the row among them that names the columns."""

import csv
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from unicodedata import normalize

from histoprog.formats.files import unguarded

_MOST_BYTES = 50_000_000
MOST_ROWS = 200_000
MOST_COLUMNS = 5_000
MOST_CELLS = 10_000_000
ROWS_TO_THE_HEADER = 100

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
    if path.stat().st_size > _MOST_BYTES:
        raise too_large(f"{_MOST_BYTES // 10**6} MB")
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
        if any(row) and any(texts := list(map(cleaned, row[:MOST_COLUMNS]))):
            kept += 1
            if kept > MOST_ROWS:
                raise too_large(f"{MOST_ROWS:,} rows")
            yield number, texts


def cleaned(cell: str) -> str:
    """`'=a` and `="007"` are how a spreadsheet is told that `=a` and `007` are text."""
    text = cell.strip().strip(_INVISIBLE).strip()
    if text.startswith("=") and (forced := _FORCED_TEXT.fullmatch(text)):
        return sys.intern(forced[1])
    return sys.intern(unguarded(text))


def some(names: Sequence[object], most: int = 10, between: str = ", ") -> str:
    """List a few names, and count the rest."""
    rest = len(names[most:])
    return between.join(map(str, names[:most])) + (f" and {rest} more" if rest else "")


# What a spreadsheet leaves in a cell in place of its value.

UNCALCULATED = "#UNCALCULATED!"
_ERROR = re.compile(r"#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|SPILL!|CALC!|#{2,})|Err:\d{3}")
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d\d")


def fault(column: str, text: str) -> str | None:
    """Why a cell that is needed cannot be used. The words follow the column's name."""
    is_id = column in ("patient_id", "slide_id")
    if text == UNCALCULATED:
        return "is a formula with no value yet. Open the file in a spreadsheet, and save it."
    if _ERROR.fullmatch(text) or (is_id and text in ("#N/A", "#NULL!")):
        return f"is {text}, an error of the spreadsheet. Correct the cell."
    if is_id and _ROUNDED.fullmatch(text):
        return f"is {text}, an ID that a spreadsheet has rounded. Enter it again, as text."
    return None


# Split a text file into cells, by each separator that it may have.

_DELIMITERS = ",;\t|"
_LONGEST_LINE = 1_000_000
_NOT_TEXT = ' is not UTF-8 text. Save it as "CSV UTF-8".'


class _QuotingError(GridError):
    pass


def text_grids(path: Path, errors: str = "strict") -> list[Grid]:
    """`errors` says what becomes of bytes that are not UTF-8, as in `open`."""
    lines = partial(_lines, path, errors)
    declared = re.match(r'"?sep=([^"\r\n ])', next(lines(), ""), re.IGNORECASE)
    return [
        Grid(_top(lines, delimiter), partial(_all, lines, delimiter), delimiter)
        for delimiter in (declared[1] if declared else _DELIMITERS)
    ]


def stream_columns(
    path: Path, grid: Grid, header: int, places: list[int]
) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Each row's number and its raw cells at `places`, for a table that is too large to hold.

    Every row's cells are counted, which pandas omits when it reads only some columns.
    """
    delimiter, width = grid.delimiter, len(grid.top[header])
    pick, used, usual = itemgetter(*places), max(places) + 1, 0
    with path.open(encoding="utf-8-sig", errors="replace") as lines:
        deque(islice(_split(lines, delimiter, strict=False), header), 0)
        for number, line in enumerate(lines, start=header + 1):
            if '"' in line:
                cells = _cells(line, lines, delimiter, number, strict=False)
                count = len(cells)
                _check_closed(cells, delimiter, number)
            else:
                cells, count = line.split(delimiter, used), line.count(delimiter) + 1
            if count != width:
                if not line.replace(delimiter, "").strip() or (count == 1 and line[0] == "#"):
                    continue
                whole = cells if '"' in line else line.split(delimiter)
                if why := overfull(whole, width, delimiter, uneven=usual == width):
                    raise GridError(f", row {number}: {why}")
                if count < usual and not line.endswith("\n"):
                    raise GridError(f" is cut short in row {number}. Export or copy it again.")
                cells += [""] * (used - count)
            usual = usual or count
            yield number, pick(cells)


def _check_closed(row: list[str], delimiter: str, number: int) -> None:
    """A stray mark quotes the rows below it, which shows as a cell with their separators."""
    if any("\n" in cell and cell.count(delimiter) >= max(len(row) - 1, 1) for cell in row):
        raise GridError(f", row {number}: a quotation mark is not closed. Remove it.")


def overfull(row: list[str], width: int, delimiter: str, *, uneven: bool) -> str | None:
    """Why a row's cells may have moved. A separator at the end of every row moves nothing."""
    if not (any(map(str.strip, row[width:])) or (uneven and len(row) > width)):
        return None
    return (
        f"has {len(row)} cells, but the header has {width}. "
        f"Put quotation marks around any cell that holds {delimiter!r}."
    )


def _top(lines: Callable[[], Iterator[str]], delimiter: str) -> Rows:
    """By the wrong separator, the quotation marks need not make sense."""
    top: Rows = {}
    with suppress(_QuotingError):
        top.update(islice(filled(_split(lines(), delimiter, strict=False)), ROWS_TO_THE_HEADER))
    return top


def _all(lines: Callable[[], Iterator[str]], delimiter: str) -> Rows:
    return dict(filled(_split(lines(), delimiter, strict=True)))


def _split(lines: Iterator[str], delimiter: str, *, strict: bool) -> Iterator[list[str]]:
    return (_cells(line, lines, delimiter, n, strict=strict) for n, line in enumerate(lines, 1))


def _cells(
    line: str, later: Iterator[str], delimiter: str, number: int, *, strict: bool
) -> list[str]:
    """The row that starts on `line`. A quoted cell may run on into `later` ones."""
    lines: Iterator[str] = chain([line], later)
    if strict:
        # Spaces after a closing quotation mark are an error to the csv module.
        padded = rf'((?:^|{re.escape(delimiter)}) *"(?:[^"]|"")*+") *'
        lines = (re.sub(padded, r"\1", each) if '" ' in each else each for each in lines)
    try:
        row = next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict))
        if strict and _holds_rows(row, delimiter):
            raise csv.Error("a cell takes in the rows below it")
    except csv.Error as error:
        raise _QuotingError(f", row {number}: {error}. Check its quotation marks.") from None
    return row


def _holds_rows(row: list[str], delimiter: str) -> bool:
    """Two stray marks in one column, such as dittos, quote all that lies between them."""
    broken = (cell for cell in row if "\n" in cell)
    return any(0 < cell.count(delimiter) == cell.count("\n") * (len(row) - 1) for cell in broken)


def _lines(path: Path, errors: str) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig", errors=errors, newline="") as file:
            while line := file.readline(_LONGEST_LINE + 1):
                if "\0" in line:
                    raise GridError(_NOT_TEXT)
                if len(line) > _LONGEST_LINE:
                    raise too_large(f"{_LONGEST_LINE:,} characters in a row")
                yield line
    except UnicodeDecodeError:
        raise GridError(_NOT_TEXT) from None


# Find the row that names the columns, below any title or comments.


@dataclass(frozen=True)
class Header:
    grid: Grid
    number: int
    columns: list[str]
    merit: tuple[bool, int, bool]


# The GDC now puts a column's entity before its name. Only each entity's own ID needs that.
_GDC_ENTITY = re.compile(
    r"^((project|cases|demographic|diagnoses)\.(?!submitter_id$)|treatments\.(?=treatment_))"
)


def column_name(cell: str) -> str:
    name = re.sub(r"[\s_-]+", "_", normalize("NFC", cell.strip().casefold()))
    return "case_submitter_id" if name == "cases.submitter_id" else _GDC_ENTITY.sub("", name)


def find_header(grid: Grid, anchors: tuple[str, ...], wanted: tuple[str, ...]) -> Header | None:
    """Of the rows that name an anchor, take the first that is no comment and names most."""
    known = {*anchors, *wanted}
    headers = []
    for number, row in grid.top.items():
        columns = _spelled(list(map(column_name, row)), known)
        if set(anchors) & set(columns):
            comment = row[0].startswith("#") and row[0] != "#"
            merit = (not comment, len(known & set(columns)), sum(map(bool, columns)) > 1)
            headers.append(Header(grid, number, columns, merit))
    return max(headers, key=lambda header: header.merit, default=None)


def _spelled(columns: list[str], known: set[str]) -> list[str]:
    """`PatientID` and `patient.id` are `patient_id`, unless a column has that very name."""
    lacking = {_letters(name): name for name in sorted(known - set(columns))}
    return [name if name in known else lacking.get(_letters(name), name) for name in columns]


def _letters(name: str) -> str:
    """A leading underscore is kept: UCSC Xena's `_EVENT` is one of several, to be asked for."""
    return re.sub(r"^#_?|(?<=.)[_.]", "", name)
