"""The weakly labelled tiles that a region network learns from, or is validated on."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from histoprog.artefacts.arrays import Flags, Floats, Integers, Pixels
from histoprog.cohort.folds import deal
from histoprog.dover.labeller import WeakLabels

_VALIDATE_ONE_IN = 5
_MOST_VALIDATED = 2000


@dataclass(frozen=True)
class Examples:
    patches: Pixels
    """Of all tiles, of which only `rows` belong here."""
    rows: Integers
    patient: Integers
    relevant: Flags
    weights: Floats
    """They sum to one, and equally over the four cells of outcome × label."""

    @classmethod
    def of(cls, patches: Pixels, labels: WeakLabels, patient: Integers, rows: Integers) -> Self:
        # Balancing only the labels would let the network learn the outcome in their place.
        cell = 2 * labels.died[rows] + labels.relevant[rows]
        weights = 1 / np.bincount(cell)[cell]
        return cls(patches, rows, patient[rows], labels.relevant[rows], weights / weights.sum())

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Integers, Flags]:
        """Rows of `patches`, drawn by weight, and whether each is relevant."""
        drawn = rng.choice(len(self.rows), count, p=self.weights)
        return self.rows[drawn], self.relevant[drawn]


def split_by_patient(
    patches: Pixels, labels: WeakLabels, patient: Integers, rng: np.random.Generator
) -> tuple[Examples, Examples]:
    """The labelled tiles for training, and those of other patients for validation."""
    rows = np.flatnonzero(labels.labelled)
    _, first, number = np.unique(patient[rows], return_index=True, return_inverse=True)
    validates = deal(labels.died[rows[first]], _VALIDATE_ONE_IN, rng)[number] == 0
    validated = np.sort(rng.permutation(rows[validates])[:_MOST_VALIDATED])
    return (
        Examples.of(patches, labels, patient, rows[~validates]),
        Examples.of(patches, labels, patient, validated),
    )
