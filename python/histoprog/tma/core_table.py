"""cores.csv, as written and as given back."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from histoprog.artefacts.tables import write_table
from histoprog.artefacts.tma import Core
from histoprog.cohort.numbers import Marks, marks_of, parse_number
from histoprog.cohort.table import Line, TableError, read_table
from histoprog.tma.core_map import CoreMap, line_number
from histoprog.tma.errors import ArrayError

COLUMNS = ("row", "column", "x", "y", "radius", "present")
_LENGTHS = ("x", "y", "radius")
_PRESENT = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "yes", "y"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "no", "n"), False),
}


def write_cores(path: Path, cores: Sequence[Core], patients: Mapping[str, str] | None) -> None:
    columns = [*COLUMNS, "name", *(["patient_id"] if patients else [])]
    rows = (
        dict(core, present=int(core.present), name=core.name)
        | {"patient_id": (patients or {}).get(core.name)}
        for core in cores
    )
    write_table(path, columns, rows)


def read_cores(path: Path, name: str, core_map: CoreMap) -> list[Core]:
    try:
        table = read_table(path, name, ("row",), (*COLUMNS, "patient_id"))
    except TableError as error:
        raise ArrayError(str(error)) from None
    if lacking := [column for column in COLUMNS if column not in table.columns]:
        raise ArrayError(
            f'{name} has no column "{lacking[0]}". Start from the cores.csv that was written, '
            "and keep its columns."
        )
    lengths = (line.cells.get(column, "") for line in table.lines for column in _LENGTHS)
    marks = marks_of(lengths, table.delimiter)
    problems, cores = list(table.problems), dict[str, Core]()
    for line in table.lines:
        try:
            core = _core(line, marks, core_map)
        except ValueError as error:
            problems.append(f"{line.where}: {error}")
            continue
        twin = cores.get(core.name)
        if twin and twin.present and core.present:
            problems.append(f"{line.where}: core {core.name} is listed twice. Renumber one.")
        elif core.present or not twin:
            cores[core.name] = core
    if problems:
        raise ArrayError(*problems)
    return sorted(cores.values(), key=lambda core: (core.row, core.column))


def _core(line: Line, marks: Marks, core_map: CoreMap) -> Core:
    cells = {column: line.cells.get(column, "") for column in (*COLUMNS, "patient_id")}
    row, column = line_number(cells["row"]), line_number(cells["column"])
    if not (row and column):
        raise ValueError(
            f'"row" and "column" are "{cells["row"]}" and "{cells["column"]}". Count both from 1, '
            "as the map does."
        )
    present = _PRESENT.get(cells["present"].casefold())
    if present is None:
        raise ValueError(f'"present" is "{cells["present"]}". Write 1 or 0.')
    lengths = []
    for name in _LENGTHS:
        if present and not cells[name]:
            raise ValueError(f'"{name}" is empty. Give it in pixels, or set "present" to 0.')
        try:
            lengths.append(parse_number(cells[name] or "0", marks))
        except ValueError as error:
            raise ValueError(f'"{name}" {error}') from None
    x, y, radius = lengths
    if present and radius <= 0:
        raise ValueError(f'"radius" is {cells["radius"]}. Give it in pixels of the full image.')
    mapped = core_map.patients.get((row, column), "")
    # A spreadsheet drops leading zeros.
    if present and cells["patient_id"].lstrip("0") not in ("", mapped.lstrip("0")):
        raise ValueError(
            f'"patient_id" is "{cells["patient_id"]}", but {core_map.name} has "{mapped}" there. '
            'Only the map names patients: correct it, or "row" and "column", or empty the cell.'
        )
    return Core(row=row, column=column, x=x, y=y, radius=radius, present=present)
