"""Read a tissue microarray's map: whose tissue its maker put where."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from histoprog.cohort.grid import Grid, GridError, fault, find_header, is_workbook, some, text_grids
from histoprog.cohort.table import Table, TableError, read_table
from histoprog.cohort.workbook import workbook_grids
from histoprog.formats.tma import Core

Position = tuple[int, int]
"""A row and a column, as the map numbers them."""

_BLANK = re.compile(
    r"[-–—−_./\\?*x×\s]*|\W*(blank|empty|none|null|nan|n/?a|gap|space|spacer|no (core|tissue))\W*"
)
_CONTROL = re.compile(r"(?<![a-z])(controls?|ctrl|markers?|orientation)(?![a-z])")
# With a longer number, such as LUNG-014, an organ is part of a patient's ID.
_TISSUE = re.compile(
    r"(normal )?(adrenal|appendix|brain|breast|cell line|colon|heart|ink|kidney|liver|lung|"
    r"lymph node|muscle|normal|ovary|pancreas|placenta|prostate|skin|spleen|stomach|testis|"
    r"thymus|thyroid|tonsil)( tissue)?( \d)?"
)


class ArrayError(Exception):
    """The scan, its map or its table of cores cannot be used. Each argument is for users."""


@dataclass(frozen=True)
class CoreMap:
    name: str
    rows: list[int | None]
    """Each row's number, in the order drawn. None stands for a gap."""
    columns: list[int | None]
    patients: dict[Position, str]
    controls: dict[Position, str]
    notes: list[str]

    @property
    def filled(self) -> set[Position]:
        return {*self.patients, *self.controls}


def _is_blank(cell: str) -> bool:
    return bool(_BLANK.fullmatch(cell.casefold()))


def _is_control(cell: str, named: Collection[str]) -> bool:
    text = " ".join(cell.casefold().split())
    listed = text in {" ".join(name.casefold().split()) for name in named}
    return listed or bool(_CONTROL.search(text) or _TISSUE.fullmatch(text))


def line_number(text: str) -> int | None:
    """Of a row or a column that is called 3, C or Row 3."""
    found = re.fullmatch(
        r"(?:(?:row|column|col)[\s._-]*)?(?:(\d{1,3})(?:[.,]0+)?|([a-z]{1,2}))", text.casefold()
    )
    if not found:
        return None
    if found[1]:
        return int(found[1])
    return sum((ord(c) - ord("a") + 1) * 26**n for n, c in enumerate(reversed(found[2])))


def core_name(position: Position) -> str:
    return Core(row=position[0], column=position[1], x=0, y=0, radius=0, present=False).name


# Tell the cores of a map that is drawn as a grid from its titles and headings.

_Cells = NDArray[np.object_]
_MOST_LINES = 300
_UNSURE = (
    ": its first {} could be headings or patients ({}). Head both the rows and the columns, one "
    'with A, B, C and one with 1, 2, 3, or list the cores as "row", "column" and "patient_id".'
)


@dataclass(frozen=True)
class _Layout:
    rows: list[int | None]
    columns: list[int | None]
    cells: dict[Position, str]
    notes: list[str]


def _grid_layout(grid: Grid, name: str, controls: Collection[str]) -> _Layout:
    cells = _cells(grid)
    top = next((n for n in range(len(cells)) if _heads(cells, n)), None)
    below = cells[0 if top is None else top + 1 :]
    captions = _captions(below, controls)
    skipped = [*cells[: top or 0].flat, *below[captions].flat]
    below[captions] = ""
    first = int((below != "").any(axis=0).argmax())
    over = None if top is None else cells[top]
    if over is not None:
        repeats = (below == over)[:, first + 1 :].all(axis=1)
        below[repeats & np.isin(below[:, first], ["", over[first]])] = ""
    corner = "" if over is None else over[first]

    side, body = below[:, first].copy(), below[:, first + 1 :].copy()
    has_corner = over is not None and line_number(corner) is None
    has_side = _is_run(side, 1 if has_corner else 2) and (over is None or has_corner)
    if has_side:
        unheaded = True if over is None else over[first + 1 :] == ""
        body[:, (body == side[:, None]).all(axis=0) & unheaded] = ""
    else:
        body = below[:, first:]
    heads = None if over is None else over[first + has_side :]
    if heads is not None and not has_side and _like_ids(heads, body):
        raise GridError(_UNSURE.format("row", some([text for text in heads if text])))
    if heads is None and has_side and _like_ids(side, body):
        if _counts_from_one(side):
            raise GridError(_UNSURE.format("column", some([text for text in side if text])))
        has_side, body = False, below[:, first:]

    rows, columns = _numbers(side if has_side else None, body), _numbers(heads, body.T)
    found = {
        (row, column): body[i, j]
        for i, row in enumerate(rows)
        for j, column in enumerate(columns)
        if row and column
    }
    titles = [f'"{text}"' for text in dict.fromkeys(skipped) if text]
    notes = [f"In {name}, {some(titles)} is read as a title."] if titles else []
    return _Layout(rows, columns, found, notes)


