"""A time to an event for each patient: Cox regression, judged by Harrell's C."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from histoprog.cohort.clinical import ClinicalReader
from histoprog.cohort.endpoint import Named, Unit
from histoprog.cohort.follow_up import Survival, median_follow_up
from histoprog.cohort.named_columns import coding_of
from histoprog.cohort.sources import Tables
from histoprog.evaluation.concordance import Pairs
from histoprog.evaluation.scored import Confounders, Scored, Scores
from histoprog.formats.arrays import Flags, Floats
from histoprog.formats.cohort import FINAL, Specimen
from histoprog.formats.decisions import NetBenefit
from histoprog.formats.evaluation import (
    NOT_ESTIMABLE,
    Adjusted,
    Calibration,
    Effect,
    KaplanMeier,
    Metric,
    Miscalibration,
)
from histoprog.formats.files import Record
from histoprog.formats.model import Arm, BaselineSurvival, EndpointModel, Linear
from histoprog.formats.predictions import Predictions, Result
from histoprog.formats.settings import EvaluationSettings, ModelSettings
from histoprog.formats.study import Analysis, Design, Reported
from histoprog.models.cox import fit_cox, fit_lasso_cox, logrank_z, require_events
from histoprog.models.endpoint import BagLabels
from histoprog.models.tuning import FEWEST_EVENTS
from histoprog.report.findings import Drawable, Findings
from histoprog.report.verdicts import CHANCE, loses_half
from histoprog.report.wording import (
    Verdict,
    count,
    listed,
    share,
    short_p,
    stated,
    where,
    with_interval,
)

if TYPE_CHECKING:
    from torch import Tensor

    from histoprog.report.figure import PlacedFigure

BINS = 4
WITHIN_LABEL = "c_index_within_label"
"""With `=` and a label after it, the C-index among that label's patients."""
_OF_RISK_GROUPS = "hazard_ratio", "logrank_p"
_MOST_LABELS = 8
_MOST_SUBGROUPS_DRAWN = 8


