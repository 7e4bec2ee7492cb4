"""Times to an event: their units, and how far follow-up reaches."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import ROUND_DOWN, Context, Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoprog.cohort.endpoint import Truth
from histoprog.cohort.rows import DAYS_IN, SheetRow
from histoprog.formats.arrays import Flags, Floats, Integers
from histoprog.formats.cohort import DEVELOPMENT
from histoprog.formats.model import ModelCard

FEWEST_AT_RISK = 5
_FEWEST_FOR_A_MEDIAN = 3
_SUSPECT_RATIO = 10


@dataclass(frozen=True)
class Survival(Truth):
    time: Floats
    event: Flags
    competing: Flags | None = None
    """Who had another event, which keeps this one from happening. Hazards censor them."""

    @property
    def ended(self) -> Flags:
        """Whose follow-up ended in an event of either kind."""
        return self.event if self.competing is None else self.event | self.competing

    @property
    def target(self) -> NDArray[Any]:
        """As scikit-survival has it."""
        return np.array(
            list(zip(self.event, self.time, strict=True)), [("event", bool), ("time", float)]
        )

    def at_risk(self, times: Floats) -> Integers:
        """How many were followed to each time, or beyond it."""
        return len(self.time) - np.searchsorted(np.sort(self.time), times)

    def comparable(self, classes: list[str]) -> Iterator[tuple[Integers, Integers, Flags]]:
        died = np.flatnonzero(self.event)
        lead = self.time - self.time[died, None]
        yield died, self.owners, (lead > 0) | ((lead == 0) & ~self.event)


def last_supported(times: Floats) -> float:
    """The last time to which enough patients were followed."""
    return float(np.sort(times)[-FEWEST_AT_RISK]) if len(times) >= FEWEST_AT_RISK else 0.0


def still_followed(outcome: Survival, times: Floats) -> Floats:
    """Kaplan–Meier's chance of no censoring before each time. At a tie, events come first."""
    moments, index = np.unique(outcome.time, return_inverse=True)
    ended, censored = np.bincount(index), np.bincount(index, ~outcome.ended)
    at_risk = ended[::-1].cumsum()[::-1] - (ended - censored)
    staying = np.concatenate([[1], np.cumprod(1 - censored / np.maximum(at_risk, 1))])
    return np.asarray(staying[np.searchsorted(moments, times)])


def median_follow_up(outcome: Survival) -> float | None:
    """By reverse Kaplan–Meier. None if it is not reached."""
    times = np.sort(outcome.time)
    halved = times[still_followed(outcome, np.nextafter(times, np.inf)) <= 0.5]
    return float(halved[0]) if len(halved) else None


def rounded_down(time: float) -> float:
    """To two digits, so that a shared model does not hold some patient's own time."""
    return float(Context(2, ROUND_DOWN).create_decimal(Decimal(repr(time))))


def default_horizons(outcome: Survival) -> list[float]:
    """The quartiles of the event times."""
    deaths = outcome.time[outcome.event]
    quartiles = np.percentile(deaths, [25, 50, 75]).tolist() if len(deaths) else []
    return sorted(set(map(rounded_down, quartiles)) - {0})


def convert_times(
    columns: dict[str, list[SheetRow]], card: ModelCard | None
) -> tuple[str | None, list[str]]:
    """Put every time in one unit, the training patients' if known. Return it, and any mistakes.

    `columns` has the rows as each column of times gives them, by its name.
    """
    timed = [row for rows in columns.values() for row in rows if row.time is not None]
    declared = [row for row in timed if row.time_unit]
    if declared and len(declared) < len(timed):
        return None, [
            f'{row.where}: "time_unit" is empty. Give it for every time, or for none.'
            for row in timed
            if not row.time_unit
        ]
    if timed and not declared:
        return None, [doubt for each in columns.items() for doubt in _suspect_units(*each)]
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


def _suspect_units(column: str, rows: list[SheetRow]) -> Iterator[str]:
    cohorts = defaultdict(list)
    for row in rows:
        cohorts[row.cohort].append(row)
    usual = _median_time(cohorts[DEVELOPMENT])
    for cohort, own in cohorts.items():
        median = _median_time(own)
        if usual and median and abs(math.log(median / usual)) > math.log(_SUSPECT_RATIO):
            yield (
                f'The median "{column}" is {median:g} in the cohort "{cohort}", but {usual:g} in '
                "training, so they may be in different units. Declare the units in a "
                '"time_unit" column: days, weeks, months or years.'
            )


def _median_time(rows: list[SheetRow]) -> float | None:
    times = {row.patient_id: row.time for row in rows if row.time is not None}
    enough = len(times) >= _FEWEST_FOR_A_MEDIAN
    return rounded_down(float(np.median(list(times.values())))) if enough else None
