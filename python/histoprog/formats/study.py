"""What the library is told of a study. Each part holds only what its reader may know."""

from typing import Literal

from pydantic import JsonValue

from histoprog.formats.cohort import (
    ClinicalValues,
    ClusterReview,
    Decision,
    Dropped,
    Outcomes,
    Remark,
    Specimen,
    trains,
)
from histoprog.formats.files import Record
from histoprog.formats.model import Arm, Columns
from histoprog.formats.settings import EvaluationSettings, ModelSettings


class Cohort(Record):
    specimens: list[Specimen]
    left_out: list[str] = []
    """The keys of those that QC or a reviewer excluded."""

    @property
    def admitted(self) -> list[Specimen]:
        left_out = set(self.left_out)
        return [specimen for specimen in self.specimens if specimen.key not in left_out]


class Training(Cohort):
    """Only a fold's training patients, and only their outcomes."""

    outcomes: Outcomes
    settings: ModelSettings
    covariates: ClinicalValues = {}
    sites: dict[str, str] = {}
    artefacts: list[int] = []
    """The flagged clusters, if the fold's atlas is the one that was reviewed."""


class Scoring(Cohort):
    """Everyone whom a fold's model is shown, with no outcome."""

    fold: str
    covariates: ClinicalValues = {}
    sites: dict[str, str] = {}

    @property
    def shown(self) -> list[Specimen]:
        return [s for s in self.admitted if s.fold == self.fold or trains(s, self.fold)]

    @property
    def held_out(self) -> list[Specimen]:
        return [s for s in self.specimens if s.fold == self.fold and not trains(s, self.fold)]


class Analysis(Cohort):
    """Patients with their outcomes, for the statistics that no score depends on."""

    outcomes: Outcomes
    settings: EvaluationSettings
    covariates: ClinicalValues = {}
    sites: dict[str, str] = {}


class Design(Analysis):
    """What is to be evaluated."""

    arms: list[str]
    arm_rows: dict[str, Arm]
    subgroups: dict[str, list[str]]
    """The patients of each."""
    horizons: list[float]
    time_unit: str | None = None
    labels: dict[str, str] = {}
    """By slide ID, whether or not they are an endpoint."""
    references: dict[str, str] = {}
    """The level that each covariate's others are reported against, where the user chose one."""


class Reported(Design):
    """All that the report says besides what the stages found."""

    title: str
    parameters: dict[str, JsonValue]
    notes: list[str]
    dropped: Dropped = Dropped()
    lists: dict[str, list[str]]
    """Under their headings, all the patients of whom the notes name a few."""
    arrays: dict[str, str]
    """The `slide_id` of each whole array, by key."""
    decisions: dict[str, Decision]
    remarks: dict[str, Remark]
    review: ClusterReview
    shown: list[str]
    """Keys for the viewer, of which it takes the first `most_shown` that can be used."""
    most_shown: int
    unknown_unit: str | None
    """Why a given model's times cannot be set against the cohort's, and the remedy."""
    columns: Columns
    learned_from: Columns
    given: Literal["model", "atlas"] | None


class Staged(Record):
    number: int
    name: str


class SectionFiles(Record):
    """Those of one row of the sheet."""

    keys: list[str]
    slide: int
    """Its number among the slides. The others are numbered among the sections."""
    image: Staged | None = None
    cells: Staged | None = None
    landmarks: Staged | None = None
    mpp: float | None
    shared: bool
    """Whether another section has the same table of cells."""
