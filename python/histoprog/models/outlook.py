"""From a model's scores to chances of survival, by Breslow's baseline hazard."""

import numpy as np

from histoprog.artefacts.arrays import Floats
from histoprog.artefacts.model import Outlook
from histoprog.cohort.follow_up import last_supported, rounded_down
from histoprog.cohort.units import Survival

_STEPS = 100


def fit_outlook(
    scores: Floats, outcome: Survival, horizon: float | None, slope: float = 1
) -> Outlook:
    """`slope` times a score is a log hazard."""
    last = last_supported(outcome.time)
    limit = last if last == horizon else rounded_down(last)
    order = np.argsort(outcome.time, kind="stable")
    time, hazard = outcome.time[order], np.exp(slope * (scores[order] - np.median(scores)))
    deaths = time[outcome.event[order]]
    at_risk = hazard[::-1].cumsum()[::-1][np.searchsorted(time, deaths)]
    passed = np.searchsorted(deaths, np.linspace(0, limit, _STEPS + 1), side="right")
    return Outlook(
        percentiles=np.percentile(scores, range(1, 100)).tolist(),
        slope=slope,
        limit=limit,
        cumulative_hazard=np.concatenate([[0], (1 / at_risk).cumsum()])[passed].tolist(),
    )
