"""McCullagh's proportional odds: the log odds of lying above each cut are a score less that cut."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit

from histoprog.formats.arrays import Floats, Integers
from histoprog.models.tuning import prior_loss

_PSEUDO_COUNT = 0.01
"""Of made-up patients at each level, who keep the cuts finite and apart where a level is empty."""
_FAR = 500.0


class Odds(NamedTuple):
    weights: Floats
    cuts: Floats


def level_chances(scores: Floats, cuts: Floats) -> Floats:
    """A row for each score, and a column for each level."""
    return np.asarray(np.diff(expit(cuts - scores[:, None]), axis=1, prepend=0, append=1))


def _bounds(scores: Floats, cuts: Floats, level: Integers) -> tuple[Floats, Floats]:
    edges = np.concatenate([[-_FAR], cuts, [_FAR]])
    return edges[level] - scores, edges[level + 1] - scores


def _terms(scores: Floats, cuts: Floats, level: Integers) -> tuple[Floats, Floats, Floats]:
    """Each row's negative log-likelihood, and its slopes in the lower cut and in the upper."""
    low, high = _bounds(scores, cuts, level)
    between = -np.expm1(np.minimum(low - high, -1e-12))
    squeeze = (1 - between) / between
    loss = -log_expit(high) - log_expit(-low) - np.log(between)
    return loss, expit(low) + squeeze, -expit(-high) - squeeze


def odds_loss(x: Floats, level: Integers, odds: Odds) -> float:
    return float(_terms(x @ odds.weights, odds.cuts, level)[0].sum())


def fit_odds(
    x: Floats,
    level: Integers,
    levels: int,
    precision: float | Floats,
    *,
    steps: Floats | None = None,
    offset: float | Floats = 0,
    start: Odds | None = None,
    within: float = 1e-6,
) -> Odds:
    """Levels count from 0. Each weight has a normal prior, and the covariates that of `steps`."""
    n, p = x.shape
    counts = np.append(np.ones(n), np.full(levels, _PSEUDO_COUNT))
    level = np.append(level, np.arange(levels))

    def unpacked(point: Floats) -> Odds:
        """The gaps between cuts are held as logarithms, which keeps the cuts in order."""
        return Odds(point[:p], np.cumsum(np.append(point[p], np.exp(point[p + 1 :].clip(max=5)))))

    def objective(point: Floats) -> tuple[float, Floats]:
        weights, cuts = unpacked(point)
        scores = np.append(offset + x @ weights, np.zeros(levels))
        loss, lower, upper = (counts * each for each in _terms(scores, cuts, level))
        by_cut = np.bincount(level, lower)[1:] + np.bincount(level, upper)[:-1]
        by_gap = by_cut[::-1].cumsum()[::-1] * np.append(1, np.diff(cuts))
        prior, pull = (0.0, np.zeros(p)) if steps is None else prior_loss(weights, steps)
        by_weight = precision * weights + pull - (lower + upper)[:n] @ x
        total = loss.sum() + prior + np.sum(precision * weights**2) / 2
        return total / n, np.append(by_weight, by_gap) / n

    shares = np.bincount(level, counts).cumsum()[:-1] / counts.sum()
    weights, cuts = start or Odds(np.zeros(p), logit(shares))
    first = np.concatenate([weights, cuts[:1], np.log(np.diff(cuts))])
    options = {"gtol": within, "ftol": 0}
    return unpacked(minimize(objective, first, jac=True, method="L-BFGS-B", options=options).x)


def first_variance(
    x: Floats, level: Integers, patient: Integers, odds: Odds, precision: Floats
) -> float:
    """Of the first weight: the model's, or if larger that which lets a patient's rows be alike."""
    scores, cut = x @ odds.weights, np.arange(len(odds.cuts))
    below, above = (np.hstack([-x, cut == each[:, None]]) for each in (level - 1, level))
    _, lower, upper = _terms(scores, odds.cuts, level)
    low, high = _bounds(scores, odds.cuts, level)
    squeeze = lower - expit(low)
    information = (
        below.T * (expit(low) * expit(-low)) @ below
        + above.T * (expit(high) * expit(-high)) @ above
        + (above - below).T * (squeeze * (1 + squeeze)) @ (above - below)
        + np.diag(np.append(precision, np.full(len(cut), 1e-9)))
    )
    first = np.linalg.inv(information)[0]
    by_patient = np.bincount(patient, lower * (below @ first) + upper * (above @ first))
    return float(max(first[0], by_patient @ by_patient))
