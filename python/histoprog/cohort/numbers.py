"""Numbers with either decimal mark, and with thousands where those cannot be decimals."""

import math
import re
from collections.abc import Iterable

_DECIMAL = re.compile(r"[-+]?(?:0([.,])\d+|\d+([.,])(?:\d{1,2}|\d{4,})|\d{4,}([.,])\d+)")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([\s.,'’])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")


def unsure_marks(texts: Iterable[str], delimiter: str) -> set[str]:
    """The marks that could separate thousands in a column: no cell shows them to be decimal."""
    decimal, grouping = set(), set()
    for text in set(texts):
        if proof := _DECIMAL.fullmatch(text):
            decimal.add(proof[1] or proof[2] or proof[3])
        elif (grouped := _GROUPED.fullmatch(text)) and (grouped[2] or grouped[3]):
            grouping.add(grouped[1])
    return {".", ","} - (decimal or ({"."} if delimiter != ";" else set())) | grouping


def parse_number(text: str, unsure: set[str]) -> float:
    """`unsure` holds the marks that could separate thousands in this column."""
    plain = text.replace("−", "-")
    if grouped := _GROUPED.fullmatch(plain):
        mark = grouped[1]
        # Spaces can only group digits, and so can a mark that is repeated or precedes another.
        if mark not in ".," or grouped[2] or grouped[3]:
            plain = plain.replace(mark, "")
        elif mark in unsure:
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
