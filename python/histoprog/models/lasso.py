"""LASSO Cox regression that keeps at most one feature for every ten events."""

from typing import Protocol

import numpy as np
from scipy.optimize import Bounds, minimize

from histoprog.artefacts.arrays import Floats
from histoprog.artefacts.model import SurvivalModel
from histoprog.cohort.units import Survival
from histoprog.models.cox import PartialLikelihood, fit_penalised

EVENTS_PER_FEATURE = 10
_WEAKEST = 0.01
_BISECTIONS = 8
_PATH_LENGTH = 8


class Likelihood(Protocol):
    x: Floats

    def __call__(self, weights: Floats) -> tuple[float, Floats]:
        """Return the negative logarithm and its gradient."""


def lasso(likelihood: Likelihood, penalty: float | Floats, start: Floats | None = None) -> Floats:
    """Minimise the mean negative log-likelihood plus `penalty` times the absolute weights.

    Each weight is split into a positive and a negative part, whose bounds give exact zeros.
    """
    n, p = likelihood.x.shape
    costs = np.tile(np.broadcast_to(penalty, p), 2)

    def objective(parts: Floats) -> tuple[float, Floats]:
        loss, gradient = likelihood(parts[:p] - parts[p:])
        return loss / n + float(costs @ parts), np.concatenate([gradient, -gradient]) / n + costs

    first = np.zeros(2 * p) if start is None else np.maximum(np.concatenate([start, -start]), 0)
    options = {"gtol": 1e-5, "ftol": 0}
    parts = minimize(objective, first, jac=True, bounds=Bounds(0), options=options).x
    return np.asarray(parts[:p] - parts[p:])


def _most_features(whole: PartialLikelihood) -> int:
    return max(1, len(whole.events) // EVENTS_PER_FEATURE)


def _allowed_penalties(whole: PartialLikelihood) -> list[float]:
    """From just below the penalty that keeps nothing, to the weakest that keeps few enough."""
    n, p = whole.x.shape
    strongest = float(np.abs(whole(np.zeros(p))[1]).max() / n)
    allowed, refused, weights = 1.0, _WEAKEST, None
    for _ in range(_BISECTIONS):
        share = np.sqrt(allowed * refused)
        weights = lasso(whole, share * strongest, weights)
        few = np.count_nonzero(weights) <= _most_features(whole)
        allowed, refused = (share, refused) if few else (allowed, share)
    shares = np.geomspace(1, allowed if allowed < 1 else refused, _PATH_LENGTH + 1)[1:]
    return [strongest * share for share in shares.tolist()]


def _capped_lasso(whole: PartialLikelihood, penalty: float, start: Floats | None) -> Floats:
    """Features that are nearly copies enter the path together, and could overshoot the cap."""
    weights = lasso(whole, penalty, start)
    weights[np.argsort(-np.abs(weights), kind="stable")[_most_features(whole) :]] = 0
    return weights


def fit_lasso_cox(x: Floats, outcome: Survival, seed: int) -> SurvivalModel:
    return fit_penalised(x, outcome, seed, _allowed_penalties, lasso, _capped_lasso)
