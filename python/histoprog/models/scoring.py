"""Apply a frozen arm. Nothing here can see an outcome."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from histoprog.artefacts.arrays import Floats
from histoprog.artefacts.cohort import Specimen, Task, trains
from histoprog.artefacts.model import FrozenArm, SubtypeModel, SurvivalModel
from histoprog.artefacts.predictions import Prediction
from histoprog.artefacts.profiles import Profiles
from histoprog.cohort.units import units_of
from histoprog.models.arms import ARMS
from histoprog.models.description import describe, pooled


def probabilities(model: SubtypeModel, x: Floats) -> Floats:
    """One column for each class; the rows sum to 1."""
    log_odds = model.log_odds(x)
    if len(model.classes) == 2:
        log_odds = np.hstack([-log_odds, log_odds])
    chances = np.exp(-np.logaddexp(0, -np.maximum(log_odds, -600)))
    return np.asarray(chances / chances.sum(axis=1, keepdims=True))


def positive_class(classes: list[str], declared: str | None) -> str | None:
    if declared is None and len(classes) == 2:
        return classes[1]
    return declared if declared in classes else None


def score_arm(
    frozen: FrozenArm, fold: str, specimens: list[Specimen], profiles: Profiles
) -> Iterator[Prediction]:
    """Score those whom the fold held out, and its training patients for comparison."""
    if not frozen.survival and not frozen.subtype:
        return
    arm = ARMS[frozen.arm]
    view = profiles[arm.view(frozen.atlas, frozen.network)]
    shown = [s for s in specimens if s.key in view and (s.fold == fold or trains(s, fold))]
    if foreign := {view[s.key].origin for s in shown} - {frozen.origin}:
        raise ValueError(f"The model was trained on {frozen.origin}, not on {foreign.pop()}.")
    models: dict[Task, SurvivalModel | SubtypeModel | None]
    models = {"survival": frozen.survival, "subtype": frozen.subtype}
    for task, model in models.items():
        if model is None or not shown:
            continue
        units = units_of(task, shown)
        x = describe(arm, pooled(view, units), frozen.settings)
        for unit, said in zip(units, _verdicts(model, x, frozen), strict=True):
            yield Prediction(
                cohort=unit.specimens[0].cohort,
                split="train" if trains(unit.specimens[0], fold) else "held_out",
                task=task,
                arm=frozen.arm,
                fold=fold,
                patient_id=unit.patient_id,
                slide_id=unit.slide_id,
                **said,
            )


def _verdicts(
    model: SurvivalModel | SubtypeModel, x: Floats, frozen: FrozenArm
) -> Iterator[dict[str, Any]]:
    if isinstance(model, SurvivalModel):
        for score in model.log_hazard(x)[:, 0].tolist():
            yield {"score": score, "risk_group": "high" if score > model.cutoff else "low"}
        return
    positive = positive_class(model.classes, frozen.settings.positive_label)
    for row in probabilities(model, x).tolist():
        chances = dict(zip(model.classes, row, strict=True))
        yield {"score": chances[positive] if positive else None, "probabilities": chances}
