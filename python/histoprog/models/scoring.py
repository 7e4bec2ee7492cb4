"""Apply a frozen arm, and account for everyone shown to it. Nothing here sees an outcome."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from histoprog.atlas.composition import MOST_FAR_TILES
from histoprog.cohort.endpoint import Unit
from histoprog.formats.arrays import Floats
from histoprog.formats.cohort import trains
from histoprog.formats.embeddings import Origin
from histoprog.formats.model import FrozenArm
from histoprog.formats.predictions import Prediction, Predictions, Unscored
from histoprog.formats.study import Scoring
from histoprog.formats.summaries import TileSummaries
from histoprog.models.covariates import clinical_columns, unseen_level
from histoprog.models.description import FAR_TILES, describe_units, present, usable_by
from histoprog.models.endpoint import Fittable

Entries = Iterator[Prediction | Unscored]
_NO_TILE = "no usable slide, or no tile that this arm can use"


def score_arm(
    frozen: FrozenArm, endpoints: Sequence[Fittable[Any]], job: Scoring, summaries: TileSummaries
) -> Entries:
    """Score those whom the fold held out, and its training patients for comparison."""
    arm = frozen.row
    view = summaries[arm.view(frozen.atlas, frozen.network)]
    for endpoint in endpoints:
        scorer, model = Scorer(frozen, endpoint, job), frozen.models.get(endpoint.name)
        if not (model and model.linear):
            yield from scorer.entries([], np.empty(0))
            continue
        scorer.check(view[s.key].origin for s in present(view, job.shown))
        if units := endpoint.units(usable_by(arm, view, job.shown)):
            described = describe_units(arm, view, units, frozen.settings, frozen.clusters)
            yield from scorer.regressed(units, described)
        else:
            yield from scorer.entries([], np.empty(0))


@dataclass(frozen=True)
class Scorer:
    frozen: FrozenArm
    endpoint: Fittable[Any]
    job: Scoring

    def check(self, origins: Iterable[Origin]) -> None:
        own = self.frozen.origin
        if foreign := {origin for origin in origins if not (own and own.admits(origin))}:
            raise ValueError(f"The model was trained on {own}, not on {foreign.pop()}.")

    def regressed(self, units: list[Unit], described: Floats) -> Entries:
        """Apply the regression to the units' clinical columns and what the image gave."""
        model, job = self.frozen.models[self.endpoint.name], self.job
        assert model.linear
        patients = [unit.patient_id for unit in units]
        clinical = clinical_columns(self.frozen.row, model.covariates, job, patients)
        unseen = np.isnan(clinical.sum(axis=1))
        refused = {
            patient: unseen_level(model.covariates, job.covariates, patient)
            for patient in compress(patients, unseen)
        }
        sums = model.linear(np.hstack([clinical, described])[~unseen])
        kept = list(compress(units, ~unseen))
        return self.entries(kept, self.endpoint.linear_outputs(sums), refused)

    def entries(
        self, units: list[Unit], outputs: Floats, reasons: Mapping[str, str | None] = {}
    ) -> Entries:
        """A prediction for each unit, and a reason for every other that the fold held out."""
        endpoint, fold = self.endpoint, self.job.fold
        model, scored = self.frozen.models.get(endpoint.name), set(map(endpoint.key, units))
        for unit in endpoint.units(self.job.held_out):
            if endpoint.key(unit) not in scored:
                why = reasons.get(unit.patient_id) or _NO_TILE if model else "the fold has no model"
                yield Unscored(**self._names(unit), reason=why)
        said = endpoint.interpret(model, outputs, self.frozen.settings) if model and units else ()
        for unit, fields in zip(units, said, strict=True):
            split = "train" if trains(unit.specimens[0], fold) else "held_out"
            yield Prediction(**self._names(unit), split=split, fold=fold, **fields)

    def _names(self, unit: Unit) -> dict[str, Any]:
        return {
            "cohort": unit.specimens[0].cohort,
            "task": self.endpoint.name,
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
    return Predictions(
        fold=job.fold,
        rows=[entry for entry in entries if isinstance(entry, Prediction)],
        unscored=[entry for entry in entries if isinstance(entry, Unscored)],
        unfitted={arm.arm: arm.unfitted for arm in arms},
        calibrations={a.arm: {task: m.calibration for task, m in a.models.items()} for a in arms},
        far=sorted(set(far) & {specimen.key for specimen in job.held_out}),
        notes=sorted({note for arm in arms for note in arm.notes}),
    )


def far_specimens(summaries: TileSummaries, atlas: str) -> set[str]:
    """The keys of those most of whose tiles are unlike nearly all that made the atlas."""
    view = summaries[FAR_TILES.view(atlas, None)]
    return {key for key, seen in view.items() if seen.total[0] > MOST_FAR_TILES * seen.tiles}
