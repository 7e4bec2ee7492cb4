"""Vickers and Elkin's decision curves: true positives, less false ones at the threshold's odds."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from histoprog.cohort.follow_up import Survival, still_followed
from histoprog.evaluation.scored import Scored
from histoprog.formats.arrays import Floats
from histoprog.formats.decisions import NetBenefit

THRESHOLDS = np.arange(1, 100) / 100


class Forecast(NamedTuple):
    scored: Scored[Any]
    risk: Floats
    outcome: Survival
    """For a class, an event that has happened or not when everybody's follow-up ends."""


def incidence(outcome: Survival, horizon: float) -> float:
    """Kaplan and Meier's, or Aalen and Johansen's, as a weighted share, which is quick."""
    times = outcome.time[outcome.event & (outcome.time <= horizon)]
    return float(np.sum(1 / still_followed(outcome, times)) / len(outcome.time))


def net_benefit(risk: Floats, outcome: Survival, horizon: float) -> Floats:
    """At each threshold. Censoring is allowed for among the treated, so it may depend on risk."""
    order = np.argsort(-risk, kind="stable")
    treated = (risk >= THRESHOLDS[:, None]).sum(axis=1)
    rate = {n: incidence(outcome[order[:n]], horizon) if n else 0 for n in set(treated)}
    true = np.array([rate[n] for n in treated])
    return np.where(treated, treated / len(risk) * (true - THRESHOLDS) / (1 - THRESHOLDS), 0)


def decision_curves(
    forecasts: Sequence[Forecast], horizon: float | None = None, label: str | None = None
) -> Iterator[NetBenefit]:
    """Of the patients whom every one of these arms scored."""
    names = [[(r.patient_id, r.slide_id) for r in each.scored.rows] for each in forecasts]
    if not (shared := set.intersection(*map(set, names)) if names else None):
        return
    curves, end = {}, horizon or np.inf
    for (scored, risk, outcome), own in zip(forecasts, names, strict=True):
        kept = np.array([name in shared for name in own])
        curves[scored.arm] = net_benefit(risk[kept], outcome[kept], end)
    treat_all = net_benefit(np.ones(len(shared)), outcome[kept], end)
    for arm, curve in curves.items():
        for step, threshold in enumerate(THRESHOLDS):
            yield NetBenefit(
                cohort=scored.cohort,
                horizon=horizon,
                label=label,
                arm=arm,
                threshold=threshold,
                net_benefit=curve[step],
                treat_all=treat_all[step],
                clinical=curves["clinical"][step] if "clinical" in curves else None,
                n=len(shared),
            )
