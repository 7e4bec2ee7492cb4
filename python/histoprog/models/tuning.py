"""What the penalised models share: scaling, the LASSO, priors and the choice of penalty."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import expit

from histoprog.formats.arrays import Floats

INNER_FOLDS = 3
FEWEST_EVENTS = 5
_NARROWEST = 0.25


class TooLittleDataError(Exception):
    """The training patients cannot support the model. The message is for users."""


def floored(spread: Floats) -> Floats:
    """For columns in one unit, such as an embedding's.

    One that the training tissue barely moves would put other tissue thousands of SDs away.
    """
    return np.asarray(np.maximum(spread, _NARROWEST * spread.mean()))


def standardise(x: Floats, *, free: int = 0, embedding: int = 0) -> tuple[Floats, Floats, Floats]:
    """Return the standard scores, centre and scale. A constant column is only centred.

    The first `free` columns are covariates, and the next `embedding` are of one embedding. If more
    follow, the embedding gets twice their total variance, however wide it is.
    """
    centre, spread = x.mean(axis=0), x.std(axis=0)
    own, others = slice(free, free + embedding), x.shape[1] - free - embedding
    if embedding:
        spread[own] = floored(spread[own]) * np.sqrt(embedding / (2 * others or embedding))
    scale = np.where(spread > 1e-9 * (np.abs(x).max() or 1), spread, 1)
    return (x - centre) / scale, centre, scale


def best_penalty(strongest_first: Sequence[float], loss: Callable[[float], float]) -> float:
    """Relax the penalty until the inner folds' loss rises; ties go to the stronger one."""
    if len(strongest_first) == 1:
        return strongest_first[0]
    best, lowest = strongest_first[0], np.inf
    for penalty in strongest_first:
        tried = loss(penalty)
        if tried > lowest + 1e-6:
            break
        if tried < lowest - 1e-6:
            best, lowest = penalty, tried
    return best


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


# A log-F(2, 2) prior on covariates' log ratios (Greenland and Mansournia, Stat Med 2015).
#
# Like Firth's penalty, it keeps a ratio finite where a level has no event. It is worth one made-up
# event on each side, holds 95% of ratios between 1/39 and 39, and costs a refit next to nothing.

_MOST_VALUES_OF_A_LEVEL = 3
"""Present, absent, and the mean that stands in where it is not known."""


def steps_of(x: Floats) -> Floats:
    """The change in each column that its ratio is of: having the level, or one SD of a number."""
    return np.array(
        [np.ptp(c) if len(np.unique(c)) <= _MOST_VALUES_OF_A_LEVEL else c.std() for c in x.T]
    )


def prior_loss(weights: Floats, steps: Floats) -> tuple[float, Floats]:
    """Return the negative logarithm and its gradient. It falls on the first `len(steps)`."""
    log_ratios, gradient = weights[..., : len(steps)] * steps, np.zeros(weights.shape)
    gradient[..., : len(steps)] = (2 * expit(log_ratios) - 1) * steps
    return float(np.sum(2 * np.logaddexp(0, log_ratios) - log_ratios)), gradient
