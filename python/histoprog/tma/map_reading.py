"""Read a map, drawn as a grid or listed core by core."""

import re
from collections.abc import Collection
from contextlib import nullcontext
from pathlib import Path

from histoprog.cohort.delimited import text_grids
from histoprog.cohort.faults import fault
from histoprog.cohort.grid import Grid, GridError, is_workbook
from histoprog.cohort.header import find_header
from histoprog.cohort.table import Table, TableError, read_table
from histoprog.cohort.workbook import workbook_grids
from histoprog.tma.core_map import CoreMap, Position, core_name, is_blank, is_control, line_number
from histoprog.tma.errors import ArrayError
from histoprog.tma.map_grid import Layout, grid_layout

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
    cells = {at: text for at, text in sorted(layout.cells.items()) if not is_blank(text)}
    faults = {at: why for at, text in cells.items() if (why := fault("patient_id", text))}
    if faults:
        raise ArrayError(*(f"{name}: core {core_name(at)} {why}" for at, why in faults.items()))
    others = {at: text for at, text in cells.items() if is_control(text, controls)}
    patients = {at: text for at, text in cells.items() if at not in others}
    if not patients:
        raise ArrayError(f"{name} names no patient. Write a patient's ID for each core.")
    return CoreMap(name, layout.rows, layout.columns, patients, others, layout.notes)


def _layout(path: Path, name: str, controls: Collection[str]) -> Layout:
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
        return grid_layout(fullest, name, controls)


def _size(grid: Grid) -> int:
    """The cells that have another beside them, which notes and titles do not."""
    counts = (sum(map(bool, row)) for row in grid.top.values())
    return sum(count for count in counts if count > 1)


def _is_list(grid: Grid) -> bool:
    header = find_header(grid, _LONG_COLUMNS, ())
    columns = set(header.columns) if header else set()
    return "patient_id" in columns or len(columns & set(_LONG_COLUMNS)) > 1


def _listed(table: Table) -> Layout:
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
    return Layout(_with_gaps(rows), _with_gaps(columns), cells, table.notes)


def _with_gaps(numbers: set[int]) -> list[int | None]:
    span = range(min(numbers, default=1), max(numbers, default=0) + 1)
    return [number if number in numbers else None for number in span]
