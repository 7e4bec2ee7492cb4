"""The kinds of endpoint. Each is a module here whose `ENDPOINT` is its class; no list names them.

Every layer says what it needs of one, in a class that extends the one before: `Endpoint` in
`cohort`, `Fittable` in `models`, `Scorable` in `evaluation` and `Drawable` in `report`. Planning
and scoring load these modules, so their methods import the heavy libraries only when called.
"""

import pkgutil
from collections.abc import Iterable, Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any

from histoprog.formats.cohort import Observed, Outcomes
from histoprog.formats.files import NewerFormatError
from histoprog.report.findings import Drawable


def kinds() -> dict[str, type[Drawable[Any]]]:
    found = [import_module(f"{__name__}.{m.name}").ENDPOINT for m in pkgutil.iter_modules(__path__)]
    return {each.kind: each for each in sorted(found, key=lambda each: each.precedence)}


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
    return [replace(each, values=outcomes[each.name], strata=outcomes.strata) for each in named]


def outcomes_of(endpoints: Iterable[Drawable[Any]], strata: Mapping[str, str] = {}) -> Outcomes:
    """The form in which a job holds them."""
    own = {e.name: Observed(kind=e.kind, by_slide=e.by_slide, values=e.values) for e in endpoints}
    return Outcomes(endpoints=own, strata=strata)
