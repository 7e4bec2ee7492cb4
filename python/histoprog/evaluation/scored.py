"""Predictions beside outcomes: the only form in which the evaluator sees an arm."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from typing import Any, ClassVar, Generic, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from histoprog.cohort.endpoint import Known, patient_numbers
from histoprog.cohort.folds import repeat_of
from histoprog.evaluation.concordance import (
    Interval,
    Pairs,
    Statistic,
    bootstrap,
    percentile_interval,
)
from histoprog.formats.arrays import Floats, Integers
from histoprog.formats.evaluation import NOT_ESTIMABLE, Effect, Metric
from histoprog.formats.files import Record
from histoprog.formats.predictions import Prediction, Predictions
from histoprog.formats.settings import EvaluationSettings
from histoprog.formats.study import Analysis, Design
from histoprog.models.endpoint import Fittable
from histoprog.seeding import generator


class Fit(NamedTuple):
    deviance: float
    weight: float
    error: float
    """Both are those of the first column."""


class Response(ABC):
    """An outcome that a score can be regressed against."""

    @abstractmethod
    def __getitem__(self, rows: Integers) -> Self: ...

    @property
    @abstractmethod
    def events(self) -> int:
        """The number that limits what can be estimated."""

    @abstractmethod
    def fit(self, x: Floats, strata: NDArray[np.str_]) -> Fit | None:
        """The columns should be of about unit size. None if no stratum's outcomes differ."""


class Scores(NamedTuple):
    """One column of an arm's scores, and the outcome that should rise with it."""

    label: str
    values: Floats
    response: Response


class Confounders(NamedTuple):
    sites: NDArray[np.str_]
    covariates: Floats


class Scorable(Fittable[Known]):
    """What the evaluator needs of an endpoint, which is always judged by a concordance."""

    metric: ClassVar[str] = "c_index"
    """The name of that concordance."""
    tables: ClassVar[dict[str, type[Record]]] = {}
    """Those of `examine`'s rows that are published, by the name of their CSV file."""

    def metrics(self, scored: "Scored[Known]", job: Design) -> Iterable[Metric]:
        """Besides the concordance, of training patients as well as of those held out."""
        return ()

    def subgroup_metrics(self, scored: "Scored[Known]") -> Iterable[Metric]:
        return ()

    def responses(self, scored: "Scored[Known]", settings: EvaluationSettings) -> "list[Scores]":
        """What the likelihood-ratio tests of covariates and subgroups regress on the scores."""
        return []

    def examine(
        self, arms: "dict[str, Scored[Known]]", job: Design, folds: list[Predictions]
    ) -> Iterable[Record]:
        """More metrics of one held-out cohort, and rows of any other type, such as curves."""
        return ()

    def shuffled_statistics(
        self, truth: Known, folds: NDArray[np.str_], scores: Floats, training: dict[str, Floats]
    ) -> dict[str, float]:
        """Tested besides the concordance. `training` has each fold's scores of its own patients."""
        return {}

    def effects(
        self, x: Floats, clusters: list[int], truth: Known, given: Confounders, job: Analysis
    ) -> Iterable[Effect]:
        """Of each cluster, given their log-ratios."""
        return ()

    def notes(self, unjudged: list[Prediction]) -> Iterable[str]:
        """Of the predictions that have an outcome, but of a class that a model lacks."""
        return ()


def widening_of(folds: Iterable[str]) -> float:
    """The factor on a standard error that takes patients to be independent.

    Two patients of different folds each shape the other's score. Without a signal that counts
    their agreement twice, and so can double a statistic's variance.
    """
    return 2**0.5 if len(set(folds)) > 1 else 1


def shared_classes(each_fold: Iterable[Iterable[str]]) -> list[str]:
    """Only a class that every fold's model knows can be judged."""
    known = [set(classes) for classes in each_fold]
    return sorted(set.intersection(*known)) if known else []


@dataclass(frozen=True)
class Scored(Generic[Known]):
    """One arm's predictions for one task, cohort and split, in one repeat."""

    endpoint: Scorable[Known]
    rows: list[Prediction]
    truth: Known
    classes: list[str]
    later: tuple[Self, ...] = ()
    """The other repeats. They are kept apart, so that nothing counts a patient twice unawares."""

    @classmethod
    def join(cls, endpoint: Scorable[Known], rows: list[Prediction], classes: list[str]) -> Self:
        rows = sorted(rows, key=lambda row: (row.patient_id, row.slide_id or "", row.fold))
        rows, truth = endpoint.known(rows)
        covered = truth.covered_by(classes)
        return cls(endpoint, list(compress(rows, covered)), truth[covered], classes)

    @classmethod
    def of_repeats(cls, repeats: Sequence[Self]) -> Self:
        """A later one in which no pair can be compared is left out."""
        later = (it for it in repeats[1:] if it.rows and not np.isnan(it.pairs.value(it.scores)))
        return replace(repeats[0], later=tuple(later))

    @cached_property
    def repeats(self) -> list[Self]:
        return [replace(self, later=()), *self.later] if self.later else [self]

    @property
    def cohort(self) -> str:
        return self.rows[0].cohort

    @property
    def arm(self) -> str:
        return self.rows[0].arm

    @property
    def held_out(self) -> bool:
        return self.rows[0].split == "held_out"

    @cached_property
    def scores(self) -> Floats:
        return np.array([row.outputs(self.classes) for row in self.rows])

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
        return widening_of(self.folds)

    def only(self, patients: set[str]) -> Self:
        kept = [row for row, each in enumerate(self.rows) if each.patient_id in patients]
        rows = [self.rows[row] for row in kept]
        return type(self)(self.endpoint, rows, self.truth[np.array(kept, int)], self.classes)

    def subgroups(self, members: dict[str, list[str]]) -> Iterator[tuple[str, Self]]:
        parts = ((name, self.only(set(patients))) for name, patients in members.items())
        return ((name, part) for name, part in parts if part.rows)

    def headline(self, settings: EvaluationSettings) -> Metric:
        return self.concordance(self.endpoint.metric, self.pairs, settings)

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
        if not self.held_out:
            return None, None
        rng = generator(settings.seed, "bootstrap", self.cohort, self.endpoint.name)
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
        return Metric(
            **self.rows[0].model_dump(include={"cohort", "split", "task", "arm"}),
            metric=name,
            value=value,
            sd=float(by_fold.std(ddof=1)) if by_fold is not None and len(by_fold) > 1 else None,
            ci_low=interval[0],
            ci_high=interval[1],
            n=len({(row.patient_id, row.slide_id) for row in self.rows}),
        )


def group_predictions(
    rows: Iterable[Prediction], endpoints: Sequence[Scorable[Any]]
) -> list[Scored[Any]]:
    groups, named = defaultdict(list), {endpoint.name: endpoint for endpoint in endpoints}
    for row in rows:
        groups[row.cohort, row.split, row.task, row.arm].append(row)
    joined = (_by_repeat(named[task], own) for (_, _, task, _), own in groups.items())
    return [scored for scored in joined if scored.rows]


def _by_repeat(endpoint: Scorable[Any], rows: list[Prediction]) -> Scored[Any]:
    classes = shared_classes({tuple(row.probabilities) for row in rows if endpoint.by_class})
    repeats = defaultdict(list)
    for row in rows:
        repeats[repeat_of(row.fold)].append(row)
    return Scored.of_repeats([Scored.join(endpoint, repeats[n], classes) for n in sorted(repeats)])
