"""LASSO Cox regression that keeps at most one feature for every ten events."""

import numpy as np
from scipy.optimize import Bounds, minimize

from histoprog.artefacts.arrays import Floats
from histoprog.artefacts.model import SurvivalModel
from histoprog.cohort.units import Survival
from histoprog.models.cox import PartialLikelihood, fit_penalised

EVENTS_PER_FEATURE = 10
_PATH = 0.8 ** np.arange(1, 21)


def lasso(likelihood: PartialLikelihood, penalty: float, start: Floats | None = None) -> Floats:
    """Minimise the mean negative log-likelihood plus `penalty` times the absolute weights.

    Each weight is split into a positive and a negative part, whose bounds give exact zeros.
    """
    n, p = likelihood.x.shape

    def objective(parts: Floats) -> tuple[float, Floats]:
        loss, gradient = likelihood(parts[:p] - parts[p:])
        return loss / n + penalty * parts.sum(), np.concatenate([gradient, -gradient]) / n + penalty

    first = np.zeros(2 * p) if start is None else np.maximum(np.concatenate([start, -start]), 0)
    options = {"gtol": 1e-5, "ftol": 0}
    parts = minimize(objective, first, jac=True, bounds=Bounds(0), options=options).x
    return np.asarray(parts[:p] - parts[p:])


def _allowed_penalties(whole: PartialLikelihood) -> list[float]:
    """From the penalty that keeps nothing, down to the last that keeps few enough features."""
    n, p = whole.x.shape
    most = max(1, len(whole.events) // EVENTS_PER_FEATURE)
    strongest = float(np.abs(whole(np.zeros(p))[1]).max() / n)
    allowed, weights = [], None
    for penalty in (strongest * _PATH).tolist():
        weights = lasso(whole, penalty, weights)
        if np.count_nonzero(weights) > most:
            break
        allowed.append(penalty)
    return allowed or [strongest]


def fit_lasso_cox(x: Floats, outcome: Survival, seed: int) -> SurvivalModel:
    return fit_penalised(x, outcome, seed, _allowed_penalties, lasso, lasso)
