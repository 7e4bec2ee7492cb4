"""Columns that a parameter names, such as age and stage, as one value for each patient."""

import re
from dataclasses import dataclass, field

from histoprog.artefacts.model import Kind
from histoprog.cohort.parsing import unsure_marks
from histoprog.cohort.rows import SheetRow, is_missing, parse_number
from histoprog.cohort.table import Table, column_name

UNKNOWN = "unknown"
_NUMERAL = re.compile(r"[-+]?[\d.,' ]*\d(e[-+]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class _Cell:
    where: str
    patient: str
    text: str
    unsure: set[str]


@dataclass
class TraitReader:
    tables: list[Table]
    rows: list[SheetRow]
    problems: list[str] = field(default_factory=list)

    def has(self, name: str) -> bool:
        return any(column_name(name) in table.columns for table in self.tables)

    def read(self, name: str, asked_by: str, kind: Kind | None = None) -> dict[str, float | str]:
        """A column of mostly numbers is numbers, so that one `>89` cannot make categories of it."""
        column = column_name(name)
        if column == "label" and any(row.label for row in self.rows):
            return dict(self._labels())
        if not self.has(column):
            known = sorted({c for table in self.tables for c in table.columns if c})
            self.problems.append(
                f'{asked_by} needs a column "{name}", but there are only {", ".join(known)}.'
            )
            return {}
        cells = self._cells(column)
        numerals = sum(bool(_NUMERAL.fullmatch(cell.text)) for cell in cells)
        numeric = kind == "number" if kind else 2 * numerals >= len(cells)
        # Of two spellings, the same one wins in any order of the rows.
        spelling = {t.casefold(): t for t in sorted((c.text for c in cells), reverse=True)}
        values: dict[str, float | str] = {}
        first: dict[str, _Cell] = {}
        for cell in cells:
            try:
                text = spelling[cell.text.casefold()]
                value = parse_number(text, cell.unsure) if numeric else text
            except ValueError as error:
                self.problems.append(f'{cell.where}: "{column}" {error}')
                continue
            earlier = first.setdefault(cell.patient, cell)
            if values.setdefault(cell.patient, value) != value:
                self.problems.append(
                    f'{cell.where}: "{column}" of patient {cell.patient} differs from that in '
                    f"{earlier.where}. Make them agree."
                )
        return dict(sorted(values.items()))

    def groups(self, name: str, asked_by: str) -> dict[str, str]:
        """Everyone's group. Those without a value form one of their own."""
        values = self.read(name, asked_by, "category")
        patients = sorted({str(row.patient_id) for row in self.rows}) if values else []
        return {patient: str(values.get(patient, UNKNOWN)) for patient in patients}

    def _cells(self, column: str) -> list[_Cell]:
        patients = {row.patient_id for row in self.rows}
        cells = []
        for table in self.tables:
            unsure = unsure_marks(table, column)
            for line in table.lines:
                patient, text = line.cells.get("patient_id", ""), line.cells.get(column, "")
                if patient in patients and not is_missing(column, text):
                    cells.append(_Cell(line.where, patient, " ".join(text.split()), unsure))
        return cells

    def _labels(self) -> dict[str, str]:
        """A patient's slides may differ in label."""
        labels: dict[str, set[str]] = {}
        for row in self.rows:
            if row.label:
                labels.setdefault(str(row.patient_id), set()).add(row.label)
        return {patient: " + ".join(sorted(own)) for patient, own in sorted(labels.items())}
