"""Apply a frozen arm, and account for everyone shown to it. Nothing here sees an outcome."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from histoprog.atlas.composition import MOST_FAR_TILES
from histoprog.cohort.units import Unit, units_of
from histoprog.formats.arrays import Floats
from histoprog.formats.cohort import Specimen, Task, trains
from histoprog.formats.embeddings import Origin
from histoprog.formats.model import FrozenArm, SubtypeModel, SurvivalModel
from histoprog.formats.predictions import Prediction, Predictions, Unscored
from histoprog.formats.study import Scoring
from histoprog.formats.summaries import TileSummaries, View
from histoprog.models.arms import FAR_TILES
from histoprog.models.covariates import encode, unseen_level
from histoprog.models.description import describe_units, units_for

# Account for everyone whom a frozen arm is shown: a prediction, or the reason for none.


def positive_class(classes: list[str], declared: str | None) -> str | None:
    if declared is None and len(classes) == 2:
        return classes[1]
    return declared if declared in classes else None


def held_out(job: Scoring) -> list[Specimen]:
    return [s for s in job.specimens if s.fold == job.fold and not trains(s, job.fold)]


@dataclass(frozen=True)
class Ledger:
    frozen: FrozenArm
    job: Scoring

    @cached_property
    def shown(self) -> list[Specimen]:
        fold = self.job.fold
        return [s for s in self.job.admitted if s.fold == fold or trains(s, fold)]

    def check(self, origins: Iterable[Origin]) -> None:
        own = self.frozen.origin
        if foreign := {origin for origin in origins if not (own and own.admits(origin))}:
            raise ValueError(
                f"The model was trained on {self.frozen.origin}, not on {foreign.pop()}."
            )

    def risks(self, units: list[Unit], scores: Floats) -> Iterator[Prediction]:
        assert self.frozen.outlook
        for unit, score in zip(units, scores.tolist(), strict=True):
            group = "high" if score > self.frozen.outlook.median else "low"
            yield self._prediction("survival", unit, score=score, risk_group=group)

    def subtypes(
        self, units: list[Unit], chances: Floats, classes: list[str]
    ) -> Iterator[Prediction]:
        positive = positive_class(classes, self.frozen.settings.positive_label)
        for unit, row in zip(units, chances.tolist(), strict=True):
            named = dict(zip(classes, row, strict=True))
            score = named[positive] if positive else None
            yield self._prediction("subtype", unit, score=score, probabilities=named)

    def unscored(
        self, task: Task, scored: list[Unit], reasons: Mapping[str, str | None]
    ) -> Iterator[Unscored]:
        """`reasons` is by patient. Whoever has none there had no tile."""
        done = {(unit.patient_id, unit.slide_id) for unit in scored}
        for unit in units_of(task, held_out(self.job)):
            if (unit.patient_id, unit.slide_id) not in done:
                reason = (
                    reasons.get(unit.patient_id)
                    or "no usable slide, or no tile that this arm can use"
                )
                yield Unscored(**self._names(task, unit), reason=reason)

    def _prediction(self, task: Task, unit: Unit, **said: Any) -> Prediction:
        split = "train" if trains(unit.specimens[0], self.job.fold) else "held_out"
        return Prediction(**self._names(task, unit), split=split, fold=self.job.fold, **said)

    def _names(self, task: Task, unit: Unit) -> dict[str, Any]:
        return {
            "cohort": unit.specimens[0].cohort,
            "task": task,
            "arm": self.frozen.arm,
            "patient_id": unit.patient_id,
            "slide_id": unit.slide_id,
        }


def collect(
    job: Scoring,
    arms: list[FrozenArm],
    entries: Iterable[Prediction | Unscored],
    far: Iterable[str] = (),
) -> Predictions:
    entries = list(entries)
    no_model = {specimen.patient_id: "the fold has no model" for specimen in job.specimens}
    for arm in arms:
        entries += (u for t in arm.unfitted for u in Ledger(arm, job).unscored(t, [], no_model))
    return Predictions(
        fold=job.fold,
        rows=[entry for entry in entries if isinstance(entry, Prediction)],
        unscored=[entry for entry in entries if isinstance(entry, Unscored)],
        unfitted={arm.arm: arm.unfitted for arm in arms},
        outlooks={arm.arm: arm.outlook for arm in arms if arm.outlook},
        far=sorted(set(far) & {specimen.key for specimen in held_out(job)}),
        notes=sorted({note for arm in arms for note in arm.notes}),
    )


# Apply a frozen regression arm. Nothing here can see an outcome.


def probabilities(model: SubtypeModel, x: Floats) -> Floats:
    """One column for each class; the rows sum to 1."""
    log_odds = model.log_odds(x)
    if len(model.classes) == 2:
        log_odds = np.hstack([-log_odds, log_odds])
    chances = np.exp(-np.logaddexp(0, -np.maximum(log_odds, -600)))
    return np.asarray(chances / chances.sum(axis=1, keepdims=True))


def _inputs(frozen: FrozenArm, task: Task, job: Scoring, view: View, units: list[Unit]) -> Floats:
    patients = [unit.patient_id for unit in units]
    clinical = encode(frozen.covariates.get(task, []), job.covariates, patients)
    described = describe_units(frozen.row, view, units, frozen.settings, frozen.clusters)
    return np.hstack([clinical, described])


def score_arm(
    frozen: FrozenArm, job: Scoring, summaries: TileSummaries
) -> Iterator[Prediction | Unscored]:
    """Score those whom the fold held out, and its training patients for comparison."""
    arm, ledger = frozen.row, Ledger(frozen, job)
    view = summaries[arm.view(frozen.atlas, frozen.network)]
    models: dict[Task, SurvivalModel | SubtypeModel | None]
    models = {"survival": frozen.survival, "subtype": frozen.subtype}
    for task, model in models.items():
        if model is None:
            continue
        ledger.check(view[s.key].origin for s in ledger.shown if s.key in view)
        units, codings = units_for(arm, view, task, ledger.shown), frozen.covariates.get(task, [])
        refused = {u.patient_id: unseen_level(codings, job.covariates, u.patient_id) for u in units}
        units = [unit for unit in units if not refused[unit.patient_id]]
        yield from ledger.unscored(task, units, refused)
        if not units:
            continue
        x = _inputs(frozen, task, job, view, units)
        if isinstance(model, SurvivalModel):
            yield from ledger.risks(units, model.log_hazard(x)[:, 0])
        else:
            yield from ledger.subtypes(units, probabilities(model, x), model.classes)


def far_specimens(summaries: TileSummaries, atlas: str) -> set[str]:
    """The keys of those most of whose tiles are unlike nearly all that made the atlas."""
    view = summaries[FAR_TILES.view(atlas, None)]
    return {key for key, seen in view.items() if seen.total[0] > MOST_FAR_TILES * seen.tiles}
