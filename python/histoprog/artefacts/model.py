"""The frozen model of one arm. It holds no patient's ID, outcome or path."""

import numpy as np

from histoprog.artefacts.arrays import Floats
from histoprog.artefacts.cohort import Task
from histoprog.artefacts.embeddings import Origin
from histoprog.artefacts.files import Document, Record
from histoprog.artefacts.settings import ModelSettings


class Linear(Record):
    """Each output is `intercept + weights · (x - centre) / scale`."""

    centre: list[float]
    scale: list[float]
    weights: list[list[float]]
    intercepts: list[float]
    penalty: float

    def __call__(self, x: Floats) -> Floats:
        standard = (x - np.array(self.centre)) / np.array(self.scale)
        # Not a matrix product, whose rounding would depend on who else is being scored.
        outputs = [(standard * weights).sum(axis=1) for weights in np.array(self.weights)]
        return np.asarray(np.column_stack(outputs) + np.array(self.intercepts))


class SurvivalModel(Record):
    log_hazard: Linear
    cutoff: float
    """The training patients' median score; above it, risk is high."""


class SubtypeModel(Record):
    classes: list[str]
    log_odds: Linear
    """Of each class against the rest; with two classes, of the second alone."""


class FrozenArm(Document):
    arm: str
    origin: Origin | None
    atlas: str | None
    network: str | None
    """The digests of the model's atlas and region network, where the arm uses them."""
    settings: ModelSettings
    survival: SurvivalModel | None = None
    subtype: SubtypeModel | None = None
    unfitted: dict[Task, str] = {}
    """Why a task has no model."""
