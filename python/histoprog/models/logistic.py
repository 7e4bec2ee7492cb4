"""Penalised logistic regression, of each class against the rest."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from histoprog.cohort.folds import deal_patients
from histoprog.cohort.labels import FEWEST_PER_CLASS, Labels
from histoprog.formats.arrays import Flags, Floats
from histoprog.formats.model import Linear
from histoprog.models.tuning import (
    INNER_FOLDS,
    TooLittleDataError,
    best_penalty,
    lasso,
    prior_loss,
    standardise,
    steps_of,
)
from histoprog.seeding import generator

_PENALTIES = {
    True: (0.1, 0.05, 0.025, 0.01, 0.005, 0.002, 0.001),
    False: (10, 3, 1, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001),
}
"""Per slide, by whether the penalty is L1."""
_ROUGH, _FINE = 3e-2, 1e-3
Solver = Callable[[float, float], Floats]
"""Given a penalty and a tolerance, each regression's weights and then its intercept."""


def require_classes(truth: Labels) -> list[str]:
    classes = truth.classes
    if len(classes) < 2:
        raise TooLittleDataError(
            f"Too few patients: two subtypes need {FEWEST_PER_CLASS} each to train on."
        )
    return classes


def log_loss(log_odds: Floats, positive: Flags) -> float:
    return float(_losses(log_odds, positive).sum())


def _losses(log_odds: Floats, positive: Flags) -> Floats:
    # np.logaddexp takes several times as long.
    softplus = np.maximum(log_odds, 0) + np.log1p(np.exp(-np.abs(log_odds)))
    return np.asarray(softplus - log_odds * positive)


@dataclass
class _Likelihood:
    """With the prior on the covariates, of which `steps` has one each.

    Given a row of weights for each, it is of several regressions at once. Each has its own row of
    `positive`, and of `used`, which says which rows of `x` it learns from.
    """

    x: Floats
    positive: Flags
    steps: Floats
    used: Flags | bool = True

    def __call__(self, weights: Floats) -> tuple[float, Floats]:
        log_odds = weights @ self.x.T
        prior, pull = prior_loss(weights, self.steps)
        loss = float(np.sum(_losses(log_odds, self.positive) * self.used))
        return loss + prior, ((expit(log_odds) - self.positive) * self.used) @ self.x + pull


class _Ridge:
    """Solves all its regressions together, each time from where the last penalty left them."""

    def __init__(self, x: Floats, positive: Flags, used: Flags, free: int) -> None:
        design = np.column_stack([x, np.ones(len(x))])
        self.likelihood = _Likelihood(design, positive, steps_of(x[:, :free]), used)
        self.rows = used.sum(axis=1, keepdims=True)
        self.penalised = np.append(np.arange(x.shape[1]) >= free, False)
        self.weights = np.zeros((len(used), design.shape[1]))
        self.weights[:, -1] = logit((np.sum(positive & used, axis=1) + 0.5) / (self.rows[:, 0] + 1))

    def __call__(self, penalty: float, within: float) -> Floats:
        ridge = penalty * self.rows * self.penalised
        # In these units a penalised weight is about as stiff as the intercept.
        unit = (ridge + self.rows / 4) ** -0.5

        def objective(point: Floats) -> tuple[float, Floats]:
            weights = point.reshape(unit.shape) * unit
            loss, gradient = self.likelihood(weights)
            shrunk = ridge * weights
            return loss + float(np.vdot(shrunk, weights)) / 2, ((gradient + shrunk) * unit).ravel()

        first, options = (self.weights / unit).ravel(), {"gtol": within, "ftol": 0, "maxcor": 5}
        found = minimize(objective, first, jac=True, method="L-BFGS-B", options=options).x
        self.weights = found.reshape(unit.shape) * unit
        return self.weights


def solve_lasso(x: Floats, positive: Flags, penalty: float, free: int = 0) -> Floats:
    """Return the weights, and then the intercept. The first `free` columns are covariates."""
    if positive.all() or not positive.any():
        return np.zeros(x.shape[1] + 1)
    if free:
        design = np.column_stack([x, np.ones(len(x))])
        penalties = np.append(penalty * (np.arange(x.shape[1]) >= free), 0)
        return lasso(_Likelihood(design, positive, steps_of(x[:, :free])), penalties)
    # This takes a second to load, which a study without subtypes is spared.
    import sklearn.linear_model

    # liblinear penalises the intercept too, unless its column is made large.
    model = sklearn.linear_model.LogisticRegression(
        C=1 / (penalty * len(x)),
        l1_ratio=1,
        solver="liblinear",
        intercept_scaling=30,
        tol=1e-3,
        max_iter=1000,
        random_state=0,
    )
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        model.fit(x, positive)
    return np.append(model.coef_, model.intercept_)


def solver(x: Floats, positive: Flags, used: Flags, free: int, *, sparse: bool) -> Solver:
    """For a regression of each row of `positive`, on the rows of `x` that its `used` marks."""
    if not sparse:
        return _Ridge(x, positive, used, free)
    cases = list(zip(positive, used, strict=True))
    return lambda penalty, _: np.array([solve_lasso(x[u], p[u], penalty, free) for p, u in cases])


def fit_logistic(
    x: Floats, truth: Labels, seed: int, *, sparse: bool, free: int = 0, embedding: int = 0
) -> Linear:
    classes = require_classes(truth)
    kept = truth.covered_by(classes)
    truth = truth[kept]
    standard, centre, scale = standardise(x[kept], embedding=embedding, free=free)
    # Two classes need only one regression.
    positive = truth.label == np.array(classes[len(classes) == 2 :])[:, None]
    inner = deal_patients(truth.label, truth.patient, INNER_FOLDS, generator(seed, "inner"))
    out = (inner == np.arange(INNER_FOLDS)[:, None]).repeat(len(positive), axis=0)
    each = np.tile(positive, (INNER_FOLDS, 1))
    solve_inner = solver(standard, each, ~out, free, sparse=sparse)

    def left_out_loss(penalty: float) -> float:
        fits = solve_inner(penalty, _ROUGH)
        return log_loss((fits[:, :-1] @ standard.T + fits[:, -1:])[out], each[out])

    penalty = best_penalty(_PENALTIES[sparse] if free < x.shape[1] else (0,), left_out_loss)
    fits = solver(standard, positive, np.ones_like(positive), free, sparse=sparse)(penalty, _FINE)
    return Linear(
        centre=centre.tolist(),
        scale=scale.tolist(),
        weights=fits[:, :-1].tolist(),
        intercepts=fits[:, -1].tolist(),
        penalty=penalty,
    )
