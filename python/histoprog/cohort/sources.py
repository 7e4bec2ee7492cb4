"""Open the samplesheet and the clinical table, with their columns under the pipeline's names."""

from dataclasses import dataclass, field
from pathlib import Path, PurePath

from histoprog.cohort.columns import ColumnSettings
from histoprog.cohort.table import Table, TableError, read_table

SHEET_ANCHORS = ("slide", "features")
CLINICAL_ANCHORS = ("patient_id",)


@dataclass(frozen=True)
class Source:
    """Nextflow stages a file under another name than the one that the user gave."""

    path: Path | None
    given: str | None = None

    @property
    def name(self) -> str:
        return PurePath(self.given or self.path or "").name


@dataclass
class Tables:
    columns: ColumnSettings
    sheet: Table | None = None
    clinical: Table | None = None
    problems: list[str] = field(default_factory=list)

    @property
    def both(self) -> list[Table]:
        return list(filter(None, [self.sheet, self.clinical]))


def read_tables(sheet: Source, clinical: Source, columns: ColumnSettings) -> Tables:
    tables = Tables(columns)
    tables.sheet = _open(sheet, SHEET_ANCHORS, tables.problems)
    tables.clinical = _open(clinical, CLINICAL_ANCHORS, tables.problems)
    return tables


def _open(source: Source, anchors: tuple[str, ...], problems: list[str]) -> Table | None:
    try:
        return read_table(source.path, source.name, anchors) if source.path else None
    except TableError as error:
        problems.append(str(error))
        return None
