"""Unpenalised regressions of an outcome on a few columns, within strata."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import approx_fprime, minimize

from histoprog.cohort.follow_up import Survival
from histoprog.evaluation.scored import Fit, Response
from histoprog.formats.arrays import Floats, Integers
from histoprog.models.cox import PartialLikelihood
from histoprog.models.proportional_odds import first_variance, fit_odds, odds_loss

_FLAT = 1e-9
"""The precision of a prior that only keeps the information from being singular."""


@dataclass(frozen=True)
class Hazards(Response):
    outcome: Survival

    def __getitem__(self, rows: Integers) -> Self:
        return replace(self, outcome=self.outcome[rows])

    @property
    def events(self) -> int:
        return int(self.outcome.event.sum())

    def fit(self, x: Floats, strata: NDArray[np.str_]) -> Fit | None:
        outcome = replace(self.outcome, strata=strata)
        groups = [r for r in outcome.by_stratum() if len(r) > 1 and outcome.event[r].any()]
        if not (parts := [PartialLikelihood(x[rows], outcome[rows]) for rows in groups]):
            return None

        def objective(weights: Floats) -> tuple[float, Floats]:
            losses, gradients = zip(*(part(weights) for part in parts), strict=True)
            return sum(losses), np.sum(gradients, axis=0)

        found = minimize(objective, np.zeros(x.shape[1]), jac=True, method="BFGS")
        information = np.atleast_2d(approx_fprime(found.x, lambda at: objective(at)[1], 1e-6))
        variance = np.linalg.inv(information + _FLAT * np.eye(len(information)))[0, 0]
        return Fit(2 * found.fun, found.x[0], abs(variance) ** 0.5)


@dataclass(frozen=True)
class Levels(Response):
    """Proportional odds of a higher level, which for two levels is logistic regression."""

    level: Integers

    def __getitem__(self, rows: Integers) -> Self:
        return replace(self, level=self.level[rows])

    @property
    def events(self) -> int:
        return len(self.level) - int(np.bincount(self.level, minlength=1).max())

    def fit(self, x: Floats, strata: NDArray[np.str_]) -> Fit | None:
        if not (mixed := [s for s in np.unique(strata) if np.ptp(self.level[strata == s])]):
            return None
        kept = np.isin(strata, mixed)
        design = np.hstack([x, strata[:, None] == np.array(mixed)[1:]])[kept]
        present, level = np.unique(self.level[kept], return_inverse=True)
        precision, patients = np.full(design.shape[1], _FLAT), len(level)
        odds = fit_odds(design, level, len(present), precision)
        variance = first_variance(design, level, np.arange(patients), odds, precision)
        # Each further intercept uses up a patient, which matters where strata are small.
        left = 1 - (len(mixed) - 1) / patients
        deviance = 2 * odds_loss(design, level, odds) * left
        return Fit(deviance, odds.weights[0], (variance / left) ** 0.5)


@dataclass(frozen=True)
class Values(Response):
    """Least squares."""

    value: Floats

    def __getitem__(self, rows: Integers) -> Self:
        return replace(self, value=self.value[rows])

    @property
    def events(self) -> int:
        return len(self.value)

    def fit(self, x: Floats, strata: NDArray[np.str_]) -> Fit | None:
        design = np.hstack([x, strata[:, None] == np.unique(strata)])
        solver, left = np.linalg.pinv(design), len(design) - design.shape[1]
        weights = solver @ self.value
        squares = float(np.square(self.value - design @ weights).sum())
        if left < 1 or not squares:
            return None
        error = np.linalg.norm(solver[0]) * (squares / left) ** 0.5
        return Fit(len(design) * np.log(squares), weights[0], error)
