"""Unpenalised hazard ratios with Wald tests, and Kaplan–Meier curves of high against low risk."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from lifelines import CoxPHFitter
from lifelines.exceptions import ConvergenceError
from scipy.special import ndtr, ndtri
from scipy.stats import chi2

from histoprog.cohort.follow_up import Survival
from histoprog.evaluation.incidence import event_free
from histoprog.evaluation.scored import Scored
from histoprog.formats.arrays import Flags, Floats
from histoprog.formats.cohort import DEVELOPMENT
from histoprog.formats.evaluation import KaplanMeier, Metric
from histoprog.models.cox import logrank_z


class Wald(NamedTuple):
    ratio: float
    ci_low: float
    ci_high: float
    wald_p: float


def hazard_ratio(x: Floats, outcome: Survival) -> Wald | None:
    """Return None where the likelihood has no maximum."""
    if not (_outlived_by_more(x, outcome) and _outlived_by_more(-x, outcome)):
        return None
    fit = fit_unpenalised(x[:, None], outcome)
    return wald(fit[0].params_.iloc[0], fit[0].standard_errors_.iloc[0]) if fit else None


def _outlived_by_more(x: Floats, outcome: Survival) -> bool:
    """Whether anyone died while someone with a larger `x` was still at risk."""
    for rows in outcome.by_stratum():
        rows = rows[np.argsort(outcome.time[rows])]
        time, died = outcome.time[rows], outcome.event[rows]
        largest_left = np.maximum.accumulate(x[rows][::-1])[::-1]
        if (largest_left[np.searchsorted(time, time[died])] > x[rows][died]).any():
            return True
    return False


def fit_unpenalised(x: Floats, outcome: Survival) -> tuple[CoxPHFitter, pd.DataFrame] | None:
    """Return the fit and its table, whose first columns are those of `x`, or None if it fails."""
    table = pd.DataFrame(x).add_prefix("x").assign(time=outcome.time, event=outcome.event)
    if outcome.strata is not None:
        table["stratum"] = outcome.strata
    model = CoxPHFitter(strata=None if outcome.strata is None else ["stratum"])
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        try:
            return model.fit(table, "time", "event", fit_options={"precision": 1e-9}), table
        except (ConvergenceError, np.linalg.LinAlgError):
            return None


def widened(test: Wald, factor: float) -> Wald:
    """With its standard error multiplied by `factor`."""
    spread = (test.ci_high / test.ratio) ** factor
    p = 2 * ndtr(ndtri(test.wald_p / 2) / factor)
    return Wald(test.ratio, test.ratio / spread, test.ratio * spread, float(p))


def wald(coefficient: float, error: float) -> Wald | None:
    limits = coefficient + ndtri(0.975) * error * np.array([0, -1, 1])
    if not (np.abs(limits) < 100).all():
        return None
    ratio, low, high = np.exp(limits).tolist()
    return Wald(ratio, low, high, float(2 * ndtr(-abs(coefficient / error))))


def _high(scored: Scored[Survival]) -> Flags:
    return np.array([row.risk_group == "high" for row in scored.rows])


def risk_group_metrics(scored: Scored[Survival]) -> Iterator[Metric]:
    high, outcome = _high(scored), scored.truth
    if high.all() or not high.any():
        yield scored.not_estimable("hazard_ratio", "everyone is in one risk group")
        return
    # Folds share training patients, so in cross-validation only refits can give this p.
    if scored.cohort != DEVELOPMENT:
        yield scored.metric("logrank_p", chi2.sf(logrank_z(high, outcome) ** 2, 1))
    if wald := hazard_ratio(high * 1.0, outcome):
        wald = widened(wald, scored.widening)
        yield scored.metric("hazard_ratio", wald.ratio, interval=(wald.ci_low, wald.ci_high))
        return
    groups = {"the low-risk group": ~high, "the high-risk group": high}
    spared = (
        f"{name} has no event" for name, own in groups.items() if not outcome.event[own].any()
    )
    why = next(spared, "one group has no event while any of the other is at risk")
    yield scored.not_estimable("hazard_ratio", why)


def kaplan_meier(scored: Scored[Survival], subgroup: str = "") -> Iterator[KaplanMeier]:
    for name, members in (("low", ~_high(scored)), ("high", _high(scored))):
        if members.any():
            own = scored.truth[members]
            curve = event_free(own)
            at = own.time == curve.time[:, None]
            yield KaplanMeier(
                cohort=scored.cohort,
                arm=scored.arm,
                subgroup=subgroup,
                risk_group=name,
                time=curve.time.tolist(),
                survival=curve.value.tolist(),
                ci_low=curve.low.tolist(),
                ci_high=curve.high.tolist(),
                at_risk=own.at_risk(curve.time).tolist(),
                events=at[:, own.event].sum(axis=1).tolist(),
                censored=at[:, ~own.ended].sum(axis=1).tolist(),
                competes=own.competing is not None,
            )
