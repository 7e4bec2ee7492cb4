"""The kinds of endpoint. Each is a module here whose `ENDPOINT` is its class; no list names them.

Every layer says what it needs of one, in a class that extends the one before: `Endpoint` in
`cohort`, `Fittable` in `models`, `Scorable` in `evaluation` and `Drawable` in `report`. Planning
and scoring load these modules, so their methods import the heavy libraries only when called.
"""

import pkgutil
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any

from histoprog.cohort.table import column_name
from histoprog.formats.cohort import Observed, Outcomes
from histoprog.formats.files import NewerFormatError
from histoprog.report.findings import Drawable

_NAME = re.compile(r"\w[\w .%()+-]{0,59}")
"""It goes into the names of files and tasks."""


def kinds() -> dict[str, type[Drawable[Any]]]:
    found = [import_module(f"{__name__}.{m.name}").ENDPOINT for m in pkgutil.iter_modules(__path__)]
    found += [variant for each in found for variant in each.__subclasses__()]
    return {each.kind: each for each in sorted(found, key=lambda each: each.precedence)}


def parse_endpoints(written: str) -> dict[str, str]:
    """Read `os,grade:ordinal`. A kind that is not written is empty."""
    found: dict[str, str] = {}
    for entry in filter(str.strip, written.split(",")):
        name, _, kind = map(str.strip, entry.partition(":"))
        if not _NAME.fullmatch(name):
            raise ValueError(
                f'"{name}" cannot name an endpoint. Rename its column, with at most 60 letters, '
                "digits, spaces and underscores"
            )
        if kind and kind.casefold() not in kinds():
            choices = ", ".join(each for each in kinds() if " " not in each)
            raise ValueError(f'there is no type "{kind}". Choose from {choices}')
        if column_name(name) in map(column_name, found):
            raise ValueError(f'"{name}" is named twice. Keep one')
        found[name] = kind.casefold()
    return found


def endpoints_named(kind_of: Mapping[str, str]) -> list[Drawable[Any]]:
    """Without values, as a frozen model has them."""
    known = kinds()
    if unknown := set(kind_of.values()) - known.keys():
        raise NewerFormatError(
            f'this histoprog has no endpoint of kind "{min(unknown)}". Upgrade it'
        )
    return [known[kind](name) for name, kind in kind_of.items()]


def endpoints_of(outcomes: Outcomes) -> list[Drawable[Any]]:
    named = endpoints_named({name: each.kind for name, each in outcomes.endpoints.items()})
    return [
        replace(each, values=observed.values, strata=outcomes.strata, read_from=observed.columns)
        for each, observed in zip(named, outcomes.endpoints.values(), strict=True)
    ]


def outcomes_of(endpoints: Iterable[Drawable[Any]], strata: Mapping[str, str] = {}) -> Outcomes:
    """The form in which a job holds them."""
    own = {
        e.name: Observed(kind=e.kind, by_slide=e.by_slide, columns=e.columns, values=e.values)
        for e in endpoints
    }
    return Outcomes(endpoints=own, strata=strata)
