"""The log-rank statistic, cheap enough for every permutation."""

import numpy as np

from histoprog.artefacts.arrays import Flags
from histoprog.cohort.units import Survival


def logrank_z(group: Flags, outcome: Survival) -> float:
    """Standardised excess of events in the group; 0 where nothing can be compared."""
    parts = [_excess(group[rows], outcome[rows]) for rows in outcome.by_stratum()]
    excess, variance = np.sum(parts, axis=0)
    return float(excess / np.sqrt(variance)) if variance > 0 else 0.0


def _excess(group: Flags, outcome: Survival) -> tuple[float, float]:
    times, deaths = np.unique(outcome.time[outcome.event], return_counts=True)
    at_risk = len(group) - np.searchsorted(np.sort(outcome.time), times)
    share = (group.sum() - np.searchsorted(np.sort(outcome.time[group]), times)) / at_risk
    ties = (at_risk - deaths) / np.maximum(at_risk - 1, 1)
    variance = np.sum(deaths * share * (1 - share) * ties)
    return outcome.event[group].sum() - np.sum(deaths * share), variance
