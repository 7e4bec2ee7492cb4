"""Find the row that names the columns, below any title or comments."""

import re
from dataclasses import dataclass

from histoprog.cohort.grid import Grid


@dataclass(frozen=True)
class Header:
    grid: Grid
    number: int
    columns: list[str]
    merit: tuple[bool, int, bool]


def column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip().casefold())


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
