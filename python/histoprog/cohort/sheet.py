"""Join the samplesheet and the clinical table, and check what spans rows."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from histoprog.artefacts.cohort import DEVELOPMENT, EXTERNAL, FollowUp, Outcomes
from histoprog.cohort.parsing import parse_rows
from histoprog.cohort.rows import PatientRow, SheetRow
from histoprog.cohort.sources import Tables
from histoprog.cohort.table import Table

_PER_PATIENT = ("cohort", "fold", "time", "time_unit", "event")


@dataclass
class Sheet:
    """Rows in the order of their slide IDs, each completed with all that its patient has."""

    rows: list[SheetRow]
    problems: list[str]
    notes: list[str] = field(default_factory=list)
    unjoined: dict[str, list[str]] = field(default_factory=dict)
    """All the patients that one table has and the other lacks, under a heading for each way."""

    @property
    def outcomes(self) -> Outcomes:
        return Outcomes(
            survival={
                row.patient_id: FollowUp(time=row.time, event=row.event)
                for row in self.rows
                if row.patient_id and row.time is not None and row.event is not None
            },
            subtype={row.slide_id: row.label for row in self.rows if row.label},
        )


def read_sheet(tables: Tables, *, learning: bool = True) -> Sheet:
    """Without `learning`, as under a frozen model, everyone is external."""
    table, clinical, event_value = tables.sheet, tables.clinical, tables.columns.event_value
    if table is None:
        return Sheet([], [])
    sheet = Sheet(*parse_rows(table, SheetRow, event_value))
    if not table.lines and not table.problems:
        sheet.problems.append(f"{table.name} has no rows. Add one for each slide.")
    columns = {*table.columns, *(clinical.columns if clinical else ())}
    sheet.problems += _half_of_survival(table.name, columns)
    sheet.problems += _repeats(sheet.rows, "slide_id", lambda row: row.slide_id)
    has_outcomes = bool(clinical or {"time", "label"} & columns)
    if has_outcomes:
        sheet.problems += _repeats(sheet.rows, "file", lambda row: posixpath.normpath(row.path))
    _identify_patients(sheet, table, required=has_outcomes)
    if clinical and learning and not {"time", "event", "label"} & columns:
        sheet.problems.append(
            f'{clinical.name} has no "time", "event" or "label" column. Rename those to use.'
        )
    _share_within_patients(sheet, _join(sheet, clinical, event_value) if clinical else [])
    development = [row for row in sheet.rows if row.cohort == DEVELOPMENT]
    for row in () if learning else development:
        row.cohort = EXTERNAL
    if learning and sheet.rows and not sheet.problems and not development:
        sheet.problems.append(
            f'{table.name}: no "cohort" is {DEVELOPMENT}, so there is nobody to learn from. '
            f"Write {DEVELOPMENT}, or nothing, for the patients to train on."
        )
    sheet.problems += _label_spellings(sheet.rows)
    sheet.rows.sort(key=lambda row: row.slide_id)
    return sheet


def some(names: list[str], most: int = 10) -> str:
    """List a few names, and count the rest."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def _half_of_survival(name: str, columns: set[str]) -> Iterator[str]:
    for given, lacking in (("time", "event"), ("event", "time")):
        if given in columns and lacking not in columns:
            yield f'{name}: there is a "{given}" column but no "{lacking}". Survival needs both.'


def _repeats(rows: list[SheetRow], what: str, value: Callable[[SheetRow], str]) -> Iterator[str]:
    seen: dict[str, SheetRow] = {}
    for row in rows:
        first = seen.setdefault(value(row), row)
        if first is not row:
            yield (
                f'{row.where}: "{row.path}" has the same {what} as "{first.path}" '
                f"({first.where}). Give each row its own {what}."
            )


def _label_spellings(rows: list[SheetRow]) -> Iterator[str]:
    spellings: dict[str, dict[str, str]] = defaultdict(dict)
    for row in rows:
        if row.label:
            spellings[row.label.casefold()].setdefault(row.label, row.where)
    for (first, first_where), *others in map(dict.items, spellings.values()):
        for label, where in others:
            yield f'{where}: "label" is {label}, but {first} in {first_where}. Spell them alike.'


def _identify_patients(sheet: Sheet, table: Table, *, required: bool) -> None:
    reason = "since a guess could put one patient on both sides of a fold"
    if required and "patient_id" not in table.columns:
        sheet.problems.append(f'{table.name}: outcomes need a "patient_id" column, {reason}.')
    elif required:
        sheet.problems += [
            f'{row.where}: "patient_id" is empty. Fill it in, {reason}.'
            for row in sheet.rows
            if row.patient_id is None
        ]
    for row in sheet.rows:
        row.patient_id = row.patient_id or row.slide_id


def _join(sheet: Sheet, clinical: Table, event_value: str | None) -> list[PatientRow]:
    """Return the clinical rows of the sheet's patients. Nobody else's row can stop the run."""
    patients = {str(row.patient_id) for row in sheet.rows}
    listed = {line.cells.get("patient_id", "") for line in clinical.lines}
    lines = [line for line in clinical.lines if line.cells.get("patient_id") in patients]
    rows, problems = parse_rows(replace(clinical, lines=lines), PatientRow, event_value)
    sheet.problems += problems
    if patients and not lines:
        sheet.problems.append(
            f'{clinical.name}: no "patient_id" ({some(sorted(listed), 3)}) is one of the '
            f"samplesheet's ({some(sorted(patients), 3)}). Write them alike."
        )
    ways = {
        f"Patients not in {clinical.name}": patients - listed,
        f"Patients in {clinical.name} without a slide": listed - patients - {""},
    }
    sheet.unjoined = {way: sorted(names) for way, names in ways.items() if names}
    sheet.notes += [f"{way} ({len(ids)}): {some(ids)}." for way, ids in sheet.unjoined.items()]
    return rows


def _share_within_patients(sheet: Sheet, clinical: list[PatientRow]) -> None:
    slides, records = _by_patient(list(sheet.rows)), _by_patient(clinical)
    for patient, own in slides.items():
        for column in _PER_PATIENT:
            _agree(own + records[patient], column, sheet.problems)
        for row in own:
            _agree([row, *records[patient]], "label", sheet.problems, receivers=1)
            row.cohort = row.cohort or DEVELOPMENT


def _by_patient(rows: list[PatientRow]) -> dict[str | None, list[PatientRow]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.patient_id].append(row)
    return groups


def _agree(
    rows: list[PatientRow], column: str, problems: list[str], receivers: int | None = None
) -> None:
    """Copy the one value that the rows give to those that lack it."""
    given = [row for row in rows if getattr(row, column) is not None]
    if not given:
        return
    value = getattr(given[0], column)
    problems += [
        f'{row.where}: "{column}" of patient {row.patient_id} differs from that in '
        f"{given[0].where}. Make them agree."
        for row in given
        if getattr(row, column) != value
    ]
    for row in rows[:receivers]:
        setattr(row, column, value)
