"""From profiles to the numbers that a model is given."""

from collections.abc import Iterable

import numpy as np

from histoprog.artefacts.arrays import Floats
from histoprog.artefacts.cohort import Specimen, Task
from histoprog.artefacts.profiles import Profile, View, pool
from histoprog.artefacts.settings import ModelSettings
from histoprog.atlas.composition import log_ratios
from histoprog.cohort.units import Unit, units_of
from histoprog.models.arms import Arm


def units_in(view: View, task: Task, specimens: Iterable[Specimen]) -> list[Unit]:
    return units_of(task, (specimen for specimen in specimens if specimen.key in view))


def units_for(arm: Arm, view: View, task: Task, specimens: Iterable[Specimen]) -> list[Unit]:
    """Those that the arm has something to go on for."""
    return units_in(view, task, specimens) if arm.grid else units_of(task, specimens)


def pooled(view: View, units: list[Unit]) -> list[Profile]:
    return [pool([view[specimen.key] for specimen in unit.specimens]) for unit in units]


def top_rows(profile: Profile) -> Floats:
    """The first tiles of the ranking: at most a third of all, so that hot and cold differ."""
    return profile.best_rows[: max(1, profile.tiles // 3)]


def describe_units(arm: Arm, view: View, units: list[Unit], settings: ModelSettings) -> Floats:
    return describe(arm, pooled(view, units), settings) if arm.grid else np.empty((len(units), 0))


def describe(arm: Arm, profiles: list[Profile], settings: ModelSettings) -> Floats:
    # Ten tiles make no composition, so clusters always go by the threshold.
    by_threshold = arm.tiles == "all" or arm.needs_atlas or settings.select == "threshold"
    chosen = [
        (p.total, p.passed)
        if by_threshold and p.passed
        else (top_rows(p).sum(axis=0, dtype=np.float64), len(top_rows(p)))
        for p in profiles
    ]
    totals = np.array([total for total, _ in chosen])
    if arm.needs_atlas:
        return log_ratios(totals, settings.zeros, soft=settings.soft)
    return np.asarray(totals / np.array([[tiles] for _, tiles in chosen]))
