"""Which endpoints a study has: find their columns in the tables, and read them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any, cast

from histoprog.cohort.clinical import ClinicalReader
from histoprog.cohort.follow_up import convert_times
from histoprog.cohort.grid import some
from histoprog.cohort.named_columns import coding_among_several, rows_from
from histoprog.cohort.sources import ColumnSettings, Tables
from histoprog.cohort.table import column_name
from histoprog.endpoints import endpoints_named, kinds
from histoprog.endpoints.classes import ClassEndpoint
from histoprog.endpoints.survival import SurvivalEndpoint
from histoprog.formats.evaluation import SIGNIFICANT
from histoprog.pipeline.given import Given
from histoprog.pipeline.parameters import Parameters
from histoprog.report.findings import Drawable
from histoprog.report.wording import listed

Endpoints = list[Drawable[Any]]


def wanted_columns(given: Given) -> list[str]:
    """All that an endpoint of these names could be read from."""
    names = [*given.parameters.named_endpoints, *(given.card.kinds if given.card else ())]
    return [c for name in names for kind in kinds().values() for c in kind(name).named_columns]


def seek_endpoints(given: Given, tables: Tables) -> Endpoints:
    """The primary one comes first. Mistakes are added to the tables'."""
    usual = {kind.usual_name: kind.kind for kind in kinds().values() if kind.usual_name}
    asked, card = given.parameters.named_endpoints, given.card
    if card and (asked or not card.kinds.items() <= usual.items()):
        tables.problems += _beyond_the_model(asked, card.kinds)
        endpoints = [_placed(each, tables) for each in endpoints_named(card.kinds)]
    elif asked:
        named = {name: kind or _kind_of(name, tables) for name, kind in asked.items()}
        endpoints = [_placed(each, tables) for each in endpoints_named(named)]
        if not tables.problems:
            tables.problems += [problem for e in endpoints for problem in _absent(e, tables)]
    else:
        endpoints = endpoints_named(usual)
    tables.outcomes = [column for endpoint in endpoints for column in endpoint.columns]
    taken = {part for each in endpoints if _is_usual(each) for part in each.parts}
    # Labels that are no endpoint still tell whether a model has only learned them.
    spare = {*SurvivalEndpoint.parts, *(p for p in ClassEndpoint.parts if p in tables.outcomes)}
    tables.leave_unread(spare - taken)
    return endpoints


def _is_usual(endpoint: Drawable[Any]) -> bool:
    return endpoint.columns == list(endpoint.parts)


def _kind_of(name: str, tables: Tables) -> str:
    """Half of a pair is taken as survival too, so that the other half is asked for."""
    timed = SurvivalEndpoint(name)
    found = [column in tables.names for column in timed.named_columns]
    in_part = (any(found) or _is_usual(timed)) and column_name(name) not in tables.names
    usual = _is_usual(timed) and tables.names.issuperset(timed.parts)
    return timed.kind if all(found) or usual or in_part else ClassEndpoint.kind


def _placed(endpoint: Drawable[Any], tables: Tables) -> Drawable[Any]:
    """A column that `--label_column` names goes by `label` everywhere, as a covariate too."""
    named, label = endpoint.named_columns, list(ClassEndpoint.parts)
    if tables.chosen.get(label[0]) == named:
        return replace(endpoint, read_from=label)
    usual = label if endpoint.name == ClassEndpoint.usual_name else endpoint.columns
    is_named = tables.names.issuperset(named) and not tables.names.issuperset(usual)
    return replace(endpoint, read_from=named if is_named else usual)


def _absent(endpoint: Drawable[Any], tables: Tables) -> Iterator[str]:
    if not (lacking := [column for column in endpoint.columns if column not in tables.names]):
        return
    known = sorted(filter(None, tables.names))
    pairs = [c.removesuffix("_time") for c in known if c.replace("_time", "_event", 1) in known]
    close = " or ".join(get_close_matches(column_name(endpoint.name), pairs, n=2))
    hint = f"Did you mean {close}?" if close else f"There are {some(known, 30)}."
    if len(lacking) < len(endpoint.columns):
        hint = "A time to an event needs both columns."
    elif tables.names.issuperset(SurvivalEndpoint.parts) and not close:
        hint += f' "time" with "event" is the endpoint {SurvivalEndpoint.usual_name}.'
    columns = listed([f'"{column}"' for column in lacking])
    yield f"--endpoints has {endpoint.name}, but no table has {columns}. {hint}"


def _beyond_the_model(asked: dict[str, str], learned: dict[str, str]) -> Iterator[str]:
    alike = all(learned.get(name, "?").startswith(kind) for name, kind in asked.items())
    if asked and not (alike and asked.keys() == learned.keys()):
        own = listed([f"{name} ({kind})" for name, kind in learned.items()])
        yield f"The --model predicts {own}, wherever their columns are. Leave out --endpoints."


def with_enough_permutations(parameters: Parameters, endpoints: int) -> Parameters:
    """With fewer, no p-value could be small enough to pass Holm's correction."""
    least = round(endpoints / SIGNIFICANT) - 1
    return parameters.model_copy(update={"permutations": max(parameters.permutations, least)})


@dataclass(frozen=True)
class Reading:
    """Each endpoint's view of the tables, in which its own columns play the parts that it reads."""

    endpoints: Endpoints
    readers: list[ClinicalReader]
    time_unit: str | None
    has_follow_up: bool

    def values(self, given: Given, *, whole: bool) -> Endpoints:
        """Mistakes are added to the readers'. The rows are `whole` if none had a mistake."""
        found = []
        for endpoint, reader in zip(self.endpoints, self.readers, strict=True):
            suited = endpoint if given.card else cast("Drawable[Any]", endpoint.suited_to(reader))
            found.append(replace(suited, values=suited.read(reader, given.parameters)))
            asked = whole and given.parameters.endpoints and not given.card
            if asked and not (found[-1].values or reader.problems):
                reader.problems.append(
                    f"--endpoints has {endpoint.name}, but nobody in the study has "
                    f"{endpoint.noun} for it. Fill in its columns, or leave it out."
                )
        return found


def open_endpoints(endpoints: Endpoints, reader: ClinicalReader, given: Given) -> Reading:
    """Every time is put in one unit."""
    timed = [each for each in endpoints if isinstance(each, SurvivalEndpoint)]
    settings, readers, times = given.parameters.only(ColumnSettings), [], {}
    covariates = set(map(column_name, given.parameters.covariates.split(",")))
    for endpoint in endpoints:
        own, coding, columns = (
            reader,
            settings,
            dict(zip(endpoint.parts, endpoint.columns, strict=False)),
        )
        if columns and not _is_usual(endpoint):
            if "event" in columns and (timed[1:] or settings.event_column):
                coding = coding_among_several(columns["event"], reader, settings)
            own = replace(reader, rows=rows_from(columns, reader, coding))
        if "time" in columns:
            times[columns["time"]] = own.rows
            reader.problems += [
                f'--covariates has "{column}", which is the outcome. Remove it.'
                for column in covariates.intersection(endpoint.columns)
            ]
        readers.append(own)
    unit, problems = convert_times(times, given.card)
    reader.problems += problems
    followed = any(None not in (row.time, row.event) for rows in times.values() for row in rows)
    return Reading(endpoints, readers, unit, followed)
