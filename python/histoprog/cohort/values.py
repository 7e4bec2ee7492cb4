"""Numbers and dates, in the notation that their whole column shows."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime

# Numbers with either decimal mark, and with thousands where those cannot be decimals.

_DECIMAL = re.compile(r"[-+]?(?:0([.,])\d+|\d+([.,])(?:\d{1,2}|\d{4,})|\d{4,}([.,])\d+)")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([\s.,'’])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")


@dataclass(frozen=True)
class Marks:
    """What a column shows `.` and `,` to mean. A mark in neither set is unsure."""

    decimal: set[str]
    thousands: set[str]


def marks_of(texts: Iterable[str], delimiter: str) -> Marks:
    """Without a sign to the contrary, a point is decimal unless semicolons separate the cells."""
    decimal, thousands = set(), set()
    for text in {text.replace("−", "-") for text in texts}:
        if proof := _DECIMAL.fullmatch(text):
            decimal.add(proof[1] or proof[2] or proof[3])
        elif (grouped := _GROUPED.fullmatch(text)) and (grouped[2] or grouped[3]):
            thousands.add(grouped[1])
    usual = {"."} if delimiter != ";" else set()
    # Beside a workbook's text, its numbers have decimal points all the same.
    stored = set() if delimiter else {"."}
    return Marks((decimal or usual) - thousands, thousands - decimal - stored)


def parse_number(text: str, marks: Marks) -> float:
    plain = text.replace("−", "-").replace("\N{FULLWIDTH FULL STOP}", ".")
    if grouped := _GROUPED.fullmatch(plain):
        mark = grouped[1]
        # Spaces can only group digits, and so can a mark that is repeated or precedes another.
        if mark not in ".," or grouped[2] or grouped[3] or mark in marks.thousands:
            plain = plain.replace(mark, "")
        elif mark not in marks.decimal:
            raise ValueError(
                f'is {text}, where "{mark}" may mark thousands or decimals. '
                f"Write {text.replace(mark, '')} or {text.replace(mark, '.')}0."
            )
    try:
        number = math.nan if "_" in plain else float(plain.replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f'is "{text}", which is no number. Write a plain one, or leave it empty.')
    return number


# Dates, in the order of day and month that their column shows.

_CLOCK = re.compile(r"[T ,]+\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([AP]M|Z|UTC|[-+]\d\d:?\d\d)?$", re.I)
_YEAR_FIRST = re.compile(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)|(\d{4})(\d\d)(\d\d)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|(?<!-)\d\d)")
_IN_WORDS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%Y %b %d")
_REMEDY = "Write the column's dates as in 2021-12-31."
_MONTHS = 12


class DateColumn:
    def __init__(self, texts: Iterable[str]) -> None:
        days = {_CLOCK.sub("", text) for text in texts}
        pairs = [(int(m[1]), int(m[3])) for m in map(_YEAR_LAST.fullmatch, days) if m]
        self._day_first = any(first > _MONTHS >= second for first, second in pairs)
        self._month_first = any(second > _MONTHS >= first for first, second in pairs)
        # A spreadsheet that expects the other order swaps the dates it can, and leaves the rest.
        converted = [int(m[4] or m[7]) for m in map(_YEAR_FIRST.fullmatch, days) if m]
        left = bool(pairs) and all(max(pair) > _MONTHS for pair in pairs)
        self._half_converted = left and max(converted, default=0) <= _MONTHS

    def parse(self, text: str) -> date:
        """The time of day is dropped."""
        day = _CLOCK.sub("", text)
        spelled, formats = self._in_digits(day) or (_in_words(day), _IN_WORDS)
        for form in formats:
            with suppress(ValueError):
                return datetime.strptime(spelled, form).date()
        raise ValueError(f'is "{text}", which is no date. {_REMEDY}')

    def _in_digits(self, text: str) -> tuple[str, tuple[str, ...]] | None:
        if found := _YEAR_FIRST.fullmatch(text):
            year, month, day = filter(None, found.group(1, 3, 4, 5, 6, 7))
            if self._half_converted and int(month) != int(day):
                raise ValueError(
                    f"is {text}, among dates written otherwise, so a spreadsheet may have swapped "
                    f"its day and month. Check it. {_REMEDY}"
                )
        elif found := _YEAR_LAST.fullmatch(text):
            day, _, month, year = found.groups()
            if self._day_first == self._month_first and int(day) != int(month):
                why = "holds both orders" if self._day_first else "does not show which comes first"
                raise ValueError(f"is {text}, but of day and month the column {why}. {_REMEDY}")
            if self._month_first:
                day, month = month, day
        else:
            return None
        return f"{year} {month} {day}", ("%Y %m %d" if len(year) == 4 else "%y %m %d",)


def _in_words(text: str) -> str:
    """`31st Dec, 2021`, `31-Dec-2021` and `31DEC2021` are alike."""
    return " ".join(re.findall(r"\d+|[^\W\d]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text)))
