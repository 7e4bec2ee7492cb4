"""Units of time, and how far follow-up reaches."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from decimal import ROUND_DOWN, Context, Decimal

import numpy as np

from histoprog.artefacts.arrays import Floats
from histoprog.artefacts.cohort import DEVELOPMENT, Outcomes
from histoprog.artefacts.model import ModelCard
from histoprog.cohort.rows import DAYS_IN, SheetRow
from histoprog.cohort.units import Survival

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


def median_follow_up(rows: list[SheetRow]) -> float | None:
    times = {row.patient_id: row.time for row in rows if row.time is not None}
    enough = len(times) >= _FEWEST_FOR_A_MEDIAN
    return rounded_down(float(np.median(list(times.values())))) if enough else None


def default_horizons(outcomes: Outcomes) -> list[float]:
    """The quartiles of the event times."""
    deaths = [follow_up.time for follow_up in outcomes.survival.values() if follow_up.event]
    quartiles = np.percentile(deaths, [25, 50, 75]).tolist() if deaths else []
    return sorted(set(map(rounded_down, quartiles)) - {0})


def convert_times(rows: list[SheetRow], card: ModelCard | None) -> tuple[str | None, list[str]]:
    """Put every time in the training patients' unit. Return that unit, and any mistakes."""
    timed = [row for row in rows if row.time is not None]
    declared = [row for row in timed if row.time_unit]
    if declared and len(declared) < len(timed):
        return None, [
            f'{row.where}: "time_unit" is empty. Give it for every time, or for none.'
            for row in timed
            if not row.time_unit
        ]
    development = [str(row.time_unit) for row in declared if row.cohort == DEVELOPMENT]
    units = Counter(sorted(development or (str(row.time_unit) for row in declared)))
    unit = card.time_unit if card else max(units, key=units.__getitem__, default=None)
    if not (unit and declared):
        return unit, list(_suspect_units(timed, card))
    for row in declared:
        row.time = (row.time or 0) * (DAYS_IN[str(row.time_unit)] / DAYS_IN[unit])
    return unit, []


def _suspect_units(rows: list[SheetRow], card: ModelCard | None) -> Iterator[str]:
    cohorts = defaultdict(list)
    for row in rows:
        cohorts[row.cohort].append(row)
    usual = card.median_follow_up if card else median_follow_up(cohorts[DEVELOPMENT])
    remedy = 'Declare the units in a "time_unit" column: days, weeks, months or years.'
    if card and not card.time_unit:
        remedy = 'The model was trained without a "time_unit", so convert the times to its unit.'
    for cohort, own in cohorts.items():
        median = median_follow_up(own)
        if usual and median and abs(math.log(median / usual)) > math.log(_SUSPECT_RATIO):
            yield (
                f'The median "time" is {median:g} in the cohort "{cohort}", but {usual:g} in '
                f"training, so they may be in different units. {remedy}"
            )
