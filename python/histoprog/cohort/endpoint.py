"""An endpoint as the cohort knows it: whose it is, how it is read, and how folds balance it."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from histoprog.cohort.clinical import ClinicalReader
from histoprog.cohort.sources import Tables
from histoprog.cohort.table import column_name
from histoprog.formats.arrays import Flags, Integers
from histoprog.formats.cohort import Specimen
from histoprog.formats.settings import ModelSettings


class Named(Protocol):
    @property
    def patient_id(self) -> str: ...
    @property
    def slide_id(self) -> str | None: ...


@dataclass(frozen=True)
class Unit:
    """What gets one score: a patient, or one slide."""

    specimens: list[Specimen]
    patient_id: str
    slide_id: str | None

    @property
    def fold(self) -> str:
        return self.specimens[0].fold


def units_of(specimens: Iterable[Specimen], *, by_slide: bool = False) -> list[Unit]:
    """Group the specimens, in an order that owes nothing to the samplesheet's."""
    groups = defaultdict(list)
    for specimen in sorted(specimens, key=lambda s: (s.patient_id, s.slide_id)):
        groups[specimen.patient_id, specimen.slide_id if by_slide else None].append(specimen)
    return [Unit(members, *name) for name, members in groups.items()]


def patient_numbers(rows: Sequence[Named]) -> Integers:
    return np.unique([row.patient_id for row in rows], return_inverse=True)[1]


@dataclass(frozen=True)
class Truth(ABC):
    """Known outcomes. Each field is an array, with one value for each row."""

    strata: NDArray[np.str_] | None = field(default=None, kw_only=True)
    """Rows are compared and shuffled only within these."""
    pooled: ClassVar[bool] = True
    """Whether all folds' pairs count alike. Otherwise classes are averaged, and then folds."""

    def __getitem__(self, rows: Flags | Integers) -> Self:
        return replace(self, **{name: a[rows] for name, a in vars(self).items() if a is not None})

    @abstractmethod
    def comparable(self, classes: list[str]) -> Iterator[tuple[Integers, Integers, Flags]]:
        """For each column of scores: some rows, others, and which should outscore which."""

    @property
    def owners(self) -> Integers:
        """The number of each row's patient."""
        return np.arange(next(len(a) for a in vars(self).values() if a is not None))

    @property
    def classes(self) -> list[str]:
        """Those that a model of these rows tells apart. Without any, it gives one score."""
        return []

    @property
    def target(self) -> NDArray[Any]:
        """As the `y` that a scikit-learn estimator takes."""
        return np.asarray(next(a for name, a in vars(self).items() if name != "strata"))

    def covered_by(self, classes: list[str]) -> Flags:
        """The rows that a model of these classes can learn from, and be judged on."""
        return np.ones(len(self.owners), bool)

    def shuffled(self, order: Integers) -> Self:
        return self[order]

    def by_stratum(self) -> list[Integers]:
        if self.strata is None:
            return [np.arange(len(self.owners))]
        return [np.flatnonzero(self.strata == stratum) for stratum in np.unique(self.strata)]


Row = TypeVar("Row", bound=Named)
Known = TypeVar("Known", bound=Truth)


@dataclass(frozen=True)
class Endpoint(ABC, Generic[Known]):
    name: str
    """What results call the task."""
    values: dict[str, Any] = field(default_factory=dict)
    """By patient or slide ID. Those of a model that is only scoring are empty."""
    strata: dict[str, str] = field(default_factory=dict)
    read_from: list[str] = field(default_factory=list)
    """Its columns, once they have been found in the tables."""

    kind: ClassVar[str]
    usual_name: ClassVar[str | None] = None
    """Of the endpoint that the tables are searched for, unless `--endpoints` names others."""
    parts: ClassVar[tuple[str, ...]] = ()
    """The fields of a table's rows that it reads, which are the usual endpoint's columns too."""
    precedence: ClassVar[int] = 2
    """Among the usual endpoints, the lowest is the primary one."""
    by_slide: ClassVar[bool] = False
    by_class: ClassVar[bool] = False
    """Whether it is judged by the probability of each class, and not by one score."""
    noun: ClassVar[str] = "a value"
    """What a patient or a slide may lack."""

    @property
    def columns(self) -> list[str]:
        """Those that it is read from, by our names."""
        usual = list(self.parts) if self.name == self.usual_name else []
        return self.read_from or usual or self.named_columns

    @property
    def named_columns(self) -> list[str]:
        column = column_name(self.name)
        return [f"{column}_{part}" for part in self.parts] if self.parts[1:] else [column]

    @property
    def title(self) -> str:
        """To start a sentence with. A name of the user's own keeps its letters' case."""
        return self.name.capitalize() if self.name == self.usual_name else self.name

    def users_columns(self, tables: Tables) -> list[str]:
        return [name for column in self.columns for name in tables.chosen.get(column, [column])]

    def suited_to(self, reader: ClinicalReader) -> "Endpoint[Known]":
        """Itself, or another of its family if that is what the tables hold."""
        return self

    @abstractmethod
    def read(self, reader: ClinicalReader, settings: ModelSettings) -> dict[str, Any]:
        """Return the values, if the tables have any, and add mistakes to the reader's."""

    @abstractmethod
    def truth(self, rows: Sequence[Named]) -> Known:
        """The values of these rows, all of which have one."""

    @abstractmethod
    def fold_stratum(self, patient: Unit) -> str:
        """Folds get equal shares of the patients who are alike in this."""

    def key(self, row: Named) -> str:
        return str(row.slide_id if self.by_slide else row.patient_id)

    def units(self, specimens: Iterable[Specimen]) -> list[Unit]:
        return units_of(specimens, by_slide=self.by_slide)

    def known(self, rows: Iterable[Row]) -> tuple[list[Row], Known]:
        """Keep the rows whose outcome is known, and return those outcomes beside them."""
        kept = [row for row in rows if self.key(row) in self.values]
        return kept, self.truth(kept)
