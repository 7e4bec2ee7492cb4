"""Penalised logistic regression, of each class against the rest."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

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


def require_classes(truth: Labels) -> list[str]:
    classes = truth.classes
    if len(classes) < 2:
        raise TooLittleDataError(
            f"Too few patients: two subtypes need {FEWEST_PER_CLASS} each to train on."
        )
    return classes


def log_loss(log_odds: Floats, positive: Flags) -> float:
    return float(np.logaddexp(0, np.where(positive, -log_odds, log_odds)).sum())


@dataclass
class _Likelihood:
    """With the prior on the covariates, of which `steps` has one each."""

    x: Floats
    positive: Flags
    steps: Floats
    ridge: Floats

    def __call__(self, weights: Floats) -> tuple[float, Floats]:
        log_odds = self.x @ weights
        prior, pull = prior_loss(weights, self.steps)
        gradient, shrunk = (expit(log_odds) - self.positive) @ self.x, self.ridge * weights
        loss = log_loss(log_odds, self.positive) + prior + float(shrunk @ weights) / 2
        return loss, gradient + pull + shrunk


def solve(x: Floats, positive: Flags, penalty: float, *, sparse: bool, free: int = 0) -> Floats:
    """Return the weights, and then the intercept. The first `free` columns are covariates."""
    if positive.all() or not positive.any():
        return np.zeros(x.shape[1] + 1)
    if free:
        penalties = np.append(penalty * (np.arange(x.shape[1]) >= free), 0)
        design = np.column_stack([x, np.ones(len(x))])
        ridge = len(x) * penalties * (not sparse)
        likelihood = _Likelihood(design, positive, steps_of(x[:, :free]), ridge)
        if sparse:
            return lasso(likelihood, penalties)
        return np.asarray(minimize(likelihood, np.zeros(len(ridge)), jac=True, method="L-BFGS-B").x)
    # This takes a second to load, which a study without subtypes is spared.
    import sklearn.linear_model

    # liblinear penalises the intercept too, unless its column is made large.
    model = sklearn.linear_model.LogisticRegression(
        C=1 / (penalty * len(x)),
        l1_ratio=int(sparse),
        solver="liblinear",
        intercept_scaling=30,
        tol=1e-3 if sparse else 1e-4,
        max_iter=1000,
        random_state=0,
    )
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        model.fit(x, positive)
    return np.append(model.coef_, model.intercept_)


def fit_logistic(
    x: Floats, truth: Labels, seed: int, *, sparse: bool, free: int = 0, one_unit: bool = False
) -> Linear:
    classes = require_classes(truth)
    kept = truth.covered_by(classes)
    truth = truth[kept]
    standard, centre, scale = standardise(x[kept], one_unit=one_unit, free=free)
    # Two classes need only one regression.
    columns = [truth.label == label for label in classes[len(classes) == 2 :]]
    inner = deal_patients(truth.label, truth.patient, INNER_FOLDS, generator(seed, "inner"))

    def left_out_loss(penalty: float) -> float:
        loss = 0.0
        for out in (inner == k for k in range(INNER_FOLDS)):
            for positive in columns:
                fit = solve(standard[~out], positive[~out], penalty, sparse=sparse, free=free)
                loss += log_loss(standard[out] @ fit[:-1] + fit[-1], positive[out])
        return loss

    penalty = best_penalty(_PENALTIES[sparse] if free < x.shape[1] else (0,), left_out_loss)
    fits = np.array(
        [solve(standard, positive, penalty, sparse=sparse, free=free) for positive in columns]
    )
    return Linear(
        centre=centre.tolist(),
        scale=scale.tolist(),
        weights=fits[:, :-1].tolist(),
        intercepts=fits[:, -1].tolist(),
        penalty=penalty,
    )
