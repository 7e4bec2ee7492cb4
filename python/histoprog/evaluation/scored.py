"""Predictions beside outcomes: the only form in which the evaluator sees an arm."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from histoprog.cohort.units import Truth, patient_numbers, with_truth
from histoprog.evaluation.concordance import (
    Interval,
    Pairs,
    Statistic,
    bootstrap,
    percentile_interval,
)
from histoprog.formats.arrays import Floats, Integers
from histoprog.formats.cohort import Outcomes, Task
from histoprog.formats.evaluation import NOT_ESTIMABLE, Metric
from histoprog.formats.predictions import Prediction
from histoprog.formats.settings import EvaluationSettings
from histoprog.seeding import generator


def shared_classes(each_fold: Iterable[Iterable[str]]) -> list[str]:
    """Only a class that every fold's model knows can be judged."""
    known = [set(classes) for classes in each_fold]
    return sorted(set.intersection(*known)) if known else []


@dataclass(frozen=True)
class Scored:
    """One arm's predictions for one task, cohort and split."""

    rows: list[Prediction]
    truth: Truth
    classes: list[str]

    @classmethod
    def join(
        cls, task: Task, rows: list[Prediction], outcomes: Outcomes, classes: list[str]
    ) -> Self:
        if task == "subtype":
            rows = [row for row in rows if outcomes.subtype.get(str(row.slide_id)) in classes]
        rows = sorted(rows, key=lambda row: (row.patient_id, row.slide_id or "", row.fold))
        return cls(*with_truth(task, rows, outcomes), classes)

    @property
    def task(self) -> Task:
        return self.rows[0].task

    @cached_property
    def scores(self) -> Floats:
        if self.task == "survival":
            return np.array([[row.score] for row in self.rows])
        return np.array([[row.probabilities[c] for c in self.classes] for row in self.rows])

    @cached_property
    def folds(self) -> NDArray[np.str_]:
        return np.array([row.fold for row in self.rows])

    @cached_property
    def patient(self) -> Integers:
        return patient_numbers(self.rows)

    @cached_property
    def pairs(self) -> Pairs:
        return Pairs(self.truth, self.folds, self.classes)

    @property
    def widening(self) -> float:
        """The factor on a standard error that takes patients to be independent.

        Two patients of different folds each shape the other's score. Without a signal that counts
        their agreement twice, and so can double a statistic's variance.
        """
        return 2**0.5 if len(set(self.folds)) > 1 else 1

    def only(self, patients: set[str]) -> Self:
        kept = [row for row, each in enumerate(self.rows) if each.patient_id in patients]
        rows = [self.rows[row] for row in kept]
        return type(self)(rows, self.truth[np.array(kept, int)], self.classes)

    def concordance(self, name: str, pairs: Pairs, settings: EvaluationSettings) -> Metric:
        """The share of these pairs that are in order, with an interval if they were held out."""
        value = pairs.value(self.scores)
        if np.isnan(value):
            return self.not_estimable(name, "no pair can be compared")
        interval = self.interval(partial(pairs.weighted, self.scores), settings)
        return self.metric(name, value, pairs.by_fold(self.scores), self.widen(value, interval, 0))

    def widen(self, value: float, interval: Interval, least: float) -> Interval:
        """About the value of a statistic that lies between `least` and 1."""
        if interval[0] is None or self.widening == 1:
            return interval
        low, high = np.clip(value + self.widening * (np.array(interval) - value), least, 1)
        return float(low), float(high)

    def interval(self, statistic: Statistic, settings: EvaluationSettings) -> Interval:
        first = self.rows[0]
        if first.split != "held_out":
            return None, None
        rng = generator(settings.seed, "bootstrap", first.cohort, first.task)
        return percentile_interval(bootstrap(statistic, self.patient, settings.bootstraps, rng))

    def not_estimable(self, name: str, reason: str) -> Metric:
        return self.metric(name, np.nan).model_copy(update={"note": f"{NOT_ESTIMABLE}: {reason}"})

    def metric(
        self,
        name: str,
        value: float,
        by_fold: Floats | None = None,
        interval: Interval = (None, None),
    ) -> Metric:
        first = self.rows[0]
        return Metric(
            cohort=first.cohort,
            split=first.split,
            task=first.task,
            arm=first.arm,
            metric=name,
            value=value,
            sd=float(by_fold.std(ddof=1)) if by_fold is not None and len(by_fold) > 1 else None,
            ci_low=interval[0],
            ci_high=interval[1],
            n=len({(row.patient_id, row.slide_id) for row in self.rows}),
        )


def group_predictions(rows: Iterable[Prediction], outcomes: Outcomes) -> list[Scored]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.cohort, row.split, row.task, row.arm].append(row)
    joined = (
        Scored.join(task, own, outcomes, shared_classes({tuple(r.probabilities) for r in own}))
        for (_, _, task, _), own in groups.items()
    )
    return [scored for scored in joined if scored.rows]