class SurvivalEndpoint(Drawable[Survival]):
    """Each value has a `time` and an `event`, or is `competing`. It alone is compared in strata."""

    kind, usual_name, precedence = "survival", "survival", 0
    teaches_regions, parts, noun = True, ("time", "event"), "a time and an event"
    tables = {"calibration": Calibration, "hazard_ratios": Adjusted, "decision_curves": NetBenefit}
    regression, network_loss, template = "Cox", "a discrete-time likelihood", "survival.html"
    of_a_pair = ", the model picks the one who has the event first"
    caption = "Patients the model never saw, by the risk it gave them, with 95% bands."
    output = "a risk score, which is high above the median of the training patients"
    subgroup_headings = {"hazard_ratio": "Hazard ratio, high against low (95% CI)"}

    @cached_property
    def competes(self) -> bool:
        return any("competing" in value for value in self.values.values())

    def users_columns(self, tables: Tables) -> list[str]:
        *times, event = super().users_columns(tables)
        dates = [*tables.chosen.get("start", []), *tables.chosen.get("end", [])]
        value = tables.columns.event_value
        if self.columns != list(self.parts):
            dates, value = (
                [],
                value if coding_of(event, tables.both, tables.columns).describes_column else None,
            )
        # One column can hold several kinds of event.
        if value:
            event += f" = {value.strip().casefold()}"
        return [*(dates or times), event]

    def read(self, reader: ClinicalReader, settings: ModelSettings) -> dict[str, Any]:
        """Everyone's follow-up ends at the horizon."""
        end = settings.horizon or np.inf
        return {
            row.patient_id: {"time": min(row.time, end), "event": row.event and row.time <= end}
            | ({"competing": True} if row.competing and row.time <= end else {})
            for row in reader.rows
            if row.patient_id and row.time is not None and row.event is not None
        }

    def truth(self, rows: Sequence[Named]) -> Survival:
        values = [self.values[row.patient_id] for row in rows]
        return Survival(
            np.array([value["time"] for value in values], float),
            np.array([value["event"] for value in values], bool),
            np.array(["competing" in value for value in values], bool) if self.competes else None,
            strata=np.array([self.strata[r.patient_id] for r in rows]) if self.strata else None,
        )

    def fold_stratum(self, patient: Unit) -> str:
        return str(int(self.values.get(patient.patient_id, {"event": 2})["event"]))

    # Fitted.

    def fit(
        self, arm: Arm, x: Floats, truth: Survival, seed: int, free: int, embedding: int
    ) -> Linear:
        if arm.cox == "lasso":
            return fit_lasso_cox(x, truth, seed, free)
        return fit_cox(x, truth, seed, free, embedding=embedding)

    def bag_labels(self, truth: Survival) -> BagLabels:
        """Cut time at the quartiles of the events. A time on an edge is in the earlier bin."""
        require_events(truth)
        edges = np.quantile(truth.time[truth.event], np.arange(1, BINS) / BINS)
        last, event = np.searchsorted(edges, truth.time), truth.event.astype(int)
        died = (np.arange(BINS) == last[:, None]) & truth.event[:, None]
        survived = (np.arange(BINS) <= last[:, None]) & ~died
        return BagLabels(np.stack([died, survived], axis=1), event, event * BINS + last)

    def prior(self, values: "Tensor", classes: list[str]) -> "Tensor":
        died, survived = values.sum(dim=0).unbind()
        return ((died + 0.5) / (survived + 0.5)).log()

    def loss(self, logits: "Tensor", values: "Tensor") -> "Tensor":
        """The negative log-likelihood, given the logit of the hazard in each bin."""
        from torch.nn.functional import logsigmoid

        died, survived = values.unbind(dim=1)
        return -(died * logsigmoid(logits) + survived * logsigmoid(-logits)).sum(dim=1)

    def network_outputs(self, logits: "Tensor") -> "Tensor":
        """The risk is minus the sum of the chances of surviving each bin."""
        from torch.nn.functional import logsigmoid

        return -logsigmoid(-logits).cumsum(dim=-1).exp().sum(dim=-1, keepdim=True)

    def calibrate(
        self,
        outputs: Iterable[Floats],
        truth: Survival,
        settings: ModelSettings,
        unseen: Flags | None = None,
    ) -> dict[str, Any]:
        from histoprog.models.baseline import fit_baseline, fit_slope

        scores = np.array([row[0] for row in outputs], float)
        slope = 1 if unseen is None else fit_slope(scores, truth, unseen)
        return fit_baseline(scores, truth, settings.horizon, slope).model_dump(
            exclude_defaults=True
        )

    def interpret(
        self, model: EndpointModel, outputs: Floats, settings: ModelSettings
    ) -> Iterator[dict[str, Any]]:
        median = BaselineSurvival(**model.calibration).median
        for score in outputs[:, 0].tolist():
            yield {"score": score, "risk_group": "high" if score > median else "low"}

    # Scored.

    def metrics(self, scored: Scored[Survival], job: Design) -> Iterator[Metric]:
        if scored.held_out:
            yield from _within_labels(scored, job)
            if scored.truth.strata is not None:
                pooled = Pairs(replace(scored.truth, strata=None), scored.folds)
                yield scored.concordance(f"{self.metric}_unstratified", pooled, job.settings)
            yield from self.subgroup_metrics(scored)

    def subgroup_metrics(self, scored: Scored[Survival]) -> Iterable[Metric]:
        from histoprog.evaluation.risk_groups import risk_group_metrics

        return risk_group_metrics(scored)

    def responses(self, scored: Scored[Survival], settings: EvaluationSettings) -> "list[Scores]":
        from histoprog.evaluation.likelihoods import Hazards

        return [Scores("", scored.scores[:, 0], Hazards(scored.truth))]

    def examine(
        self, arms: dict[str, Scored[Survival]], job: Design, folds: list[Predictions]
    ) -> Iterator[Record]:
        from histoprog.evaluation.adjusted import adjusted_ratios
        from histoprog.evaluation.clinic import calibration_slope
        from histoprog.evaluation.decisions import Forecast, decision_curves
        from histoprog.evaluation.horizons import Horizon, miscalibration
        from histoprog.evaluation.risk_groups import kaplan_meier

        forecasts: dict[float, list[Forecast]] = {time: [] for time in job.horizons}
        for arm, scored in arms.items():
            yield from kaplan_meier(scored)
            kept = ((fold.fold, fold.calibrations.get(arm, {}).get(self.name)) for fold in folds)
            baselines = {fold: BaselineSurvival(**fields) for fold, fields in kept if fields}
            horizons = [Horizon(scored, baselines, time) for time in job.horizons if baselines]
            for horizon in horizons:
                yield from horizon.metrics(job.settings)
                yield from horizon.calibration()
                if not horizon.obstacle:
                    forecasts[horizon.time] += [
                        Forecast(scored, 1 - horizon.predicted, scored.truth)
                    ]
            yield from filter(None, [miscalibration(horizons)])
            for scores in self.responses(scored, job.settings) if baselines else ():
                log_hazards = scores.values * [baselines[fold].slope for fold in scored.folds]
                yield calibration_slope(
                    scored, scores._replace(values=log_hazards), job.settings.seed
                )
        for time, own in forecasts.items():
            yield from decision_curves(own, horizon=time)
        if job.covariates:
            yield from adjusted_ratios(arms, job.covariates, job.arm_rows, job.references)
        primary = arms.get(self.primary(job.arms, job.arm_rows))
        if primary and len(job.subgroups) <= _MOST_SUBGROUPS_DRAWN:
            for subgroup, part in primary.subgroups(job.subgroups):
                yield from kaplan_meier(part, subgroup)

    def shuffled_statistics(
        self, truth: Survival, folds: NDArray[np.str_], scores: Floats, training: dict[str, Floats]
    ) -> dict[str, float]:
        from histoprog.models.baseline import median_score

        medians = {fold: median_score(own[:, 0]) for fold, own in training.items()}
        return {"logrank": abs(logrank_z(scores[:, 0] > [medians[fold] for fold in folds], truth))}

    def effects(
        self, x: Floats, clusters: list[int], truth: Survival, given: Confounders, job: Analysis
    ) -> Iterable[Effect]:
        from histoprog.evaluation.effects import hazard_ratios

        return hazard_ratios(self.name, x, clusters, truth, given, job.settings.seed)

    # Drawn.

    def figures(self, findings: Findings) -> "Iterator[PlacedFigure]":
        from histoprog.report.figure import PlacedFigure
        from histoprog.report.outcome_figures import calibration, kaplan_meier

        unit = findings.job.time_unit or "the samplesheet's unit"
        curves = findings.evaluation.rows(self.name, KaplanMeier)
        for subject, groups in groupby(curves, lambda c: (c.cohort, c.arm, c.subgroup)):
            slot, named = ("subgroup", subject) if subject[2] else ("kaplan_meier", subject[:2])
            note = "" if subject[2] else self._groups_compared(findings, *subject[:2])
            yield PlacedFigure(slot, named, kaplan_meier(list(groups), unit, note))
        points = findings.evaluation.rows(self.name, Calibration)
        for named, own in groupby(points, lambda point: (point.cohort, point.arm)):
            yield PlacedFigure("calibration", named, calibration(list(own), findings.job.time_unit))

    def _groups_compared(self, findings: Findings, cohort: str, arm: str) -> str:
        ratio, test = (findings.metric(cohort, self.name, arm, n) for n in _OF_RISK_GROUPS)
        said = [f"HR {with_interval(ratio)}"] if ratio and not ratio.note else []
        p = [f"{'' if said else 'Log-rank '}{stated(findings.p(test))}"] if test else []
        return ", log-rank ".join(said + p)

    def effect_name(self, label: str | None) -> str:
        return "Hazard ratio"

    def direction(self, label: str | None, *, up: bool) -> str:
        return "Worse" if up else "Better"

    def scale(self, label: str | None) -> str:
        return "risk score"

    def call(self, result: Result) -> str:
        return f"{result.risk_group} risk"

    def size(self, slides: list[Specimen]) -> str:
        _, outcome = self.known(self.units(slides))
        return f"{count(len(outcome.time), 'patient')}, {count(outcome.event.sum(), 'event')}"

    def counts(self, slides: list[Specimen]) -> Iterator[tuple[str, int]]:
        _, outcome = self.known(self.units(slides))
        yield f"– with follow-up{self._whose}", len(outcome.time)
        yield f"– with an event{self._whose}", int(outcome.event.sum())
        if outcome.competing is not None:
            yield f"– with a competing event{self._whose}", int(outcome.competing.sum())

    @property
    def _whose(self) -> str:
        return "" if self.name == self.usual_name else f" for {self.name}"

    def characteristics(self, slides: list[Specimen], job: Reported) -> Iterator[tuple[str, str]]:
        _, outcome = self.known(patients := self.units(slides))
        followed, unit = len(outcome.time), f", {job.time_unit}" if job.time_unit else ""
        yield f"With follow-up{self._whose}, n (%)", share(followed, len(patients))
        yield f"Events{self._whose}, n (% of those)", share(int(outcome.event.sum()), followed)
        if outcome.competing is not None:
            others = share(int(outcome.competing.sum()), followed)
            yield f"Competing events{self._whose}, n (% of those)", others
        median = median_follow_up(outcome)
        written = "–" if not followed else "not reached" if median is None else f"{median:.4g}"
        yield f"Median follow-up{self._whose} by reverse Kaplan–Meier{unit}", written

    def methods(self, findings: Findings) -> str:
        job = findings.job
        end, unit = job.settings.horizon, f" {job.time_unit}" if job.time_unit else ""
        text = f"Follow-up was censored at {end:g}{unit}. " if end else ""
        text += f"Discrimination of {self.name} is Harrell's C"
        text += ", from pairs within folds" if any(s.fold != FINAL for s in job.specimens) else ""
        text += f", stratified by {job.parameters['strata']}" if self.strata else ""
        text += ", and risk groups were split at the training median."
        if self.competes:
            text += (
                " Hazards were cause-specific. The cumulative incidence was estimated by Aalen and "
                "Johansen's method, and predicted from the hazards of both the event and those "
                "that compete with it, each as a function of the score."
            )
        if times := ", ".join(f"{time:g}" for time in job.horizons):
            text += (
                " Uno's C, the cumulative/dynamic AUC and the Brier score were weighted by the "
                f"inverse probability of censoring, at {times}{unit}."
            )
        return text

    def qualified(self, verdict: Verdict, headline: Metric, findings: Findings) -> Verdict:
        subject = headline.cohort, self.name, headline.arm
        if pooled := findings.metric(*subject, f"{self.metric}_unstratified"):
            strata = findings.job.parameters["strata"]
            verdict = verdict.adding(
                f"That is within strata of {strata}; across them it would be {pooled.value:.2f}."
            )
        if not (within := findings.metric(*subject, WITHIN_LABEL)):
            return verdict
        verdict = verdict.adding(_by_label(findings, within))
        if verdict.kind != "signal" or not loses_half(headline, within):
            return verdict
        if (within.ci_low or 0) > CHANCE:
            return verdict.adding("So most of the signal comes from telling the labels apart.")
        unshown = f"{verdict.headline.removesuffix('.')}, but none is shown within labels."
        return Verdict("none", unshown, verdict.evidence).adding(
            "So the model may only tell the labels apart, whose survival differs."
        )

    def doubts(self, headline: Metric, findings: Findings) -> Iterator[Verdict]:
        for gap in findings.evaluation.rows(self.name, Miscalibration):
            if (gap.cohort, gap.arm) == (headline.cohort, headline.arm):
                yield _miscalibrated(gap, findings.job.time_unit, self._whose)

    def explained(self, result: Result, model: EndpointModel, horizons: list[float]) -> Result:
        baseline, score = BaselineSurvival(**model.calibration), result.score or 0
        chances = {time: baseline.survival(np.array(score), time) for time in horizons}
        measure = "incidence" if baseline.competing_hazard else "survival"
        said = {
            f"{time:g}": None if np.isnan(p) else float(1 - p if baseline.competing_hazard else p)
            for time, p in chances.items()
        }
        return result.model_copy(update={"percentile": baseline.percentile(score), measure: said})

    def in_words(self, result: Result, time_unit: str | None) -> str:
        chances = ", ".join(
            f"{NOT_ESTIMABLE if p is None else f'{p:.0%}'} at {time} {time_unit or ''}".strip()
            for time, p in (result.survival or result.incidence).items()
        )
        measure = "Cumulative incidence" if result.incidence else "Chance of survival"
        if not time_unit:
            chances += " (times are in the training table's unit, which the model does not record)"
        return (
            f"{self.title} by {result.arm}: {result.risk_group} risk, score "
            f"{result.score:.3f}, percentile {result.percentile}.\n"
            f"    {measure}: {chances}"
        )


