"""The classes of slides, and which of them can be modelled."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from histoprog.cohort.endpoint import Truth
from histoprog.formats.arrays import Flags, Integers

FEWEST_PER_CLASS = 5


@dataclass(frozen=True)
class Labels(Truth):
    label: NDArray[np.str_]
    patient: Integers
    pooled = False

    def comparable(self, classes: list[str]) -> Iterator[tuple[Integers, Integers, Flags]]:
        for label in classes:
            own, rest = np.flatnonzero(self.label == label), np.flatnonzero(self.label != label)
            yield own, rest, np.ones((len(own), len(rest)), bool)

    @property
    def owners(self) -> Integers:
        return self.patient

    @property
    def classes(self) -> list[str]:
        return [
            str(label)
            for label in np.unique(self.label)
            if len(set(self.patient[self.label == label])) >= FEWEST_PER_CLASS
        ]

    def covered_by(self, classes: list[str]) -> Flags:
        return np.isin(self.label, classes)

    def shuffled(self, order: Integers) -> Self:
        return replace(self, label=self.label[order])


def positive_class(classes: list[str], declared: str | None) -> str | None:
    if declared is None and len(classes) == 2:
        return classes[1]
    return declared if declared in classes else None


def reported_classes(classes: list[str], declared: str | None) -> list[str]:
    """Of two, either says all about the other."""
    return [positive_class(classes, declared) or classes[1]] if len(classes) == 2 else classes
