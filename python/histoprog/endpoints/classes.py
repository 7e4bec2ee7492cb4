"""A class for each slide, such as its subtype: logistic regression, judged by the AUC."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit, logit

from histoprog.cohort.clinical import ClinicalReader
from histoprog.cohort.endpoint import Named, Unit, patient_numbers
from histoprog.cohort.follow_up import Survival
from histoprog.cohort.labels import FEWEST_PER_CLASS, Labels, positive_class, reported_classes
from histoprog.evaluation.scored import Confounders, Scored, Scores
from histoprog.formats.arrays import Floats
from histoprog.formats.cohort import Outcomes, Specimen
from histoprog.formats.decisions import NetBenefit
from histoprog.formats.evaluation import Effect, Metric, Roc
from histoprog.formats.files import Record
from histoprog.formats.model import Arm, EndpointModel, Linear
from histoprog.formats.predictions import Prediction, Predictions, Result
from histoprog.formats.settings import EvaluationSettings, ModelSettings
from histoprog.formats.study import Analysis, Design, Reported
from histoprog.models.endpoint import BagLabels
from histoprog.models.logistic import fit_logistic, require_classes
from histoprog.report.findings import Drawable, Findings
from histoprog.report.wording import share

if TYPE_CHECKING:
    from torch import Tensor

    from histoprog.report.figure import PlacedFigure

_SUREST = 1e-9


class ClassEndpoint(Drawable[Labels]):
    kind, usual_name, precedence = "classes", "subtype", 1
    by_slide, parts, noun, by_class = True, ("label",), "a label", True
    metric, measure, regression, template = "auc", "AUC", "logistic", "classes.html"
    of_a_pair = " of different classes, the model tells which is which"
    caption = "Slides the model never saw. The diagonal is guessing; higher is better."
    output = "each class's probability, of which the highest is the call"
    tables = {"decision_curves": NetBenefit}

    def read(self, reader: ClinicalReader, settings: ModelSettings) -> dict[str, Any]:
        return {row.slide_id: row.label for row in reader.rows if row.label}

    def truth(self, rows: Sequence[Named]) -> Labels:
        return Labels(
            np.array([self.values[self.key(r)] for r in rows], str), patient_numbers(rows)
        )

    def fold_stratum(self, patient: Unit) -> str:
        return str(sorted({self.values.get(each.slide_id, "") for each in patient.specimens}))

    def declared(self, classes: list[str], settings: ModelSettings) -> str | None:
        """`--positive_label` is the subtype's, and any other endpoint's that has such a class."""
        applies = self.name == self.usual_name or settings.positive_label in classes
        return settings.positive_label if applies else None

    # Fitted.

    def fit(
        self, arm: Arm, x: Floats, truth: Labels, seed: int, free: int, embedding: int
    ) -> Linear:
        sparse = arm.logistic == "lasso"
        return fit_logistic(x, truth, seed, sparse=sparse, free=free, embedding=embedding)

    def linear_outputs(self, sums: Floats) -> Floats:
        """The sums are log odds of each class against the rest; of two, of the second alone."""
        log_odds = np.hstack([-sums, sums]) if sums.shape[1] == 1 else sums
        chances = np.exp(-np.logaddexp(0, -np.maximum(log_odds, -600)))
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))

    def weights(self, linear: Linear, outputs: Floats) -> Floats:
        """Those of the likeliest class."""
        each = np.array(linear.weights)
        return np.asarray((np.vstack([-each, each]) if len(each) == 1 else each)[outputs.argmax()])

    def bag_labels(self, truth: Labels) -> BagLabels:
        numbers = np.searchsorted(require_classes(truth), truth.label)
        return BagLabels(numbers, numbers, numbers)

    def prior(self, values: "Tensor", classes: list[str]) -> "Tensor":
        return (values.bincount(minlength=len(classes)) + 0.5).log().log_softmax(0)

    def loss(self, logits: "Tensor", values: "Tensor") -> "Tensor":
        from torch.nn.functional import cross_entropy

        return cross_entropy(logits, values, reduction="none")

    def network_outputs(self, logits: "Tensor") -> "Tensor":
        return logits.softmax(dim=0)

    def interpret(
        self, model: EndpointModel, outputs: Floats, settings: ModelSettings
    ) -> Iterator[dict[str, Any]]:
        positive = positive_class(model.classes, self.declared(model.classes, settings))
        for row in outputs.tolist():
            named = dict(zip(model.classes, row, strict=True))
            yield {"score": named[positive] if positive else None, "probabilities": named}

    # Scored.

    def metrics(self, scored: Scored[Labels], job: Design) -> Iterable[Metric]:
        from histoprog.evaluation.classification import call_metrics

        return call_metrics(scored, self.declared(scored.classes, job.settings))

    def responses(self, scored: Scored[Labels], settings: EvaluationSettings) -> "list[Scores]":
        """The log odds of each class against the rest."""
        from histoprog.evaluation.likelihoods import Levels

        log_odds = logit(scored.scores.clip(_SUREST, 1 - _SUREST)).T
        reported = reported_classes(scored.classes, self.declared(scored.classes, settings))
        return [
            Scores(label, values, Levels((scored.truth.label == label) * 1))
            for label, values in zip(scored.classes, log_odds, strict=True)
            if label in reported
        ]

    def examine(
        self, arms: dict[str, Scored[Labels]], job: Design, folds: list[Predictions]
    ) -> Iterator[Record]:
        from histoprog.evaluation.classification import roc_curves
        from histoprog.evaluation.clinic import calibration_slope
        from histoprog.evaluation.decisions import Forecast, decision_curves

        forecasts = defaultdict(list)
        for scored in arms.values():
            yield from roc_curves(scored, self.declared(scored.classes, job.settings))
            for scores in self.responses(scored, job.settings):
                yield calibration_slope(scored, scores, job.settings.seed)
                outcome = Survival(np.ones(len(scored.rows)), scored.truth.label == scores.label)
                forecasts[scores.label].append(Forecast(scored, expit(scores.values), outcome))
        for label, own in forecasts.items():
            yield from decision_curves(own, label=label)

    def effects(
        self, x: Floats, clusters: list[int], truth: Labels, given: Confounders, job: Analysis
    ) -> Iterable[Effect]:
        from histoprog.evaluation.effects import odds_ratios

        return odds_ratios(self.name, x, clusters, truth, given, job.settings)

    def notes(self, unjudged: list[Prediction]) -> Iterator[str]:
        slides = {(row.cohort, self.key(row)) for row in unjudged}
        left_out = Counter((cohort, self.values[slide]) for cohort, slide in slides)
        for (cohort, label), count in sorted(left_out.items()):
            yield (
                f'{self.title} "{label}" is left out of the {self.name} results for '
                f"the {cohort} cohort ({count} of its slides): a class needs {FEWEST_PER_CLASS} "
                "training patients in every fold."
            )

    # Drawn.

    def figures(self, findings: Findings) -> "Iterator[PlacedFigure]":
        from histoprog.report.figure import PlacedFigure
        from histoprog.report.outcome_figures import roc

        curves = findings.evaluation.rows(self.name, Roc)
        for subject, folds in groupby(curves, lambda curve: (curve.cohort, curve.arm)):
            yield PlacedFigure("roc", subject, roc(list(folds)))

    def effect_name(self, label: str | None) -> str:
        return f"Odds ratio of {label}"

    def direction(self, label: str | None, *, up: bool) -> str:
        return f"{'More' if up else 'Less'} often {label or ''}".strip()

    def scale(self, label: str | None) -> str:
        return f"log odds of {label}"

    def counts(self, slides: list[Specimen]) -> Iterable[tuple[str, int]]:
        return ((f"Slides of {self.name} {label}", n) for label, n in self._sizes(slides))

    def characteristics(self, slides: list[Specimen], job: Reported) -> Iterator[tuple[str, str]]:
        for label, count in self._sizes(slides):
            yield f"{self.title} {label}, slides (%)", share(count, len(slides))

    def _sizes(self, slides: list[Specimen]) -> list[tuple[str, int]]:
        counts = Counter(self.values.get(slide.slide_id) for slide in slides)
        return [(label, counts[label]) for label in sorted(set(self.values.values()))]

    def methods(self, findings: Findings) -> str:
        return f"Discrimination of {self.name} is the macro one-against-rest AUC of slides."

    def in_words(self, result: Result, time_unit: str | None) -> str:
        ranked = sorted(result.probabilities.items(), key=lambda pair: -pair[1])
        chances = ", ".join(f"{label} {chance:.0%}" for label, chance in ranked)
        return f"{self.title} of {result.slide_id} by {result.arm}: {chances}."


def labels_in(outcomes: Outcomes) -> dict[str, str]:
    """By slide ID, those of the `label` column."""
    return outcomes[str(ClassEndpoint.usual_name)]


ENDPOINT = ClassEndpoint