def _within_labels(scored: Scored[Survival], job: Design) -> Iterator[Metric]:
    """Labels such as cancer types differ in survival, so telling them apart raises the C-index."""
    own, members, labels = defaultdict(set), defaultdict(set), job.labels
    for specimen in job.admitted:
        if label := labels.get(specimen.slide_id):
            own[specimen.patient_id].add(label)
    label_of = {r.patient_id: " / ".join(sorted(own[r.patient_id])) for r in scored.rows}
    for patient, label in label_of.items():
        if label:
            members[label].add(patient)
    if len(members) < 2:
        return
    labelled = scored.only(set().union(*members.values()))
    pairs = labelled.pairs.within([label_of[row.patient_id] for row in labelled.rows])
    yield labelled.concordance(WITHIN_LABEL, pairs, job.settings)
    for label, patients in sorted(members.items()):
        part = scored.only(patients)
        # From a pair or two, the bootstrap would give a figure such as 0.00 (0.00 to 0.00).
        if part.truth.event.sum() >= FEWEST_EVENTS:
            yield part.concordance(f"{WITHIN_LABEL}={label}", part.pairs, job.settings)


def _by_label(findings: Findings, within: Metric) -> str:
    """The largest labels come first."""
    own = [
        metric
        for metric in findings.evaluation.metrics
        if (metric.cohort, metric.task, metric.arm) == (within.cohort, within.task, within.arm)
        and metric.metric.startswith(f"{WITHIN_LABEL}=")
    ]
    each = [
        f"{metric.metric.partition('=')[2]} {with_interval(metric)}"
        for metric in sorted(own, key=lambda metric: -metric.n)[:_MOST_LABELS]
    ]
    if len(own) > _MOST_LABELS:
        each.append(f"{len(own) - _MOST_LABELS} more in metrics.csv")
    text = f"Between patients of one label it is {with_interval(within)}"
    return f"{text}: {listed(each)}." if each else f"{text}."


def _miscalibrated(gap: Miscalibration, unit: str | None, whose: str) -> Verdict:
    measure = "incidence" if gap.competes else "survival"
    patients = count(gap.n, "patient")
    when = f"{gap.horizon:,g} {unit}" if unit else f"time {gap.horizon:,g}"
    who = f"the {patients}" if gap.of_everyone else f"a group of {patients} with like scores"
    evidence = (
        f"At {when}, the model predicts {gap.predicted:.0%} {measure} for {who}, where "
        f"{gap.observed:.0%} is seen (95% CI {gap.ci_low:.0%} to {gap.ci_high:.0%}; "
        f"{stated(short_p(gap.p))}). Do not use its absolute risks for such patients. "
        "The C-index judges only their order."
    )
    return Verdict("none", f"Calibration has failed{whose} {where(gap.cohort)}.", evidence)


ENDPOINT = SurvivalEndpoint