def _cells(grid: Grid) -> _Cells:
    rows = grid.read()
    width = max(max(n for n, text in enumerate(row, 1) if text) for row in rows.values())
    if max(width, *rows) > _MOST_LINES:
        raise GridError(
            f' has more than {_MOST_LINES} rows or columns, and no column "patient_id". Keep only '
            "the map, or name the columns of a list."
        )
    cells = np.full((max(rows), width), "", object)
    for number, row in rows.items():
        cells[number - 1, : len(row)] = row[:width]
    for numbers, places in grid.merged:
        block = cells[numbers.start - 1 : numbers.stop - 1, places.start : places.stop]
        block[:] = block[:1, :1] if block.size else ""
    return cells


def _heads(cells: _Cells, number: int) -> bool:
    """Whether a row runs A, B, C or 1, 2, 3, with at most titles above and a corner before it."""
    row, below = cells[number], cells[number + 1 :]
    texts = [text for text in row if text]
    shapes = {
        _shape(text) for text in _patients(below.ravel()) if text.isdigit() or not line_number(text)
    }
    if any(sum(_shape(text) in shapes for text in set(above)) > 1 for above in cells[:number]):
        return False
    labels = texts[1:] if texts and line_number(texts[0]) is None else texts
    if not _is_run(labels, 2) or not (below != "").any():
        return False
    if labels != texts and not _is_run(below[:, list(row).index(texts[0])], 1):
        return False
    return _counts_from_one(labels) or not _like_ids(labels, below[:, row != ""])


def _is_run(line: Sequence[str] | _Cells, least: int) -> bool:
    """A run may go backwards, leave out a letter such as I, or start again in each sector."""
    texts = [text for text in line if text]
    numbers = [number for number in map(line_number, texts) if number is not None]
    if len(numbers) < max(least, len(texts)) or len({text[-1].isdigit() for text in texts}) > 1:
        return False
    steps = [b - a for a, b in pairwise(numbers) if b != numbers[0] or a == b]
    return set(steps) <= {1, 2} or set(steps) <= {-1, -2}


def _counts_from_one(line: Sequence[str] | _Cells) -> bool:
    texts = [text for text in line if text]
    return any(line_number(end) in (0, 1) and end[:2] != "00" for end in (texts[0], texts[-1]))


def _like_ids(line: Sequence[str] | _Cells, body: _Cells) -> bool:
    """Whether a run is written as most of the map's cells are: as numbers, or as letters."""
    text = [text for text in line if text][-1]
    if not (text.isdigit() or (text.isalpha() and len(text) < 3)):
        return False
    kind = r"\d+" if text.isdigit() else "[A-Za-z]{1,2}"
    cells = _patients(body.ravel())
    return 2 * sum(bool(re.fullmatch(kind, cell)) for cell in cells) >= len(cells)


