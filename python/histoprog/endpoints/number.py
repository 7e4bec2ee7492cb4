"""A number, such as the burden of mutations: ridge regression, judged by its order and its fit."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from histoprog.cohort.clinical import Cell, ClinicalReader
from histoprog.cohort.endpoint import Named, Truth, Unit, patient_numbers
from histoprog.cohort.folds import deal_patients
from histoprog.cohort.grid import some
from histoprog.cohort.rows import SheetRow, is_missing
from histoprog.cohort.values import parse_number
from histoprog.evaluation.scored import Confounders, Scored, Scores
from histoprog.formats.arrays import Flags, Floats, Integers
from histoprog.formats.cohort import Specimen
from histoprog.formats.evaluation import Effect, Metric
from histoprog.formats.files import Record
from histoprog.formats.model import Arm, EndpointModel, Linear
from histoprog.formats.predictions import Predictions, Result
from histoprog.formats.settings import EvaluationSettings, ModelSettings
from histoprog.formats.study import Analysis, Design, Reported
from histoprog.models.endpoint import BagLabels
from histoprog.models.tuning import INNER_FOLDS, TooLittleDataError, best_penalty, standardise
from histoprog.report.findings import Drawable, Findings
from histoprog.report.wording import Verdict, listed, with_interval
from histoprog.seeding import generator

if TYPE_CHECKING:
    from torch import Tensor

    from histoprog.report.figure import Figure, PlacedFigure

FEWEST_PATIENTS = 10
FEWEST_UNLIKE = 5
PENALTIES = (100, 30, 10, 3, 1, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001)
_MOST_STEPS = 10
Agreement = Callable[[Floats, Floats, Floats], Floats]
"""Of observed and predicted values, for each row of weights."""


@dataclass(frozen=True)
class Numbers(Truth):
    value: Floats
    patient: Integers

    def comparable(self, classes: list[str]) -> Iterator[tuple[Integers, Integers, Flags]]:
        rows = np.arange(len(self.value))
        yield rows, rows, self.value[:, None] > self.value

    @property
    def owners(self) -> Integers:
        return self.patient

    def shuffled(self, order: Integers) -> Self:
        return replace(self, value=self.value[order])

    def inner_folds(self, seed: int) -> list[Flags]:
        hand = deal_patients(self.value, self.patient, INNER_FOLDS, generator(seed, "inner"))
        return [hand == k for k in range(INNER_FOLDS)]

    def require_enough(self) -> None:
        values, counts = np.unique(self.value, return_counts=True)
        patients = len(set(self.patient))
        unlike = len(set(self.patient[self.value != values[counts.argmax()]])) if patients else 0
        if patients < FEWEST_PATIENTS or unlike < FEWEST_UNLIKE:
            raise TooLittleDataError(
                f"Too few patients: {patients} to train on, of whom {unlike} differ from the "
                f"commonest value, where {FEWEST_PATIENTS} and {FEWEST_UNLIKE} are needed."
            )


class Point(Record):
    cohort: str
    arm: str
    observed: float | str
    score: float


class NumberEndpoint(Drawable[Numbers]):
    kind, regression, network_loss, template = "number", "ridge", "a squared loss", "number.html"
    agreements: ClassVar[dict[str, str]] = {"spearman": "Spearman's correlation", "r2": "R²"}
    """Its metrics besides the concordance, with their names in a sentence."""

    def suited_to(self, reader: ClinicalReader) -> "NumberEndpoint":
        """It is the patient's, unless somebody's slides differ in it."""
        seen: dict[str, set[Any]] = defaultdict(set)
        for row, cell, value in self.cells(reader):
            seen[str(row.patient_id)] |= {value} if cell.in_sheet else set()
        if not (differing := sorted(patient for patient, own in seen.items() if len(own) > 1)):
            return self
        reader.notes.append(
            f"{self.title} is predicted for each slide, since it differs between the slides of "
            f"some patients ({len(differing)}): {some(differing, 3)}."
        )
        return self.of_slides()

    def of_slides(self) -> "NumberEndpoint":
        return SlideNumberEndpoint(**vars(self))

    def cells(self, reader: ClinicalReader) -> Iterator[tuple[SheetRow, Cell, Any]]:
        for row, cell in reader.of_slides(self.columns[0]):
            try:
                if not is_missing("time", cell.text):
                    yield row, cell, parse_number(cell.text, cell.marks)
            except ValueError as error:
                reader.problems.append(f'{cell.where}: "{self.columns[0]}" {error}')

    def read(self, reader: ClinicalReader, settings: ModelSettings) -> dict[str, Any]:
        values: dict[str, Any] = {}
        first: dict[str, Cell] = {}
        for row, cell, value in self.cells(reader):
            key = row.slide_id if self.by_slide else cell.patient
            earlier = first.setdefault(key, cell)
            if values.setdefault(key, value) != value:
                reader.problems.append(
                    f'{cell.where}: "{self.columns[0]}" of patient {cell.patient} differs from '
                    f"that in {earlier.where}. Make them agree."
                )
        return values

    @cached_property
    def numbers(self) -> dict[str, float]:
        return self.values

    def truth(self, rows: Sequence[Named]) -> Numbers:
        values = np.array([self.numbers[self.key(row)] for row in rows], float)
        return Numbers(values, patient_numbers(rows))

    @cached_property
    def _step_of(self) -> dict[str, int]:
        steps = in_steps(np.array(list(self.numbers.values())))
        return dict(zip(self.numbers, steps.tolist(), strict=True))

    def fold_stratum(self, patient: Unit) -> str:
        return str(max(self._step_of.get(self.key(each), -1) for each in patient.specimens))

    # Fitted.

    def fit(
        self, arm: Arm, x: Floats, truth: Numbers, seed: int, free: int, embedding: int
    ) -> Linear:
        truth.require_enough()
        standard, centre, scale = standardise(x, embedding=embedding, free=free)
        design, y = np.column_stack([np.ones(len(x)), standard]), truth.value
        inner = [(ridge(design[~out], y[~out], free + 1), out) for out in truth.inner_folds(seed)]

        def left_out_loss(penalty: float) -> float:
            errors = (y[out] - design[out] @ solve(penalty) for solve, out in inner)
            return float(sum(each @ each for each in errors) / y.var())

        penalty = best_penalty(PENALTIES if free < x.shape[1] else (0,), left_out_loss)
        intercept, *weights = ridge(design, y, free + 1)(penalty).tolist()
        return Linear(
            centre=centre.tolist(),
            scale=scale.tolist(),
            weights=[weights],
            intercepts=[intercept],
            penalty=penalty,
        )

    def bag_labels(self, truth: Numbers) -> BagLabels:
        """A network gives the evidence for a low value and for a high one, in standard scores."""
        truth.require_enough()
        standard = standardise(truth.value[:, None])[0][:, 0]
        return BagLabels(standard.astype(np.float32), (standard > 0) * 1, truth.value)

    def prior(self, values: "Tensor", classes: list[str]) -> "Tensor":
        return values.new_tensor([0, float(values.mean())])

    def loss(self, logits: "Tensor", values: "Tensor") -> "Tensor":
        return (self.network_outputs(logits)[:, 0] - values).square() / 2

    def network_outputs(self, logits: "Tensor") -> "Tensor":
        return logits.diff(dim=-1)

    def calibrate(
        self,
        outputs: Iterable[Floats],
        truth: Numbers,
        settings: ModelSettings,
        unseen: Flags | None = None,
    ) -> dict[str, Any]:
        return {} if unseen is None else {"mean": truth.value.mean(), "sd": truth.value.std()}

    def interpret(
        self, model: EndpointModel, outputs: Floats, settings: ModelSettings
    ) -> Iterator[dict[str, Any]]:
        mean, sd = model.calibration.get("mean", 0), model.calibration.get("sd", 1)
        return super().interpret(model, mean + sd * outputs, settings)

    # Scored.

    def metrics(self, scored: Scored[Numbers], job: Design) -> Iterator[Metric]:
        observed, predicted = scored.truth.value, scored.scores[:, 0]
        yield agreement("spearman", spearman, observed, predicted, scored, job, pooled=False)
        yield agreement("r2", r_squared, observed, predicted, scored, job, least=-np.inf)

    def responses(self, scored: Scored[Numbers], settings: EvaluationSettings) -> "list[Scores]":
        """Only the order of the values counts, as for the effects."""
        from histoprog.evaluation.likelihoods import Levels

        return [Scores("", scored.scores[:, 0], Levels(in_steps(scored.truth.value)))]

    def examine(
        self, arms: dict[str, Scored[Numbers]], job: Design, folds: list[Predictions]
    ) -> Iterator[Record]:
        for arm, scored in arms.items():
            for row in scored.rows:
                observed = self.values[self.key(row)]
                yield Point(cohort=row.cohort, arm=arm, observed=observed, score=row.score or 0)
        yield from self.calibration(list(arms.values()), job.settings.seed)

    def calibration(self, arms: list[Scored[Numbers]], seed: int) -> Iterator[Record]:
        from histoprog.evaluation.clinic import calibration_slope
        from histoprog.evaluation.likelihoods import Values

        for scored in arms:
            unit = scored.truth.value.std() or 1
            scores = Scores("", scored.scores[:, 0] / unit, Values(scored.truth.value / unit))
            yield calibration_slope(scored, scores, seed)

    def effects(
        self, x: Floats, clusters: list[int], truth: Numbers, given: Confounders, job: Analysis
    ) -> Iterable[Effect]:
        """Only the order of the values counts, so that a few extreme ones cannot make an effect."""
        from histoprog.endpoints.ordinal import common_odds_ratios

        stepped = Numbers(in_steps(truth.value) * 1.0, truth.patient)
        return common_odds_ratios(self.name, x, clusters, stepped, given, job.settings.seed)

    # Drawn.

    def figures(self, findings: Findings) -> "Iterator[PlacedFigure]":
        from histoprog.report.figure import PlacedFigure

        points = findings.evaluation.rows(self.name, Point)
        for subject, own in groupby(points, lambda point: (point.cohort, point.arm)):
            figure = self.figure(list(own))
            figure.drawing.axes[0].set_title(f"{subject[1]}, {subject[0]} cohort")
            yield PlacedFigure("predicted", subject, figure)

    def figure(self, points: list[Point]) -> "Figure":
        from histoprog.report.figure import GREY, LOW, Figure, chart

        drawing, axes = chart(3.8, 3.8)
        observed = [float(point.observed) for point in points]
        axes.plot(observed, [point.score for point in points], ".", color=LOW, alpha=0.55)
        axes.axline((observed[0], observed[0]), slope=1, color=GREY, linestyle=":")
        limits = (*axes.get_xlim(), *axes.get_ylim())
        both = min(limits), max(limits)
        axes.set(xlabel="Observed", ylabel="Predicted", xlim=both, ylim=both)
        return Figure(drawing, list(map(dict, points)))

    def effect_name(self, label: str | None) -> str:
        return "Odds ratio of a higher value"

    def characteristics(self, slides: list[Specimen], job: Reported) -> Iterator[tuple[str, str]]:
        from histoprog.report.cohort import quartiles

        values = self.known(self.units(slides))[1].value.tolist()
        yield f"{self.title}{', of slides' * self.by_slide}, median (IQR)", quartiles(values)

    def methods(self, findings: Findings) -> str:
        measures = listed(["the C-index", *self.agreements.values()])
        return f"Predictions of {self.name} were judged by {measures}."

    def qualified(self, verdict: Verdict, headline: Metric, findings: Findings) -> Verdict:
        find = partial(findings.metric, headline.cohort, self.name, headline.arm)
        said = [
            f"{words} is {with_interval(find(name))}" for name, words in self.agreements.items()
        ]
        return verdict.adding(f"{listed(said)}.")

    def in_words(self, result: Result, time_unit: str | None) -> str:
        whose = f" of {result.slide_id}" if self.by_slide else ""
        return f"{self.title}{whose} by {result.arm}: {self.said(result)}."

    def said(self, result: Result) -> str:
        return np.format_float_positional(result.score or 0, 3, fractional=False, trim="-")


class SlideNumberEndpoint(NumberEndpoint):
    kind, by_slide = "number by slide", True


def in_steps(values: Floats) -> Integers:
    """Number the distinct values in order or, if there are many, their tenths."""
    if len(np.unique(values)) > _MOST_STEPS:
        edges = np.quantile(values, np.arange(1, _MOST_STEPS) / _MOST_STEPS)
        values = np.searchsorted(edges, values) + np.searchsorted(edges, values, "right") * 1.0
    return np.unique(values, return_inverse=True)[1]


def ridge(x: Floats, y: Floats, free: int) -> Callable[[float], Floats]:
    """Return the weights as a function of the penalty per row, which spares the first `free`."""
    fixed, inverse = x[:, :free], np.linalg.pinv(x[:, :free], 1e-9)
    rest, left = (each - fixed @ (inverse @ each) for each in (x[:, free:], y))
    # Embeddings may be wider than the cohort is long, and either Gram matrix gives the answer.
    wide = rest.shape[1] > len(rest)
    spread, axes = np.linalg.eigh(rest @ rest.T if wide else rest.T @ rest)
    along = axes.T @ (left if wide else rest.T @ left)

    def solve(penalty: float) -> Floats:
        weights = axes @ (along / (spread + penalty * len(y)))
        weights = rest.T @ weights if wide else weights
        return np.append(inverse @ (y - x[:, free:] @ weights), weights)

    return solve


# How well predictions agree with the values. Rows have weights, so that patients can be resampled.


def agreement(
    name: str,
    measure: Agreement,
    observed: Floats,
    predicted: Floats,
    scored: Scored[Numbers],
    job: Design,
    *,
    least: float = -1,
    pooled: bool = True,
) -> Metric:
    """Pooling the folds would pull a weak correlation down, since their models' means differ."""
    folds = np.unique(scored.folds)[:, None] == scored.folds

    def statistic(weights: Floats) -> Floats:
        """Unless pooled, the folds' mean by their sizes."""
        parts = [folds.any(axis=0)] if pooled else list(folds)
        values = np.array([measure(observed[r], predicted[r], weights[:, r]) for r in parts])
        sizes = np.sum(parts, axis=1)[:, None] * ~np.isnan(values)
        return quotient(np.nansum(values * sizes, axis=0), sizes.sum(axis=0))

    (value,) = statistic(np.ones((1, len(observed)))).tolist()
    if np.isnan(value):
        return scored.not_estimable(name, "the values or the predictions are all alike")
    by_fold = statistic(folds * 1.0)
    interval = scored.widen(value, scored.interval(statistic, job.settings), least)
    return scored.metric(name, value, by_fold[~np.isnan(by_fold)], interval)


