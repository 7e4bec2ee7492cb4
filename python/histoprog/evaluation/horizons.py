"""Discrimination and calibration at one time, weighted by the chance of being followed so long."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.stats import binomtest

from histoprog.cohort.follow_up import Survival, last_supported, still_followed
from histoprog.evaluation.incidence import event_free
from histoprog.evaluation.scored import Scored
from histoprog.formats.arrays import Flags, Floats, Integers
from histoprog.formats.evaluation import SIGNIFICANT, Calibration, Metric, Miscalibration
from histoprog.formats.model import BaselineSurvival
from histoprog.formats.settings import EvaluationSettings

METRICS = ("uno_c", "auc", "brier", "brier_null")
_MOST_GROUPS = 5
_FEWEST_IN_A_GROUP = 20
_TOLERATED = 0.05
"""A large cohort can prove a smaller gap, which would change nobody's reading of a prognosis."""


@dataclass(frozen=True)
class Horizon:
    scored: Scored[Survival]
    baselines: dict[str, BaselineSurvival]
    """By fold."""
    time: float

    @property
    def outcome(self) -> Survival:
        return self.scored.truth

    @property
    def competes(self) -> bool:
        return self.outcome.competing is not None

    @cached_property
    def predicted(self) -> Floats:
        """The chance of not having had the event, which those with a competing one have not."""
        scored, survival = self.scored, np.empty(len(self.scored.rows))
        for fold in np.unique(scored.folds):
            rows = scored.folds == fold
            survival[rows] = self.baselines[fold].survival(scored.scores[rows, 0], self.time)
        return survival

    @cached_property
    def died(self) -> Flags:
        return self.outcome.event & (self.outcome.time <= self.time)

    @property
    def obstacle(self) -> str | None:
        if not self.competes and any(each.competing_hazard for each in self.baselines.values()):
            return "the model allows for competing events, and this cohort records none"
        if np.isnan(self.predicted).any():
            return "beyond the training follow-up"
        if self.time > last_supported(self.outcome.time):
            return "beyond this cohort's follow-up"
        return None if self.died.any() else "no event by then"

    def metrics(self, settings: EvaluationSettings) -> Iterator[Metric]:
        scored, outcome = self.scored, self.outcome
        names = {name: f"{name}@{self.time:g}" for name in METRICS}
        measure = "incidence" if self.competes else "survival"
        names |= {side: f"{side}_{measure}@{self.time:g}" for side in ("predicted", "observed")}
        if obstacle := self.obstacle:
            yield from (scored.not_estimable(name, obstacle) for name in names.values())
            return
        survived = (outcome.time >= self.time) & ~self.died
        inverse = 1 / still_followed(outcome, np.minimum(outcome.time, self.time))
        cases, controls = inverse * self.died, inverse * survived
        for name, pairs in {
            "uno_c": scored.pairs.reweighted(cases**2, np.ones(len(cases))),
            "auc": scored.pairs.reweighted(cases, controls),
        }.items():
            yield scored.concordance(names[name], pairs, settings)
        spared = inverse * ((survived | outcome.ended) & ~self.died)
        errors = cases * self.predicted**2 + spared * (1 - self.predicted) ** 2
        seen = self.reported(self.point(np.arange(len(errors))))
        interval = scored.interval(lambda weights: weights @ errors / len(errors), settings)
        yield scored.metric(names["brier"], errors.mean(), interval=interval)
        yield scored.metric(names["brier_null"], seen.observed * (1 - seen.observed))
        yield scored.metric(names["predicted"], seen.predicted)
        yield scored.metric(names["observed"], seen.observed, interval=(seen.ci_low, seen.ci_high))

    @property
    def groups(self) -> list[Integers]:
        """Patients of like predicted survival."""
        order = np.argsort(self.predicted, kind="stable")
        parts = np.clip(len(order) // _FEWEST_IN_A_GROUP, 2, _MOST_GROUPS)
        # Past a group's last patient the estimate is known only if it has reached 0.
        return [
            rows
            for rows in np.array_split(order, parts)
            if self.outcome.time[rows].max() >= self.time or self.point(rows).observed == 0
        ]

    def calibration(self) -> list[Calibration]:
        return [] if self.obstacle else [self.reported(self.point(rows)) for rows in self.groups]

    def reported(self, point: Calibration) -> Calibration:
        """Where events compete, as the cumulative incidence."""
        turned = {"predicted": 1 - point.predicted, "observed": 1 - point.observed}
        turned |= {"ci_low": 1 - point.ci_high, "ci_high": 1 - point.ci_low, "competes": True}
        return point.model_copy(update=turned) if self.competes else point

    def point(self, rows: Integers) -> Calibration:
        observed, low, high = event_free(self.outcome[rows]).at(self.time)
        return Calibration(
            cohort=self.scored.cohort,
            arm=self.scored.arm,
            horizon=self.time,
            n=len(rows),
            predicted=self.predicted[rows].mean(),
            observed=observed,
            ci_low=low,
            ci_high=high,
        )


def miscalibration(horizons: list[Horizon]) -> Miscalibration | None:
    """The widest gap that is shown, among all patients or else in a group of like predictions.

    Each of the two kinds has half of the 5%, shared among its tests.
    """
    usable = [horizon for horizon in horizons if not horizon.obstacle]
    everyone = [(horizon, np.arange(len(horizon.predicted))) for horizon in usable]
    groups = [(horizon, rows) for horizon in usable for rows in horizon.groups]
    for family in (everyone, groups):
        if failed := list(_failures(family)):
            return max(failed, key=lambda gap: abs(gap.predicted - gap.observed))
    return None


def _failures(family: Sequence[tuple[Horizon, Integers]]) -> Iterator[Miscalibration]:
    for horizon, rows in family:
        point, outcome = horizon.point(rows), horizon.outcome[rows]
        # Peto's effective size. Greenwood's variance is 0 in a group where nobody has died.
        followed = still_followed(outcome, np.array([min(horizon.time, outcome.time.max())]))
        size = max(1, round(len(rows) * followed[0]))
        test = binomtest(round(point.observed * size), size, point.predicted)
        p = 2 * len(family) * test.pvalue
        if p <= SIGNIFICANT and abs(point.predicted - point.observed) > _TOLERATED:
            yield Miscalibration(
                **dict(horizon.reported(point)), p=p, of_everyone=len(rows) == len(horizon.died)
            )
