"""Turn a table's lines into rows, with what only the whole column can tell."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from pydantic import ValidationError

from histoprog.cohort.grid import fault
from histoprog.cohort.rows import LENGTHS, PatientRow, is_missing
from histoprog.cohort.sources import ColumnSettings
from histoprog.cohort.table import Line, Table
from histoprog.cohort.times_and_events import EventCoding, Timing, completed, event_code
from histoprog.cohort.values import marks_of

Row = TypeVar("Row", bound=PatientRow)


@dataclass
class Parsed(Generic[Row]):
    """The rows that are valid, and all that is wrong with the others."""

    rows: list[Row] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    undated: list[Row] = field(default_factory=list)
    """Those with an event and a last follow-up, but no time of the event."""


def parse_rows(
    table: Table, lines: list[Line], kind: type[Row], settings: ColumnSettings
) -> Parsed[Row]:
    """Only `lines` are read, but all of the table shows how a column is written."""
    if table.unread:
        return parse_rows(*_without_unread(table, lines), kind, settings)
    coding = _coding(table, settings)
    context = {"event": coding} | {
        column: marks_of((line.cells.get(column, "") for line in table.lines), table.delimiter)
        for column in LENGTHS
    }
    parsed: Parsed[Row] = Parsed(problems=list(table.problems))
    timing = Timing(table)
    merged = completed(table.lines, {*timing.columns, "event"})
    whole = {id(line): own for line, own in zip(table.lines, merged, strict=True)}
    read = [name for name in kind.model_fields if name not in ("where", "time", "competing")]
    for line in lines:
        given = {
            name: text for name in read if not is_missing(name, text := line.cells.get(name, ""))
        }
        mistakes = [
            f'{line.where}: "{_title(table, name)}" {why}'
            for name, text in given.items()
            if (why := fault(name, text))
        ]
        event, time = _event(whole[id(line)], coding), None
        try:
            time = timing.time(whole[id(line)], event)
        except ValueError as error:
            mistakes.append(str(error))
        sound = {name: text for name, text in given.items() if not fault(name, text)}
        derived = {"where": line.where, "time": time}
        derived |= {"competing": coding.competes(given["event"])} if "event" in given else {}
        derived |= {"time_unit": timing.unit} if timing.unit else {}
        try:
            row = kind.model_validate(sound | derived, context=context)
        except ValidationError as error:
            mistakes += [f"{line.where}: {mistake}" for mistake in _explained(table, error)]
        if not mistakes:
            parsed.rows.append(row)
            parsed.undated += [row] * timing.lacks_date_of_event(whole[id(line)], event)
        parsed.problems += mistakes
    censored = [
        line
        for line in merged
        if _event(line, coding) is False and not coding.competes(line.cells["event"])
    ]
    of_columns = (
        *coding.problems(_title(table, "event"), _codes(lines)),
        *timing.choice_problems(censored),
    )
    parsed.problems += [f"{table.name}: {problem}" for problem in of_columns]
    parsed.problems = list(dict.fromkeys(parsed.problems))
    return parsed


def _without_unread(table: Table, lines: list[Line]) -> tuple[Table, list[Line]]:
    gone = table.unread | ({"start", "end"} if "time" in table.unread else set())
    kept = {
        id(line): replace(line, cells={c: text for c, text in line.cells.items() if c not in gone})
        for line in table.lines
    }
    chosen = {part: names for part, names in table.chosen.items() if part not in gone}
    bare = replace(table, lines=list(kept.values()), chosen=chosen, unread=set())
    return bare, [kept[id(line)] for line in lines]


def _coding(table: Table, settings: ColumnSettings) -> EventCoding:
    """The values describe the column that `--event_column` names, if it names one."""
    applies = "event" in table.chosen or not settings.event_column
    values = (settings.event_value, settings.competing_value) if applies else (None, None)
    return EventCoding(set(_codes(table.lines)), *values)


def _event(line: Line, coding: EventCoding) -> bool | None:
    """A mistake in it is reported with the rest of the row."""
    text = line.cells.get("event", "")
    with suppress(ValueError):
        return None if is_missing("event", text) else coding.is_event(text)
    return None


def _title(table: Table, column: str) -> str:
    """The name that the user knows the column by."""
    return table.chosen.get(column, [column])[0]


def _codes(lines: list[Line]) -> dict[str, str]:
    """Each with the first row that has it. A spreadsheet's error is reported as that."""
    return {
        event_code(text): line.where.rpartition(", ")[2]
        for line in reversed(lines)
        if not is_missing("event", text := line.cells.get("event", "")) and not fault("event", text)
    }


def _explained(table: Table, error: ValidationError) -> list[str]:
    return [
        "".join(f'"{_title(table, str(column))}" ' for column in mistake["loc"])
        + mistake["msg"].removeprefix("Value error, ")
        for mistake in error.errors()
    ]
