"""Turn a table's lines into rows, with what only the whole column can tell."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from shlex import quote
from typing import Generic, TypeVar

from pydantic import ValidationError

from histoprog.cohort.grid import fault
from histoprog.cohort.rows import LENGTHS, PatientRow, is_missing
from histoprog.cohort.sources import ColumnSettings, Timing, completed
from histoprog.cohort.table import Line, Table
from histoprog.cohort.values import marks_of

# Which values of the event column mean an event.

_WORDS = dict.fromkeys(("dead", "deceased", "died", "death"), True)
_WORDS |= dict.fromkeys(("alive", "living", "censored"), False)
_ANSWERS = dict.fromkeys(("1", "true", "t", "yes", "y"), True)
_ANSWERS |= dict.fromkeys(("0", "false", "f", "no", "n"), False)
_NAMES_THE_OPPOSITE = re.compile("cens|alive|living|survived")
_MOST_LISTED = 10


def event_code(text: str) -> str:
    """Spell `1.0` and `1`, or `Dead` and `dead`, in one way."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", text.strip().casefold())


def _evident(code: str) -> bool | None:
    """cBioPortal writes `1:DECEASED` and `0:DiseaseFree`."""
    if numbered := re.fullmatch(r"([01]):\s*([a-z].*)", code):
        meaning = _ANSWERS[numbered[1]]
        return meaning if _WORDS.get(numbered[2], meaning) == meaning else None
    return _WORDS.get(code, _ANSWERS.get(code))


@dataclass(frozen=True)
class EventCoding:
    """Of one table's column."""

    held: set[str]
    """Its codes, in the whole table."""
    event_value: str | None = None
    competing_value: str | None = None

    def _named(self, text: str | None) -> set[str]:
        """Commas join values, unless a value itself holds them."""
        if text is None:
            return set()
        padded = "," + re.sub(r"\s*,\s*", ",", event_code(text)) + ","
        named = set()
        for code in sorted((code for code in self.held if "," in code), key=len, reverse=True):
            if (part := "," + re.sub(r"\s*,\s*", ",", code) + ",") in padded:
                named.add(code)
                padded = padded.replace(part, ",")
        return named | {event_code(part) for part in padded.split(",") if part}

    @cached_property
    def _events(self) -> set[str]:
        return self._named(self.event_value)

    @cached_property
    def _competing(self) -> set[str]:
        return self._named(self.competing_value)

    @cached_property
    def _has_several_kinds(self) -> bool:
        meanings = {_evident(code) for code in self.held} - {None}
        return len(meanings) + sum(_evident(code) is None for code in self.held) > 2

    def competes(self, text: str) -> bool:
        return event_code(text) in self._competing

    def is_event(self, text: str) -> bool | None:
        """None where `problems` explains the whole column."""
        code = event_code(text)
        if self._events or code in self._competing:
            return code in self._events
        if (meaning := _evident(code)) is None and not self._has_several_kinds:
            raise ValueError(
                f"is {text}, but only 0 and 1 are understood. "
                f"If {text} means death, pass --event_value {quote(text)}."
            )
        return meaning

    def problems(self, column: str, used: dict[str, str]) -> Iterator[str]:
        """`used` holds the codes of the study's patients, each with the first row that has it."""
        holds = f'"{column}" holds {", ".join(sorted(used)[:_MOST_LISTED])}'
        ask = "Pass --event_value with the one that means an event."
        others = used.keys() - self._events - self._competing
        unclear = {code for code in others if _evident(code) is None}
        if both := self._events & self._competing:
            yield f"--event_value and --competing_value both name {min(both)}. Keep it in one."
        elif not self._events:
            if unclear and self._has_several_kinds:
                yield self._choices(column, min(unclear), used[min(unclear)])
            elif others == {"1"} and self.held == {"1", "2"}:
                yield f'"{column}" holds 1 and 2. {ask}'
            elif used.keys() & _ANSWERS.keys() and _NAMES_THE_OPPOSITE.search(column):
                yield f"{holds}, and its name suggests that 1 or yes is no event. {ask}"
        else:
            # Under a coding of 1 and 2, all of a small cohort may be 1.
            absent = any(not code.isdigit() for code in self._events - self.held)
            several = len(others) > 1 and any(_evident(code) is not False for code in others)
            if several and self._has_several_kinds and self._events <= self.held:
                odd = min(code for code in others if _evident(code) is not False)
                yield self._choices(column, odd, used[odd])
            elif several or (absent and any(map(_evident, others))):
                yield (
                    f"{holds}. With --event_value {self.event_value} it may hold that and one "
                    "other value, for censoring. Correct the column or the parameter."
                )

    def _choices(self, column: str, odd: str, row: str) -> str:
        kinds = sorted(code for code in self.held if _evident(code) is not False)
        said = (
            f'"{column}" holds {", ".join(sorted(self.held)[:_MOST_LISTED])}. If {odd} ({row}) is '
            "a mistake or means unknown, correct or empty it. Otherwise these are competing "
            "events, such as deaths from the disease and from other causes, where one kind keeps "
            "the other from being seen. "
        )
        alone = "To study one kind, with the others censored on their day (a cause-specific hazard)"
        if len(kinds) == len(self.held) or len(kinds) > 4:
            return said + (
                "To count several kinds as one event, list them in --event_value, with commas "
                f"between. {alone}, name it in --event_value and the others in --competing_value. "
                "Leave out of both the value that means no event."
            )
        each = (
            f"--event_value {quote(kind)} --competing_value "
            + quote(",".join(other for other in kinds if other != kind))
            for kind in kinds
        )
        return said + (
            f"To count every kind as the event, pass --event_value {quote(','.join(kinds))}. "
            f"{alone}, pass {', or '.join(each)}."
        )


# Turn a table's lines into rows, with what only the whole column can tell.

Row = TypeVar("Row", bound=PatientRow)


@dataclass
class Parsed(Generic[Row]):
    """The rows that are valid, and all that is wrong with the others."""

    rows: list[Row] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    undated: list[Row] = field(default_factory=list)
    """Those with an event and a last follow-up, but no time of the event."""
    competing: list[Row] = field(default_factory=list)
    """Those censored by a competing event."""


def parse_rows(
    table: Table, lines: list[Line], kind: type[Row], settings: ColumnSettings
) -> Parsed[Row]:
    """Only `lines` are read, but all of the table shows how a column is written."""
    coding = _coding(table, settings)
    context = {"event": coding} | {
        column: marks_of((line.cells.get(column, "") for line in table.lines), table.delimiter)
        for column in LENGTHS
    }
    parsed: Parsed[Row] = Parsed(problems=list(table.problems))
    timing = Timing(table)
    merged = completed(table.lines, {*timing.columns, "event"})
    whole = {id(line): own for line, own in zip(table.lines, merged, strict=True)}
    read = [name for name in kind.model_fields if name not in ("where", "time")]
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
        derived |= {"time_unit": timing.unit} if timing.unit else {}
        try:
            row = kind.model_validate(sound | derived, context=context)
        except ValidationError as error:
            mistakes += [f"{line.where}: {mistake}" for mistake in _explained(table, error)]
        if not mistakes:
            parsed.rows.append(row)
            parsed.undated += [row] * timing.lacks_date_of_event(whole[id(line)], event)
            parsed.competing += [row] * coding.competes(given.get("event", ""))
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