def _captions(cells: _Cells, controls: Collection[str]) -> list[int]:
    """The rows with few texts, of which none is written like those of the full rows."""
    texts = [{text for text in row if text} for row in cells]
    many = min(max(map(len, texts)), max(3, max(map(len, texts)) // 2))
    usual = [text for row in texts if len(row) >= many for text in row]
    shapes = {_shape(text) for text in _patients(usual)}

    def is_core(text: str) -> bool:
        return _shape(text) in shapes or _is_blank(text) or _is_control(text, controls)

    return [n for n, row in enumerate(texts) if len(row) < many and not any(map(is_core, row))]


def _patients(cells: Iterable[str]) -> list[str]:
    return [cell for cell in cells if not (_is_blank(cell) or _is_control(cell, ()))]


def _shape(text: str) -> str:
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d_]+", "a", text))


def _numbers(headings: _Cells | None, body: _Cells) -> list[int | None]:
    """By the headings if they tell every line apart, and otherwise by counting the lines."""
    used = (body != "").any(axis=1)
    if headings is not None:
        numbers = [line_number(text) for text in headings]
        needed = [n for n, text, full in zip(numbers, headings, used, strict=True) if text or full]
        if all(needed) and len(set(needed)) == len(needed):
            return numbers
        used |= headings != ""
    return [n if full else None for n, full in enumerate(used, 1 - int(used.argmax()))]


# The map's file, as a grid or as a list of cores.

_CORE_NAMES = ("core", "core_name", "core_id", "tma_core", "position", "spot", "name")
_LONG_COLUMNS = ("patient_id", "row", "column", "col", *_CORE_NAMES)
_CORE_NAME = re.compile(r"([A-Za-z]{1,2})[\s_-]?(\d{1,3})")


def read_map(path: Path, name: str, controls: Collection[str] = ()) -> CoreMap:
    try:
        layout = _layout(path, name, controls)
    except GridError as error:
        raise ArrayError(f"{name}{error}") from None
    except TableError as error:
        raise ArrayError(str(error)) from None
    except OSError as error:
        raise ArrayError(f"{name} cannot be opened: {error.strerror}.") from None
    cells = {at: text for at, text in sorted(layout.cells.items()) if not _is_blank(text)}
    faults = {at: why for at, text in cells.items() if (why := fault("patient_id", text))}
    if faults:
        raise ArrayError(*(f"{name}: core {core_name(at)} {why}" for at, why in faults.items()))
    others = {at: text for at, text in cells.items() if _is_control(text, controls)}
    patients = {at: text for at, text in cells.items() if at not in others}
    if not patients:
        raise ArrayError(f"{name} names no patient. Write a patient's ID for each core.")
    return CoreMap(name, layout.rows, layout.columns, patients, others, layout.notes)


def _layout(path: Path, name: str, controls: Collection[str]) -> _Layout:
    zipped = is_workbook(path)
    with workbook_grids(path) if zipped else nullcontext(text_grids(path)) as grids:
        if any(map(_is_list, grids)):
            return _listed(read_table(path, name, ("patient_id",), _LONG_COLUMNS))
        fullest = max(grids, key=_size, default=None)
        if fullest is None or not fullest.top:
            raise GridError(" is empty. Write a patient's ID for each core.")
        rivals = [g.worksheet for g in grids if _size(g) > 3 and g.top != fullest.top]
        if zipped and rivals:
            raise GridError(
                f' may have a map in two worksheets, "{fullest.worksheet}" and "{rivals[0]}". '
                "Hide all but this array's."
            )
        return _grid_layout(fullest, name, controls)


def _size(grid: Grid) -> int:
    """The cells that have another beside them, which notes and titles do not."""
    counts = (sum(map(bool, row)) for row in grid.top.values())
    return sum(count for count in counts if count > 1)


def _is_list(grid: Grid) -> bool:
    header = find_header(grid, _LONG_COLUMNS, ())
    columns = set(header.columns) if header else set()
    return "patient_id" in columns or len(columns & set(_LONG_COLUMNS)) > 1


def _listed(table: Table) -> _Layout:
    across = "column" if "column" in table.columns else "col"
    placed = {"row", across} <= set(table.columns)
    named = next((column for column in _CORE_NAMES if column in table.columns), "")
    if not (placed or named):
        raise ArrayError(
            f'{table.name} lists patients but not their cores. Add the columns "row" and '
            '"column", or "core" with names such as A-1.'
        )
    problems = list(table.problems)
    cells: dict[Position, str] = {}
    for line in table.lines:
        texts = [line.cells.get(column, "") for column in (("row", across) if placed else (named,))]
        found = _CORE_NAME.fullmatch(texts[0])
        parts = texts if placed else found.groups() if found else ("", "")
        row, column = map(line_number, parts)
        patient = line.cells.get("patient_id", "")
        if row and column:
            if cells.setdefault((row, column), patient) != patient:
                problems.append(
                    f'{line.where}: core {core_name((row, column))} is both "{cells[row, column]}" '
                    f'and "{patient}". List each core once, and one array in a file.'
                )
        elif patient:
            problems.append(
                f'{line.where}: "{", ".join(texts)}" is no place on an array. Count rows and '
                "columns from 1 or from A, and name cores as A-1."
            )
    if problems:
        raise ArrayError(*problems)
    rows, columns = ({at[axis] for at in cells} for axis in (0, 1))
    return _Layout(_with_gaps(rows), _with_gaps(columns), cells, table.notes)


def _with_gaps(numbers: set[int]) -> list[int | None]:
    span = range(min(numbers, default=1), max(numbers, default=0) + 1)
    return [number if number in numbers else None for number in span]
