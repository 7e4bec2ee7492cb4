"""Give the columns that parameters name the parts of `patient_id`, `time`, `event` and `label`."""

from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches

from histoprog.cohort.columns import ColumnSettings
from histoprog.cohort.table import Table, column_name

_PARAMETERS = {
    "patient_id": "patient_column",
    "time": "time_column",
    "event": "event_column",
    "label": "label_column",
    "start": "start_column",
    "end": "end_column",
}
_COPIED = ("patient_id", "event", "label")


def named_columns(settings: ColumnSettings) -> tuple[str, ...]:
    return tuple(
        name
        for part, given in _given(settings).items()
        for reading in _readings(part, given)
        for name in reading
    )


def with_chosen(table: Table, settings: ColumnSettings) -> Table:
    """A named column takes the place of one that has the usual name, and keeps its own too."""
    chosen = {
        part: reading
        for part, given in _given(settings).items()
        for reading in _readings(part, given)
        if set(reading) <= set(table.columns)
    }
    if not {"start", "end"} <= chosen.keys():
        chosen = {part: names for part, names in chosen.items() if part not in ("start", "end")}
    copies = {part: chosen[part][0] for part in _COPIED if part in chosen}
    for line in table.lines:
        line.cells.update({part: line.cells.get(name, "") for part, name in copies.items()})
    added = [*copies, *(["time"] if {"time", "end"} & chosen.keys() else [])]
    columns = table.columns + [part for part in added if part not in table.columns]
    return replace(table, columns=columns, chosen=chosen)


def choice_problems(tables: list[Table], settings: ColumnSettings) -> Iterator[str]:
    """The tables are those that `with_chosen` returned."""
    given = _given(settings)
    if ("start" in given) != ("end" in given):
        yield "--start_column and --end_column go together. Pass both, or --time_column."
    if "time" in given and "end" in given:
        yield "--time_column and --end_column both give the time. Pass one of them."
    known = sorted({column for table in tables for column in table.columns})
    names = " or ".join(table.name for table in tables)
    absent = False
    for part, text in given.items():
        readings = _readings(part, text)
        if not any(set(reading) <= set(known) for reading in readings):
            absent = True
            name = next(name for name in readings[-1] if name not in known)
            close = " or ".join(get_close_matches(name, known))
            hint = f"Did you mean {close}?" if close else "Give its name as in the header."
            yield f'--{_PARAMETERS[part]} is {text}, but "{name}" is no column of {names}. {hint}'
    timed = [table for table in tables if {"time", "end"} & table.chosen.keys()]
    if not absent and not timed and ("time" in given or {"start", "end"} <= given.keys()):
        yield f"The columns of the time must be in one table, {names}. Move them."
    for table in timed:
        pair = table.chosen.get("end") or table.chosen["time"]
        if not absent and len(pair) == 2 and "event" not in table.columns:
            yield (
                f'{table.name}: only the event can choose between "{pair[0]}" and "{pair[1]}". '
                "Name its column in this table with --event_column."
            )


def _given(settings: ColumnSettings) -> dict[str, str]:
    given = {part: getattr(settings, parameter) for part, parameter in _PARAMETERS.items()}
    return {part: text for part, text in given.items() if text and text.strip()}


def _readings(part: str, given: str) -> list[list[str]]:
    """A comma joins two names, unless a column's own name holds it."""
    pair = [column_name(name) for name in given.split(",")]
    is_pair = part in ("time", "end") and len(pair) == 2 and all(pair)
    return [[column_name(given)], *([pair] if is_pair else [])]
