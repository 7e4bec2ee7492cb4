"""The patients or slides that an outcome belongs to, and how far follow-up reaches."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import ROUND_DOWN, Context, Decimal
from typing import Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from histoprog.cohort.rows import DAYS_IN, SheetRow
from histoprog.formats.arrays import Flags, Floats, Integers
from histoprog.formats.cohort import DEVELOPMENT, Outcomes, Specimen, Task
from histoprog.formats.model import ModelCard

# The rows of a task: patients for survival, slides for subtype.


class Named(Protocol):
    @property
    def patient_id(self) -> str: ...
    @property
    def slide_id(self) -> str | None: ...


Row = TypeVar("Row", bound=Named)


@dataclass(frozen=True)
class Unit:
    specimens: list[Specimen]
    patient_id: str
    slide_id: str | None

    @property
    def fold(self) -> str:
        return self.specimens[0].fold


@dataclass(frozen=True)
class Survival:
    time: Floats
    event: Flags
    strata: NDArray[np.str_] | None = None

    def __getitem__(self, rows: Flags | Integers) -> Self:
        strata = None if self.strata is None else self.strata[rows]
        return type(self)(self.time[rows], self.event[rows], strata)

    def by_stratum(self) -> list[Integers]:
        if self.strata is None:
            return [np.arange(len(self.time))]
        return [np.flatnonzero(self.strata == stratum) for stratum in np.unique(self.strata)]


@dataclass(frozen=True)
class Subtypes:
    label: NDArray[np.str_]
    patient: Integers

    def __getitem__(self, rows: Flags | Integers) -> Self:
        return type(self)(self.label[rows], self.patient[rows])


Truth = Survival | Subtypes


def units_of(task: Task, specimens: Iterable[Specimen]) -> list[Unit]:
    """Group the specimens, in an order that owes nothing to the samplesheet's."""
    groups = defaultdict(list)
    for specimen in sorted(specimens, key=lambda s: (s.patient_id, s.slide_id)):
        slide_id = specimen.slide_id if task == "subtype" else None
        groups[specimen.patient_id, slide_id].append(specimen)
    return [Unit(members, *name) for name, members in groups.items()]


def patient_numbers(rows: Sequence[Named]) -> Integers:
    return np.unique([row.patient_id for row in rows], return_inverse=True)[1]


def with_truth(task: Task, rows: Iterable[Row], outcomes: Outcomes) -> tuple[list[Row], Truth]:
    """Keep the rows whose outcome is known, and return those outcomes beside them."""
    if task == "survival":
        known = [row for row in rows if row.patient_id in outcomes.survival]
        follow_ups = [outcomes.survival[row.patient_id] for row in known]
        return known, Survival(
            np.array([f.time for f in follow_ups]),
            np.array([f.event for f in follow_ups], bool),
            np.array([outcomes.strata[r.patient_id] for r in known]) if outcomes.strata else None,
        )
    known = [row for row in rows if row.slide_id in outcomes.subtype]
    labels = np.array([outcomes.subtype[str(row.slide_id)] for row in known], str)
    return known, Subtypes(labels, patient_numbers(known))


# Units of time, and how far follow-up reaches.

FEWEST_AT_RISK = 5
_FEWEST_FOR_A_MEDIAN = 3
_SUSPECT_RATIO = 10


def last_supported(times: Floats) -> float:
    """The last time to which enough patients were followed."""
    return float(np.sort(times)[-FEWEST_AT_RISK]) if len(times) >= FEWEST_AT_RISK else 0.0


def still_followed(outcome: Survival, times: Floats) -> Floats:
    """Kaplan–Meier's chance of no censoring before each time. At a tie, events come first."""
    moments, index = np.unique(outcome.time, return_inverse=True)
    ended, censored = np.bincount(index), np.bincount(index, ~outcome.event)
    at_risk = ended[::-1].cumsum()[::-1] - (ended - censored)
    staying = np.concatenate([[1], np.cumprod(1 - censored / np.maximum(at_risk, 1))])
    return np.asarray(staying[np.searchsorted(moments, times)])


def rounded_down(time: float) -> float:
    """To two digits, so that a shared model does not hold some patient's own time."""
    return float(Context(2, ROUND_DOWN).create_decimal(Decimal(repr(time))))


def _median_follow_up(rows: list[SheetRow]) -> float | None:
    times = {row.patient_id: row.time for row in rows if row.time is not None}
    enough = len(times) >= _FEWEST_FOR_A_MEDIAN
    return rounded_down(float(np.median(list(times.values())))) if enough else None


def default_horizons(outcomes: Outcomes) -> list[float]:
    """The quartiles of the event times."""
    deaths = [follow_up.time for follow_up in outcomes.survival.values() if follow_up.event]
    quartiles = np.percentile(deaths, [25, 50, 75]).tolist() if deaths else []
    return sorted(set(map(rounded_down, quartiles)) - {0})


def convert_times(rows: list[SheetRow], card: ModelCard | None) -> tuple[str | None, list[str]]:
    """Put every time in one unit, the training patients' if known. Return it, and any mistakes."""
    timed = [row for row in rows if row.time is not None]
    declared = [row for row in timed if row.time_unit]
    if declared and len(declared) < len(timed):
        return None, [
            f'{row.where}: "time_unit" is empty. Give it for every time, or for none.'
            for row in timed
            if not row.time_unit
        ]
    if timed and not declared:
        return None, list(_suspect_units(timed))
    development = [str(row.time_unit) for row in declared if row.cohort == DEVELOPMENT]
    units = Counter(sorted(development or (str(row.time_unit) for row in declared)))
    unit = (card and card.time_unit) or max(units, key=units.__getitem__, default=None)
    for row in declared:
        row.time = (row.time or 0) * (DAYS_IN[str(row.time_unit)] / DAYS_IN[str(unit)])
    return unit, []


def unknown_unit(card: ModelCard, cohort_unit: str | None) -> str | None:
    """Say why the model's times cannot be set against a cohort's, if that is so."""
    remedies = []
    if not card.time_unit:
        remedies.append(
            'The model was trained without a "time_unit": write the unit of its training times '
            'into model.json, as in "time_unit": "months".'
        )
    if not cohort_unit:
        remedies.append('This cohort has no "time_unit": add it as days, weeks, months or years.')
    return " ".join(remedies) or None


def _suspect_units(rows: list[SheetRow]) -> Iterator[str]:
    cohorts = defaultdict(list)
    for row in rows:
        cohorts[row.cohort].append(row)
    usual = _median_follow_up(cohorts[DEVELOPMENT])
    for cohort, own in cohorts.items():
        median = _median_follow_up(own)
        if usual and median and abs(math.log(median / usual)) > math.log(_SUSPECT_RATIO):
            yield (
                f'The median "time" is {median:g} in the cohort "{cohort}", but {usual:g} in '
                "training, so they may be in different units. Declare the units in a "
                '"time_unit" column: days, weeks, months or years.'
            )
