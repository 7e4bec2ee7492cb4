"""The visible worksheets of an xlsx file, with each cell as the text that it shows."""

import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError, ParserCreate
from zipfile import BadZipFile, ZipFile

from openpyxl import load_workbook
from openpyxl.utils import range_boundaries

from histoprog.cohort.grid import (
    MOST_CELLS,
    MOST_COLUMNS,
    ROWS_TO_THE_HEADER,
    UNCALCULATED,
    Grid,
    GridError,
    Rows,
    filled,
    too_large,
)

# Measure a workbook before it is opened, and find what openpyxl's streaming reader omits.

MOST_UNPACKED_BYTES = 100_000_000
MOST_ELEMENTS = 5_000_000
_EXCELS_COLUMNS = 16_384
_WEIGHT_OF_A_STYLE = 10


@dataclass
class Survey:
    """One XML part. A cell or a range is named as in `B2` and `B2:B4`."""

    elements: int = 0
    merged: list[str] = field(default_factory=list)
    uncalculated: set[str] = field(default_factory=set)
    """Formulas that a program wrote and no spreadsheet has yet given a value."""
    _weight: int = 1
    _width: int = 0
    _tag: str = ""
    _cell: dict[str, str] = field(default_factory=dict)

    def start(self, name: str, attributes: dict[str, str]) -> None:
        self._tag = tag = name.rpartition(":")[2]
        self.elements += self._weight
        if self.elements > MOST_ELEMENTS:
            raise too_large(f"{MOST_ELEMENTS:,} XML elements, or about 2,000,000 cells")
        if tag == "c":
            self._cell = attributes
            self._width += 1
        elif tag == "row":
            self._width = 0
        elif tag == "f":
            self.uncalculated.add(self._cell.get("r", ""))
        elif tag == "v" and self._cell.get("t") == "str":
            self.uncalculated.discard(self._cell.get("r", ""))
        elif tag == "mergeCell":
            self.merged.append(attributes["ref"])
        elif tag == "styleSheet":
            # Styles are held in memory all at once, while rows are streamed.
            self._weight = _WEIGHT_OF_A_STYLE
        elif tag == "calcChain":
            self._width = -MOST_ELEMENTS
        if self._width > _EXCELS_COLUMNS:
            raise too_large(f"{MOST_COLUMNS:,} columns")

    def text(self, text: str) -> None:
        if self.uncalculated and self._tag == "v" and text.strip():
            self.uncalculated.discard(self._cell.get("r", ""))


def survey_workbook(path: Path) -> dict[str, Survey]:
    """zipfile unpacks no more of a part than its stated size."""
    surveys, elements = {}, 0
    with ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > MOST_UNPACKED_BYTES:
            raise too_large(f"{MOST_UNPACKED_BYTES // 10**6} MB when unpacked")
        for name in archive.namelist():
            if name.endswith((".xml", ".rels")):
                surveys[name] = survey = Survey(elements)
                parser = ParserCreate()
                parser.StartElementHandler, parser.CharacterDataHandler = survey.start, survey.text
                with archive.open(name) as part:
                    parser.ParseFile(part)
                elements = survey.elements
    return surveys


_DAMAGE = (
    *(BadZipFile, zlib.error, ExpatError, SyntaxError, EOFError, OSError, RuntimeError),
    *(LookupError, ValueError, TypeError, AttributeError, ArithmeticError),
)
_FORMAT_TOKEN = re.compile(r'"[^"]*"|\\.|.')
_PADDING_FORMAT = re.compile(r'(0|"[^"]*"|\\.|[- ])+')


@contextmanager
def workbook_grids(path: Path) -> Iterator[list[Grid]]:
    # openpyxl warns of the formatting that it drops, and refuses a path without the suffix.
    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        with _readable():
            surveys = survey_workbook(path)
            book = load_workbook(file, read_only=True, data_only=True, keep_links=False)
            grids = [_grid(s, surveys) for s in book.worksheets if s.sheet_state == "visible"]
        with closing(book):
            yield grids


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except _DAMAGE:
        raise GridError(
            ' is damaged, or is no xlsx workbook. Save it as "Excel Workbook" or "CSV UTF-8".'
        ) from None


def _grid(sheet: Any, surveys: dict[str, Survey]) -> Grid:
    survey = surveys[sheet._worksheet_path]
    # Some programs state a wrong size, at which openpyxl would stop.
    sheet.reset_dimensions()
    read = partial(_rows, sheet, survey.uncalculated)
    merged = [
        (range(top or 1, (bottom or MOST_CELLS) + 1), range((left or 1) - 1, right or MOST_CELLS))
        for left, top, right, bottom in map(range_boundaries, survey.merged)
    ]
    return Grid(read(ROWS_TO_THE_HEADER), read, worksheet=sheet.title, merged=merged)


def _rows(sheet: Any, uncalculated: set[str], most: int | None = None) -> Rows:
    with _readable():
        texts = ([_text(cell, uncalculated) for cell in row] for row in sheet.iter_rows())
        return dict(islice(filled(texts), most))


def _text(cell: Any, uncalculated: set[str]) -> str:
    value = cell.value
    if uncalculated and getattr(cell, "coordinate", None) in uncalculated:
        return UNCALCULATED
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        # A spreadsheet keeps 15 digits, so a longer ID has lost its end and must not look whole.
        return _padded(f"{value:.15G}", cell.number_format)
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
    return "" if value is None else str(value)


def _padded(digits: str, number_format: str) -> str:
    """Show 7 as `007` under the format `000`, and as `P-007` under `"P-"000`."""
    if not (digits.isdigit() and _PADDING_FORMAT.fullmatch(number_format)):
        return digits
    tokens = _FORMAT_TOKEN.findall(number_format)
    places = tokens.count("0")
    if places < 2:
        return digits
    digits = digits.zfill(places)
    parts = iter([digits[: 1 - places], *digits[1 - places :]])
    return "".join(next(parts) if t == "0" else t.strip('"').removeprefix("\\") for t in tokens)
