"""Which bags a network is fitted on, which ones stop it, and what it should say of each."""

from dataclasses import dataclass

import numpy as np

from histoprog.artefacts.arrays import Integers
from histoprog.cohort.folds import deal
from histoprog.cohort.units import Survival, Truth
from histoprog.mil.losses import BINS, ClassTargets, Targets, TimeTargets
from histoprog.models.cox import require_events
from histoprog.models.logistic import require_classes
from histoprog.seeding import generator

HANDS = 5
"""One of them validates. No more than the fewest events, so that it holds one."""


@dataclass(frozen=True)
class Problem:
    classes: list[str]
    targets: Targets
    fitting: Integers
    validation: Integers


def pose(truth: Truth, seed: int, device: str) -> Problem:
    """Split by patient. The bags of a class too rare to model are on neither side."""
    rng = generator(seed, "mil", "inner")
    targets: Targets
    if isinstance(truth, Survival):
        require_events(truth)
        classes, targets, rows = [], TimeTargets.of(truth, device), np.arange(len(truth.time))
        hand = deal((targets.group * BINS + targets.time_bin).tolist(), HANDS, rng)
    else:
        classes = require_classes(truth)
        targets = ClassTargets.of(truth, classes, device)
        rows = np.flatnonzero(np.isin(truth.label, classes))
        _, first, patient = np.unique(truth.patient[rows], return_index=True, return_inverse=True)
        hand = deal(truth.label[rows][first], HANDS, rng)[patient]
    return Problem(classes, targets, rows[hand > 0], rows[hand == 0])
