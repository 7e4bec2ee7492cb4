"""Read a CSV, TSV or xlsx table as people save it, keeping every cell as text."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from histoprog.cohort.grid import (
    MOST_CELLS,
    Grid,
    GridError,
    Header,
    Rows,
    column_name,
    find_header,
    is_workbook,
    overfull,
    text_grids,
    too_large,
)

__all__ = ["Line", "Table", "TableError", "column_name", "read_table"]


class TableError(Exception):
    """The file cannot be read as a table at all."""


@dataclass(frozen=True)
class Line:
    where: str
    cells: dict[str, str]
    borrowed: dict[str, str] = field(default_factory=dict)
    """Where each cell stands that was taken from another of the patient's lines."""

    def name(self, column: str) -> str:
        return f'{self.borrowed.get(column, self.where)}: "{column}"'


@dataclass(frozen=True)
class Table:
    name: str
    delimiter: str
    """Empty for a workbook."""
    columns: list[str]
    lines: list[Line]
    problems: list[str]
    notes: list[str] = field(default_factory=list)
    chosen: dict[str, list[str]] = field(default_factory=dict)
    """The columns that parameters have named as the `patient_id`, the `time` and so on."""
    unread: set[str] = field(default_factory=set)
    """Those of `time`, `event` and `label` that rows are made without."""


def read_table(
    path: Path, name: str, anchors: tuple[str, ...], wanted: tuple[str, ...] = ()
) -> Table:
    """The header names one of `anchors`. If others are `wanted`, the rest may repeat a name."""
    try:
        if not is_workbook(path):
            return _table(_headers(text_grids(path), anchors, wanted)[0], name, anchors, wanted)
        from histoprog.cohort.workbook import workbook_grids

        with workbook_grids(path) as grids:
            return _one_worksheet(_headers(grids, anchors, wanted), name, anchors, wanted)
    except GridError as error:
        raise TableError(f"{name}{error}") from None
    except OSError as error:
        raise TableError(f"{name} cannot be opened: {error.strerror}.") from None


def _headers(grids: list[Grid], anchors: tuple[str, ...], wanted: tuple[str, ...]) -> list[Header]:
    """The best comes first."""
    headers = list(filter(None, (find_header(grid, anchors, wanted) for grid in grids)))
    if not headers:
        names = " or ".join(f'"{anchor}"' for anchor in anchors)
        separate = ", and separate the columns by commas, semicolons or tabs"
        remedy = separate if any(grid.delimiter for grid in grids) else " to a visible worksheet"
        raise GridError(f" has no column named {names}. Add one{remedy}.")
    return sorted(headers, key=lambda header: header.merit, reverse=True)


def _one_worksheet(
    headers: list[Header], name: str, anchors: tuple[str, ...], wanted: tuple[str, ...]
) -> Table:
    """Another worksheet with the same columns is harmless only if it is an extract."""
    first = _table(headers[0], name, anchors, wanted)
    used = (*anchors, *wanted) if wanted else first.columns

    def contents(table: Table) -> set[tuple[str, ...]]:
        return {tuple(line.cells.get(column, "") for column in used) for line in table.lines}

    for other in headers[1:]:
        rival = other.merit == headers[0].merit
        if rival and contents(_table(other, name, anchors, wanted)) - contents(first):
            raise GridError(
                f' has the columns in two worksheets, "{headers[0].grid.worksheet}" and '
                f'"{other.grid.worksheet}", with different rows. Join them, or hide one.'
            )
    chosen, *others = (f'"{header.grid.worksheet}"' for header in headers)
    note = f"Of {name}, the worksheet {chosen} is read, and not {' or '.join(others)}."
    return replace(first, notes=[note] if others else [])


def _table(header: Header, name: str, anchors: tuple[str, ...], wanted: tuple[str, ...]) -> Table:
    grid, columns = header.grid, header.columns
    problems = [
        f'{name}: {count} columns are named "{column}". Keep one.'
        for column, count in Counter(columns).items()
        if column and count > 1 and (column in (*anchors, *wanted) or not wanted)
    ]
    repeat = grid.top[header.number]
    rows = {n: row for n, row in grid.read().items() if n > header.number and row != repeat}
    _unmerge(rows, header)
    uneven = any(len(row) == len(columns) for row in rows.values())
    misfits = {
        number: why
        for number, row in rows.items()
        if grid.delimiter and (why := overfull(row, len(columns), grid.delimiter, uneven=uneven))
    }
    problems += [f"{name}, row {number}: {why}" for number, why in misfits.items()]
    lines = [
        Line(f"{name}, row {number}", dict(zip(columns, row, strict=False)))
        for number, row in rows.items()
        if number not in misfits and any(row[: len(columns)])
    ]
    return Table(name, grid.delimiter, columns, lines, problems)


def _unmerge(rows: Rows, header: Header) -> None:
    """A merged cell's value stands in every cell that it covers."""
    last, width, covered = max(rows, default=0), len(header.columns), 0
    for numbers, places in header.grid.merged:
        numbers, places = (
            numbers[: last + 1 - numbers.start],
            places[: max(width - places.start, 0)],
        )
        if places and (value := rows.get(numbers.start, [])[places.start : places.start + 1]):
            covered += len(numbers) * len(places)
            if covered > MOST_CELLS:
                raise too_large(f"{MOST_CELLS:,} merged cells")
            for row in filter(None, map(rows.get, numbers)):
                row += [""] * (places.stop - len(row))
                row[places.start : places.stop] = value * len(places)