def mean(values: Floats, weights: Floats) -> Floats:
    return quotient((values * weights).sum(axis=1), weights.sum(axis=1, dtype=float))


def covariance(first: Floats, second: Floats, weights: Floats) -> Floats:
    centred = (each - mean(each, weights)[:, None] for each in (first, second))
    return mean(next(centred) * next(centred), weights)


def quotient(above: Floats, below: Floats) -> Floats:
    """NaN where there is no spread to divide by."""
    return np.asarray(np.divide(above, below, out=np.full(len(above), np.nan), where=below > 1e-20))


def r_squared(observed: Floats, predicted: Floats, weights: Floats) -> Floats:
    """One less the squared error over the variance, so it is negative for a useless model."""
    unit = np.ptp(observed) or 1
    errors = mean(((observed - predicted) / unit) ** 2, weights)
    return 1 - quotient(errors, covariance(observed / unit, observed / unit, weights))


def spearman(observed: Floats, predicted: Floats, weights: Floats) -> Floats:
    first, second = _ranks(observed, weights), _ranks(predicted, weights)
    spreads = covariance(first, first, weights) * covariance(second, second, weights)
    return quotient(covariance(first, second, weights), np.sqrt(spreads))


def _ranks(values: Floats, weights: Floats) -> Floats:
    """Ties share the mean of their ranks."""
    order = np.argsort(values, kind="stable")
    before = np.pad(weights[:, order].cumsum(axis=1, dtype=float), ((0, 0), (1, 0)))
    ends = (np.searchsorted(values[order], values, side) for side in ("left", "right"))
    return np.asarray(sum(before[:, end] for end in ends) / 2)


ENDPOINT = NumberEndpoint
