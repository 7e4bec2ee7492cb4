"""The rows of a task: patients for survival, slides for subtype."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from histoprog.artefacts.arrays import Flags, Floats, Integers
from histoprog.artefacts.cohort import Outcomes, Specimen, Task


class Named(Protocol):
    @property
    def patient_id(self) -> str: ...
    @property
    def slide_id(self) -> str | None: ...


Row = TypeVar("Row", bound=Named)


@dataclass(frozen=True)
class Unit:
    specimens: list[Specimen]
    patient_id: str
    slide_id: str | None

    @property
    def fold(self) -> str:
        return self.specimens[0].fold


@dataclass(frozen=True)
class Survival:
    time: Floats
    event: Flags
    strata: NDArray[np.str_] | None = None

    def __getitem__(self, rows: Flags | Integers) -> Self:
        strata = None if self.strata is None else self.strata[rows]
        return type(self)(self.time[rows], self.event[rows], strata)

    def by_stratum(self) -> list[Integers]:
        if self.strata is None:
            return [np.arange(len(self.time))]
        return [np.flatnonzero(self.strata == stratum) for stratum in np.unique(self.strata)]


@dataclass(frozen=True)
class Subtypes:
    label: NDArray[np.str_]
    patient: Integers

    def __getitem__(self, rows: Flags | Integers) -> Self:
        return type(self)(self.label[rows], self.patient[rows])


Truth = Survival | Subtypes


def units_of(task: Task, specimens: Iterable[Specimen]) -> list[Unit]:
    """Group the specimens, in an order that owes nothing to the samplesheet's."""
    groups = defaultdict(list)
    for specimen in sorted(specimens, key=lambda s: (s.patient_id, s.slide_id)):
        slide_id = specimen.slide_id if task == "subtype" else None
        groups[specimen.patient_id, slide_id].append(specimen)
    return [Unit(members, *name) for name, members in groups.items()]


def patient_numbers(rows: Sequence[Named]) -> Integers:
    return np.unique([row.patient_id for row in rows], return_inverse=True)[1]


def with_truth(task: Task, rows: Iterable[Row], outcomes: Outcomes) -> tuple[list[Row], Truth]:
    """Keep the rows whose outcome is known, and return those outcomes beside them."""
    if task == "survival":
        known = [row for row in rows if row.patient_id in outcomes.survival]
        follow_ups = [outcomes.survival[row.patient_id] for row in known]
        return known, Survival(
            np.array([f.time for f in follow_ups]),
            np.array([f.event for f in follow_ups], bool),
            np.array([outcomes.strata[r.patient_id] for r in known]) if outcomes.strata else None,
        )
    known = [row for row in rows if row.slide_id in outcomes.subtype]
    labels = np.array([outcomes.subtype[str(row.slide_id)] for row in known], str)
    return known, Subtypes(labels, patient_numbers(known))
