"""The patients that `--subgroups` names: `stage`, `stage=I|II` or `age<65`."""

import operator
import re
from collections.abc import Iterator
from statistics import median

from histoprog.cohort.sheet import some
from histoprog.cohort.traits import TraitReader

_COMPARISONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_MOST_NUMBERS = 6
_MOST_LEVELS = 100


def read_subgroups(wanted: str, reader: TraitReader) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for rule in filter(None, map(str.strip, wanted.split(","))):
        try:
            found |= _subgroups(rule, reader)
        except ValueError as error:
            reader.problems.append(f"--subgroups has {rule}, but {error}.")
    return found


def _subgroups(rule: str, reader: TraitReader) -> Iterator[tuple[str, list[str]]]:
    column, sign, wanted = map(
        str.strip, [*re.split("(<=|>=|<|>|=)", rule, maxsplit=1), "", ""][:3]
    )
    values = reader.read(column, "--subgroups", "number" if sign in _COMPARISONS else None)
    texts = {p: v if isinstance(v, str) else f"{v:g}" for p, v in values.items()}
    numbers = {p: v for p, v in values.items() if not isinstance(v, str)}
    levels = [v if isinstance(v, str) else f"{v:g}" for v in sorted(set(values.values()))]
    if sign in _COMPARISONS:
        if not re.fullmatch(r"-?\d+(\.\d+)?", wanted):
            raise ValueError(f'"{wanted}" is no number. Write it as in age<65')
        yield rule, [p for p, v in numbers.items() if _COMPARISONS[sign](v, float(wanted))]
    elif sign and values:
        chosen = {level.strip().casefold(): level for level in wanted.split("|")}
        if absent := sorted(chosen.keys() - {level.casefold() for level in levels}):
            raise ValueError(f'nobody has "{chosen[absent[0]]}". The column holds {some(levels)}')
        yield rule, [p for p, text in texts.items() if text.casefold() in chosen]
    elif numbers and len(levels) > _MOST_NUMBERS:
        cut = median(numbers.values())
        yield f"{column}<={cut:g}", [p for p, v in numbers.items() if v <= cut]
        yield f"{column}>{cut:g}", [p for p, v in numbers.items() if v > cut]
    elif len(levels) > _MOST_LEVELS:
        raise ValueError(f"that column has {len(levels)} values. Name some, as in {column}=a|b")
    else:
        for level in levels:
            yield f"{column}={level}", [p for p, text in texts.items() if text == level]
