"""What became of the whole arrays and the stained sections, where a study has any."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from histoprog.artefacts.cells import CellComparison, PairedTest, SectionStatus, SectionStatuses
from histoprog.artefacts.cohort import Specimen
from histoprog.artefacts.evaluation import SIGNIFICANT
from histoprog.artefacts.jobs import ReportJob
from histoprog.artefacts.tma import Array

_FITS_SHOWN = 4


@dataclass(frozen=True)
class ShownArray:
    name: str
    array: Array
    overlay: Path

    @property
    def lost(self) -> int:
        return len(self.array.patients.keys() - {c.name for c in self.array.cores if c.present})


def read_arrays(job: ReportJob, parts: Path) -> list[ShownArray]:
    found = ((Array.read(path), path) for path in parts.glob("*/array/array.json"))
    shown = (ShownArray(job.arrays[it.key], it, at.with_name("overlay.jpg")) for it, at in found)
    return sorted(shown, key=lambda each: each.name)


@dataclass(frozen=True)
class SectionFindings:
    rows: list[tuple[Specimen, SectionStatus]]
    pictures: dict[str, Path]
    comparison: CellComparison | None

    @classmethod
    def read(cls, specimens: list[Specimen], parts: Path) -> Self:
        batches = map(SectionStatuses.read, parts.glob("*/sections.json"))
        sections = {row.key: row for batch in batches for row in batch.rows}
        return cls(
            [(each, sections[each.key]) for each in specimens if each.key in sections],
            {path.stem: path for path in parts.glob("*/registration/*.jpg")},
            next(map(CellComparison.read, parts.glob("*/cells.json")), None),
        )

    @property
    def failed(self) -> list[tuple[Specimen, SectionStatus]]:
        return [row for row in self.rows if row[1].status != "registered"]

    @property
    def errors_um(self) -> list[float]:
        return sorted(it.error_um or 0 for _, it in self.rows if it.status == "registered")

    @property
    def worst(self) -> list[tuple[Specimen, SectionStatus]]:
        """Of the fits that are used."""
        used = (r for r in self.rows if r[1].status == "registered" and r[1].key in self.pictures)
        return sorted(used, key=lambda row: -(row[1].error_um or 0))[:_FITS_SHOWN]

    def tests(self, cohort: str, *, by_subtype: bool = False) -> list[PairedTest]:
        tests = self.comparison.tests if self.comparison else []
        return [it for it in tests if it.cohort == cohort and bool(it.subtype) == by_subtype]

    def could_tell(self, cohort: str) -> bool:
        """Whether one measure that differs in every patient would be found."""
        tests = self.tests(cohort)
        return len(tests) / 2.0 ** (max(it.patients for it in tests) - 1) <= SIGNIFICANT

    def differences(self, cohort: str) -> list[PairedTest]:
        return sorted(
            (it for it in self.tests(cohort) if it.fdr_q <= SIGNIFICANT), key=lambda it: it.p
        )
