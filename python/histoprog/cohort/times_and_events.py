"""Read the columns of a time to an event, in the many ways that tables write them."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from shlex import quote
from typing import TypeVar

from histoprog.cohort.grid import fault
from histoprog.cohort.rows import is_missing
from histoprog.cohort.table import Line, Table
from histoprog.cohort.values import DateColumn, marks_of, parse_number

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

    @property
    def is_plain(self) -> bool:
        """Whether it can be read without any parameter."""
        return all(_evident(code) is not None for code in self.held)

    @property
    def describes_column(self) -> bool:
        return not self.held.isdisjoint(self._events or self._competing)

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


# A patient's time and event may lie on different rows, as in a REDCap export.


def completed(lines: list[Line], columns: Collection[str]) -> list[Line]:
    """Fill each line's empty cells of the time and the event from its patient's other lines.

    No cell is overwritten, so lines that contradict each other still give different values.
    """
    lenders: dict[tuple[str, str], Line] = {}
    for line in lines:
        for column in columns:
            if line.cells.get("patient_id") and has(line, column):
                lenders.setdefault((line.cells["patient_id"], column), line)
    return [_borrowing(line, columns, lenders) for line in lines]


def has(line: Line, column: str) -> bool:
    return not is_missing("time", line.cells.get(column, ""))


def _borrowing(line: Line, columns: Collection[str], lenders: dict[tuple[str, str], Line]) -> Line:
    lacking = [column for column in columns if not has(line, column)]
    patient = line.cells.get("patient_id", "")
    lent = {c: lenders[patient, c] for c in lacking if (patient, c) in lenders}
    if not lent or len(lacking) == len(columns):
        return line
    return replace(
        line,
        cells=line.cells | {column: lender.cells[column] for column, lender in lent.items()},
        borrowed={column: lender.where for column, lender in lent.items()},
    )


# A row's time, from the columns that the parameters name: one, two, or dates.

Value = TypeVar("Value")

_HALVES = {
    "days_to_last_follow_up": "days_to_death",
    "days_to_last_followup": "days_to_death",
    "last_contact_days_to": "death_days_to",
}
_FEWEST_FOR_A_PATTERN = 5


class Timing:
    """Of two columns, the first holds the event's time and the second the last follow-up."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._starts = table.chosen.get("start", [])
        self.ends = table.chosen.get("end") or table.chosen.get("time", ["time"])
        self.columns = self._starts + self.ends
        texts = {
            column: [line.cells.get(column, "") for line in table.lines] for column in self.columns
        }
        self._dates = {column: DateColumn(texts[column]) for column in texts if self._starts}
        self._marks = {column: marks_of(texts[column], table.delimiter) for column in texts}

    @property
    def unit(self) -> str | None:
        return "days" if self._starts else None

    def time(self, line: Line, event: bool | None) -> float | None:
        """Raises an error that names the row and the column."""
        if all(column in line.borrowed or not has(line, column) for column in self.columns):
            return None
        # The last follow-up says when a patient was alive, and so never when one died.
        usable = self.ends if event is False else self.ends[:1]
        end = next((column for column in usable if has(line, column)), None)
        if end is None:
            return None
        if not self._starts:
            time = _read(line, end, partial(parse_number, marks=self._marks[end]))
            if time < 0:
                raise ValueError(
                    f"{line.name(end)} is {time:g}, but a time cannot be negative. "
                    "Correct or empty it."
                )
            return time
        (start,) = self._starts
        if not has(line, start):
            return None
        first, last = (_read(line, column, self._dates[column].parse) for column in (start, end))
        if last < first:
            raise ValueError(
                f'{line.name(end)} is {last}, before "{start}", {first}. Correct or empty it.'
            )
        return (last - first).days

    def lacks_date_of_event(self, line: Line, event: bool | None) -> bool:
        return bool(event) and [has(line, column) for column in self.ends] == [False, True]

    def choice_problems(self, censored: list[Line]) -> Iterator[str]:
        """Half of a split time, or its halves in the wrong order, would bias every result."""
        first, *rest = self.ends
        counts = [sum(has(line, column) for line in censored) for column in self.ends]
        parameter = "--end_column" if self._starts else "--time_column"
        if rest and counts[0] > counts[1]:
            yield (
                f'patients without an event have a "{first}", which is named as the time of the '
                f"event. Name the last follow-up second: {parameter} {rest[0]},{first}."
            )
        elif not rest and _HALVES.get(first) in self._table.columns:
            yield f'"{first}" is no time of death. Pass {parameter} {_HALVES[first]},{first}.'
        elif (
            len(censored) >= _FEWEST_FOR_A_PATTERN
            and not any(counts)
            and any(has(line, first) for line in self._table.lines)
        ):
            yield (
                f'no patient without an event has a "{first}". Give their last follow-up there, '
                f"or name its column too: {parameter} {first},COLUMN."
            )


def _read(line: Line, column: str, parse: Callable[[str], Value]) -> Value:
    text = line.cells[column]
    try:
        if why := fault("time", text):
            raise ValueError(why)
        return parse(text)
    except ValueError as error:
        raise ValueError(f"{line.name(column)} {error}") from None
