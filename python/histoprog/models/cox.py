"""Cox regression, with Efron's ties and a ridge or LASSO, quick enough for every permutation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.optimize import minimize

from histoprog.cohort.folds import deal
from histoprog.cohort.follow_up import Survival
from histoprog.formats.arrays import Flags, Floats
from histoprog.formats.model import Linear
from histoprog.models.tuning import (
    FEWEST_EVENTS,
    INNER_FOLDS,
    TooLittleDataError,
    best_penalty,
    lasso,
    prior_loss,
    standardise,
    steps_of,
)
from histoprog.seeding import generator

FEWEST_PATIENTS = 10
PENALTIES = (30, 10, 3, 1, 0.3, 0.1, 0.03, 0.01, 0.003)


class PartialLikelihood:
    """The first `free` columns are covariates, which have a weak prior in place of the penalty."""

    def __init__(self, x: Floats, outcome: Survival, free: int = 0) -> None:
        self.penalised = np.arange(x.shape[1]) >= free
        self.steps = steps_of(x[:, :free])
        order = np.argsort(outcome.time, kind="stable")
        time = outcome.time[order]
        self.x = x[order]
        self.events = np.flatnonzero(outcome.event[order])
        event_times = time[self.events]
        self.first_at_risk = np.searchsorted(time, event_times)
        self.events_outlived = np.searchsorted(event_times, time, side="right")
        self.tie = np.searchsorted(event_times, event_times)
        self.gone = (np.arange(len(self.tie)) - self.tie) / np.bincount(self.tie)[self.tie]

    def __call__(self, weights: Floats) -> tuple[float, Floats]:
        """Return the negative logarithm and its gradient."""
        log_hazard = self.x @ weights
        log_hazard -= log_hazard.max()
        hazard = np.exp(np.maximum(log_hazard, -600))
        own = hazard[self.events]
        at_risk = hazard[::-1].cumsum()[::-1][self.first_at_risk]
        at_risk -= self.gone * np.bincount(self.tie, own)[self.tie]
        residual = hazard * np.concatenate([[0], (1 / at_risk).cumsum()])[self.events_outlived]
        residual[self.events] -= 1 + own * np.bincount(self.tie, self.gone / at_risk)[self.tie]
        return float(np.log(at_risk).sum() - log_hazard[self.events].sum()), residual @ self.x

    def with_prior(self, weights: Floats) -> tuple[float, Floats]:
        loss, gradient = self(weights)
        if not len(self.steps):
            return loss, gradient
        prior, pull = prior_loss(weights, self.steps)
        return loss + prior, gradient + pull

    def maximise(self, penalty: float, start: Floats | None = None, within: float = 1e-7) -> Floats:
        """Minimise the mean negative logarithm plus `penalty` / 2 times the squared weights."""

        def objective(weights: Floats) -> tuple[float, Floats]:
            loss, gradient = self.with_prior(weights)
            shrunk = weights * self.penalised
            return (
                loss / len(self.x) + penalty / 2 * float(shrunk @ shrunk),
                gradient / len(self.x) + penalty * shrunk,
            )

        first = np.zeros(self.x.shape[1]) if start is None else start
        options = {"gtol": within, "ftol": 0}
        return np.asarray(
            minimize(objective, first, jac=True, method="L-BFGS-B", options=options).x
        )


Solver = Callable[[PartialLikelihood, float, Floats | None], Floats]
"""Finds the weights at a penalty, from a starting point."""


def require_events(outcome: Survival) -> None:
    patients, events = len(outcome.time), int(outcome.event.sum())
    if patients < FEWEST_PATIENTS or events < FEWEST_EVENTS:
        raise TooLittleDataError(
            f"Too few patients or events: {patients} to train on, with {events} events, "
            f"where {FEWEST_PATIENTS} with {FEWEST_EVENTS} are needed."
        )


def fit_cox(
    x: Floats, outcome: Survival, seed: int, free: int = 0, *, embedding: int = 0
) -> Linear:
    rough, fine = (partial(PartialLikelihood.maximise, within=gap) for gap in (1e-3, 1e-5))
    penalties = PENALTIES if free < x.shape[1] else (0,)
    return fit_penalised(
        x, outcome, seed, lambda _: penalties, rough, fine, free, embedding=embedding
    )


def fit_penalised(
    x: Floats,
    outcome: Survival,
    seed: int,
    penalties: Callable[[PartialLikelihood], Sequence[float]],
    solve_inner: Solver,
    solve: Solver,
    free: int = 0,
    *,
    embedding: int = 0,
) -> Linear:
    require_events(outcome)
    standard, centre, scale = standardise(x, embedding=embedding, free=free)
    whole = PartialLikelihood(standard, outcome, free)
    inner = deal(outcome.event, INNER_FOLDS, generator(seed, "inner"))
    parts = [PartialLikelihood(standard[inner != k], outcome[inner != k], free) for k in set(inner)]
    fitted: list[Floats | None] = [None] * len(parts)

    def left_out_loss(penalty: float) -> float:
        """What the left-out patients add to the loss, which small folds can estimate too."""
        loss = 0.0
        for k, part in enumerate(parts):
            fitted[k] = weights = solve_inner(part, penalty, fitted[k])
            loss += whole(weights)[0] - part(weights)[0]
        return loss

    penalty = best_penalty(penalties(whole), left_out_loss)
    return Linear(
        centre=centre.tolist(),
        scale=scale.tolist(),
        weights=[solve(whole, penalty, None).tolist()],
        intercepts=[0],
        penalty=penalty,
    )


# LASSO Cox regression that keeps at most one feature for every ten events.

EVENTS_PER_FEATURE = 10
_KEEPS_NOTHING = 1e6
_WEAKEST = 0.01
_BISECTIONS = 8
_PATH_LENGTH = 8


@dataclass
class _Posterior:
    x: Floats
    likelihood: PartialLikelihood

    def __call__(self, weights: Floats) -> tuple[float, Floats]:
        return self.likelihood.with_prior(weights)


def _lasso(part: PartialLikelihood, penalty: float, start: Floats | None) -> Floats:
    return lasso(_Posterior(part.x, part), penalty * part.penalised, start)


def _most_features(whole: PartialLikelihood) -> int:
    return max(1, len(whole.events) // EVENTS_PER_FEATURE)


def _allowed_penalties(whole: PartialLikelihood) -> list[float]:
    """From just below the penalty that keeps nothing, to the weakest that keeps few enough."""
    covariates_alone = _lasso(whole, _KEEPS_NOTHING, None)
    strongest = float(np.abs(whole(covariates_alone)[1][whole.penalised]).max() / len(whole.x))
    allowed, refused, weights = 1.0, _WEAKEST, None
    for _ in range(_BISECTIONS):
        share = np.sqrt(allowed * refused)
        weights = _lasso(whole, share * strongest, weights)
        few = np.count_nonzero(weights[whole.penalised]) <= _most_features(whole)
        allowed, refused = (share, refused) if few else (allowed, share)
    shares = np.geomspace(1, allowed if allowed < 1 else refused, _PATH_LENGTH + 1)[1:]
    return [strongest * share for share in shares.tolist()]


def _capped_lasso(whole: PartialLikelihood, penalty: float, start: Floats | None) -> Floats:
    """Features that are nearly copies enter the path together, and could overshoot the cap."""
    weights = _lasso(whole, penalty, start)
    features = weights[len(whole.steps) :]
    features[np.argsort(-np.abs(features), kind="stable")[_most_features(whole) :]] = 0
    return weights


def fit_lasso_cox(x: Floats, outcome: Survival, seed: int, free: int = 0) -> Linear:
    return fit_penalised(x, outcome, seed, _allowed_penalties, _lasso, _capped_lasso, free)


# The log-rank statistic, which is the score test of a Cox model of two groups.


def logrank_z(group: Flags, outcome: Survival) -> float:
    """Standardised excess of events in the group; 0 where nothing can be compared."""
    parts = [_excess(group[rows], outcome[rows]) for rows in outcome.by_stratum()]
    excess, variance = np.sum(parts, axis=0)
    return float(excess / np.sqrt(variance)) if variance > 0 else 0.0


def _excess(group: Flags, outcome: Survival) -> tuple[float, float]:
    times, deaths = np.unique(outcome.time[outcome.event], return_counts=True)
    at_risk = outcome.at_risk(times)
    share = outcome[group].at_risk(times) / at_risk
    ties = (at_risk - deaths) / np.maximum(at_risk - 1, 1)
    variance = np.sum(deaths * share * (1 - share) * ties)
    return outcome.event[group].sum() - np.sum(deaths * share), variance
