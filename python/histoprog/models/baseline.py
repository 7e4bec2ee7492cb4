"""From a model's scores to chances of survival, in figures that each pool several patients.

Whoever has the training slides can work out their scores. Breslow's hazard jumps by the sum of
those still at risk, and plain percentiles are the scores themselves, so both would name patients.
"""

from typing import Any

import numpy as np
from scipy.stats.mstats import hdquantiles

from histoprog.cohort.follow_up import Survival, last_supported, rounded_down
from histoprog.formats.arrays import Flags, Floats, Integers
from histoprog.formats.model import BaselineSurvival
from histoprog.models.cox import EVENTS_PER_FEATURE, PartialLikelihood
from histoprog.models.tuning import standardise

_STEPS = 100
_FEWEST_POOLED = 5
_SCORE_STEPS_PER_SD = 100
_SLOPE_PENALTY = 0.01
"""A handful of validation patients can be in perfect order, which would make the slope endless."""


def fit_baseline(
    scores: Floats, outcome: Survival, horizon: float | None, slope: float = 1
) -> BaselineSurvival:
    """`slope` times a score is a log hazard."""
    last = last_supported(outcome.time)
    limit = last if last == horizon else rounded_down(last)
    percentiles = _quantiles(scores, np.arange(1, 100) / 100)
    hazard = np.exp(slope * (scores - percentiles[49]))
    competing = _competing(scores - percentiles[49], outcome, limit)
    return BaselineSurvival(
        **competing,
        percentiles=percentiles.tolist(),
        slope=slope,
        limit=limit,
        cumulative_hazard=_cumulative_hazard(hazard, outcome, limit).tolist(),
    )


def _competing(scores: Floats, outcome: Survival, limit: float) -> dict[str, Any]:
    """The other cause has a hazard of its own, which follows the score given enough events."""
    if outcome.competing is None or not outcome.competing.any():
        return {}
    other, slope = Survival(outcome.time, outcome.competing), 0.0
    if other.event.sum() >= EVENTS_PER_FEATURE:
        slope = _slope(scores, other, np.ones(len(scores), bool))
    hazard = _cumulative_hazard(np.exp(slope * scores), other, limit)
    return {"competing_slope": slope, "competing_hazard": hazard.tolist()}


def fit_slope(scores: Floats, outcome: Survival, unseen: Flags) -> float:
    """The log hazard per unit of risk, among the patients whom a network was not fitted on."""
    return max(_slope(scores, outcome, unseen), 0.0)


def _slope(scores: Floats, outcome: Survival, rows: Flags) -> float:
    standard, _, scale = standardise(scores[:, None])
    (weight,) = PartialLikelihood(standard[rows], outcome[rows]).maximise(_SLOPE_PENALTY)
    return float(weight / scale[0])


def median_score(scores: Floats) -> float:
    """That of the baseline which these scores would give."""
    return float(_quantiles(scores, np.array([0.5]))[0])


def _quantiles(scores: Floats, shares: Floats) -> Floats:
    """Harrell and Davis's, rounded so that they cannot be solved for the scores."""
    if not np.ptp(scores):
        return np.full(len(shares), scores[0])
    step = rounded_down(float(scores.std()) / _SCORE_STEPS_PER_SD)
    # Upwards, so that the many who share a score at the median stay at low risk.
    steps = np.ceil(np.asarray(hdquantiles(scores, shares)) / step)
    return np.asarray(np.maximum.accumulate(steps) * step)


def _cumulative_hazard(hazard: Floats, outcome: Survival, limit: float) -> Floats:
    """Of a piecewise exponential model: each piece's events over its time at risk, to 2 digits."""
    times = np.linspace(0, limit, _STEPS + 1)
    deaths = np.sort(outcome.time[outcome.event])
    passed = np.append(0, np.searchsorted(deaths, times[1:], side="right"))
    knots = _knots(passed)
    events = np.diff(passed[knots])
    knots[-1] = _end_of_deaths(deaths[passed[knots[-2]] : passed[-1]], times, knots[-2])
    at_risk = np.diff(hazard @ np.minimum(outcome.time[:, None], times[knots]))
    rises = events * np.diff(times[knots]) / np.maximum(at_risk, 1e-300)
    rounded = [0, *(float(f"{rise:.2g}") for rise in rises)]
    return np.asarray(np.interp(range(_STEPS + 1), knots, np.cumsum(rounded)))


def _end_of_deaths(deaths: Floats, times: Floats, start: int) -> int:
    """The step at which the last piece ends, so that its deaths are not spread over a plateau."""
    if len(deaths) < _FEWEST_POOLED:
        return _STEPS
    end = max(int(np.searchsorted(times, 2 * deaths.mean() - times[start])), start + 1)
    return end if end < (start + _STEPS) / 2 else _STEPS


def _knots(passed: Integers) -> list[int]:
    """The steps at which pieces meet, given how many events have passed by each step."""
    pooled, knots = max(_FEWEST_POOLED, np.sqrt(passed[-1])), [0]
    for step in range(1, _STEPS):
        if min(passed[step] - passed[knots[-1]], passed[-1] - passed[step]) >= pooled:
            knots.append(step)
    return [*knots, _STEPS]
