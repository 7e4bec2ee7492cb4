"""The jobs of the stages that work on fluorescence and IHC sections."""

from pydantic import Field

from histoprog.artefacts.files import Record
from histoprog.artefacts.jobs import CohortJob, Job
from histoprog.artefacts.settings import ModelSettings


class SectionSettings(Record):
    markers: str = Field(
        "", description="Thresholds that phenotype an if_image's cells, such as CD8=12,PanCK=5"
    )
    nuclear_channel: str | None = Field(
        None, description="Channel in which cells are found, if it is not DAPI or Hoechst"
    )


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


class RegisterJob(Job):
    sections: list[SectionFiles]
    settings: SectionSettings


class CountCellsJob(Job):
    folds: dict[str, str]
    """The fold that held each specimen out, by key."""


class CompareCellsJob(CohortJob):
    subtypes: dict[str, str]
    """By slide ID."""
    settings: ModelSettings
