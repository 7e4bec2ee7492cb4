"""What the penalised models share: classes, scaling, priors and the choice of penalty."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import expit

from histoprog.cohort.units import Subtypes
from histoprog.formats.arrays import Floats

# What the penalised models share: classes, scaling, and the choice of penalty on inner folds.

INNER_FOLDS = 3
FEWEST_PER_CLASS = 5
_NARROWEST = 0.25


class TooLittleDataError(Exception):
    """The training patients cannot support the model. The message is for users."""


def modelled_classes(truth: Subtypes) -> list[str]:
    return [
        str(label)
        for label in np.unique(truth.label)
        if len(set(truth.patient[truth.label == label])) >= FEWEST_PER_CLASS
    ]


def floored(spread: Floats) -> Floats:
    """For columns in one unit, such as an embedding's.

    One that the training tissue barely moves would put other tissue thousands of SDs away.
    """
    return np.asarray(np.maximum(spread, _NARROWEST * spread.mean()))


def standardise(x: Floats, *, one_unit: bool = False) -> tuple[Floats, Floats, Floats]:
    """Return the standard scores, centre and scale. A constant column is only centred."""
    centre, spread = x.mean(axis=0), x.std(axis=0)
    spread = floored(spread) if one_unit else spread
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
    log_ratios, gradient = weights[: len(steps)] * steps, np.zeros(len(weights))
    gradient[: len(steps)] = (2 * expit(log_ratios) - 1) * steps
    return float(np.sum(2 * np.logaddexp(0, log_ratios) - log_ratios)), gradient
