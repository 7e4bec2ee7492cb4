"""Turn a table's lines into rows, with what only the whole column can tell."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from pydantic import ValidationError

from histoprog.cohort.events import coding_problems, event_code, is_event
from histoprog.cohort.faults import fault
from histoprog.cohort.numbers import marks_of
from histoprog.cohort.rows import LENGTHS, PatientRow, is_missing
from histoprog.cohort.table import Line, Table
from histoprog.cohort.timing import Timing

Row = TypeVar("Row", bound=PatientRow)


@dataclass
class Parsed(Generic[Row]):
    """The rows that are valid, and all that is wrong with the others."""

    rows: list[Row] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    undated: list[Row] = field(default_factory=list)
    """Those with an event and a last follow-up, but no time of the event."""


def parse_rows(
    table: Table, lines: list[Line], kind: type[Row], event_value: str | None
) -> Parsed[Row]:
    """Only `lines` are read, but all of the table shows how a column is written."""
    context = {"event_value": event_value} | {
        column: marks_of((line.cells.get(column, "") for line in table.lines), table.delimiter)
        for column in LENGTHS
    }
    parsed: Parsed[Row] = Parsed(problems=list(table.problems))
    timing = Timing(table)
    read = [name for name in kind.model_fields if name not in ("where", "time")]
    for line in lines:
        given = {
            name: text for name in read if not is_missing(name, text := line.cells.get(name, ""))
        }
        mistakes = [
            f'"{_title(table, name)}" {why}'
            for name, text in given.items()
            if (why := fault(name, text))
        ]
        event, time = _event(line, event_value), None
        try:
            time = timing.time(line, event)
        except ValueError as error:
            mistakes.append(str(error))
        sound = {name: text for name, text in given.items() if not fault(name, text)}
        derived = {"where": line.where, "time": time}
        derived |= {"time_unit": timing.unit} if timing.unit else {}
        try:
            row = kind.model_validate(sound | derived, context=context)
        except ValidationError as error:
            mistakes += _explained(table, error)
        if not mistakes:
            parsed.rows.append(row)
            parsed.undated += [row] * timing.lacks_date_of_event(line, event)
        parsed.problems += [f"{line.where}: {mistake}" for mistake in mistakes]
    censored = [line for line in table.lines if _event(line, event_value) is False]
    of_columns = (
        *coding_problems(_title(table, "event"), _codes(lines), _codes(table.lines), event_value),
        *timing.choice_problems(censored),
    )
    parsed.problems += [f"{table.name}: {problem}" for problem in of_columns]
    return parsed


def _event(line: Line, event_value: str | None) -> bool | None:
    """A mistake in it is reported with the rest of the row."""
    text = line.cells.get("event", "")
    with suppress(ValueError):
        return None if is_missing("event", text) else is_event(text, event_value)
    return None


def _title(table: Table, column: str) -> str:
    """The name that the user knows the column by."""
    return table.chosen.get(column, [column])[0]


def _codes(lines: list[Line]) -> set[str]:
    texts = {line.cells.get("event", "") for line in lines}
    return {event_code(text) for text in texts if not is_missing("event", text)}


def _explained(table: Table, error: ValidationError) -> list[str]:
    return [
        "".join(f'"{_title(table, str(column))}" ' for column in mistake["loc"])
        + mistake["msg"].removeprefix("Value error, ")
        for mistake in error.errors()
    ]
