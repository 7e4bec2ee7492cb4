"""Read a delimited table as people save it, keeping every cell as text."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path


class TableError(Exception):
    """The file cannot be read as a table at all."""


@dataclass(frozen=True)
class Line:
    where: str
    cells: dict[str, str]


@dataclass(frozen=True)
class Table:
    name: str
    delimiter: str
    columns: list[str]
    lines: list[Line]
    problems: list[str]


def read_table(path: Path, name: str, anchors: tuple[str, ...]) -> Table:
    """Read the rows below the header, which is the first row to name one of `anchors`."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise TableError(f'{name} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    for delimiter in ",;\t":
        for number, row in enumerate(_rows(text, delimiter, name, strict=False)):
            if set(anchors) & set(map(column_name, row)):
                return _below(number, _rows(text, delimiter, name, strict=True), name, delimiter)
    wanted = " or ".join(f'"{anchor}"' for anchor in anchors)
    raise TableError(
        f"{name} has no column named {wanted}. "
        "Add one, and separate the columns by commas, semicolons or tabs."
    )


def _rows(text: str, delimiter: str, name: str, *, strict: bool) -> list[list[str]]:
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    rows = []
    try:
        for row in reader:
            rows.append([cell.strip() for cell in row])
    except csv.Error as error:
        raise TableError(
            f"{name}, row {len(rows) + 1}: {error}. Check its quotation marks."
        ) from None
    return rows


def column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip().casefold())


def _below(header: int, rows: list[list[str]], name: str, delimiter: str) -> Table:
    columns = [column_name(cell) for cell in rows[header]]
    problems = [
        f'{name}: {count} columns are named "{column}". Keep one.'
        for column, count in Counter(columns).items()
        if column and count > 1
    ]
    lines = []
    for number, row in enumerate(rows[header + 1 :], start=header + 2):
        where = f"{name}, row {number}"
        if any(row[len(columns) :]):
            problems.append(
                f"{where}: has {len(row)} cells, but the header has {len(columns)}. "
                f"Put quotation marks around any cell that holds {delimiter!r}."
            )
        elif any(row):
            lines.append(Line(where, dict(zip(columns, row, strict=False))))
    return Table(name, delimiter, columns, lines, problems)
