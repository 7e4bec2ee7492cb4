"""Numbers with either decimal mark, and with thousands where those cannot be decimals."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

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
    plain = text.replace("−", "-")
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
