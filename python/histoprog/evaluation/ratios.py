"""Unpenalised hazard and odds ratios of one variable, with Wald tests."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from lifelines import CoxPHFitter
from lifelines.exceptions import ConvergenceError, ConvergenceWarning
from scipy.special import ndtr, ndtri
from statsmodels.discrete.discrete_model import Logit

from histoprog.artefacts.arrays import Flags, Floats, Integers
from histoprog.cohort.units import Survival


class Wald(NamedTuple):
    ratio: float
    ci_low: float
    ci_high: float
    wald_p: float


def hazard_ratio(x: Floats, outcome: Survival) -> Wald | None:
    """Return None where the likelihood has no maximum."""
    at_risk = outcome.time >= outcome.time[outcome.event, None]
    lead = x[outcome.event, None] - x
    if not ((lead > 0) & at_risk).any() or not ((lead < 0) & at_risk).any():
        return None
    table = pd.DataFrame({"x": x, "time": outcome.time, "event": outcome.event})
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        try:
            fit = CoxPHFitter().fit(table, "time", "event", fit_options={"precision": 1e-9})
        except ConvergenceError:
            return None
    return _wald(fit.params_["x"], fit.standard_errors_["x"])


def odds_ratio(x: Floats, positive: Flags, patient: Integers) -> Wald | None:
    """Errors allow for a patient's slides being alike. Return None where `x` splits the classes."""
    if x[positive].min() >= x[~positive].max() or x[positive].max() <= x[~positive].min():
        return None
    fit = Logit(positive * 1.0, np.column_stack([np.ones(len(x)), x])).fit(
        disp=False, maxiter=200, cov_type="cluster", cov_kwds={"groups": patient}
    )
    return _wald(fit.params[1], fit.bse[1])


def _wald(coefficient: float, error: float) -> Wald | None:
    limits = coefficient + ndtri(0.975) * error * np.array([0, -1, 1])
    if not (np.abs(limits) < 100).all():
        return None
    ratio, low, high = np.exp(limits).tolist()
    return Wald(ratio, low, high, float(2 * ndtr(-abs(coefficient / error))))
