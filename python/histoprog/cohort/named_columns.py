"""Read any columns just as `time`, `event` and `label` are read."""

from histoprog.cohort.clinical import ClinicalReader
from histoprog.cohort.parsing import parse_rows
from histoprog.cohort.rows import PatientRow, SheetRow, is_missing
from histoprog.cohort.sheet import (
    CoreRow,
    measured_labels,
    misspelled_labels,
    other_spellings,
    share_within_patients,
)
from histoprog.cohort.sources import ColumnSettings
from histoprog.cohort.table import Line, Table
from histoprog.cohort.times_and_events import EventCoding, event_code

_READ = ("time", "time_unit", "event", "competing", "label")


def rows_from(
    columns: dict[str, str], reader: ClinicalReader, coding: ColumnSettings
) -> list[SheetRow]:
    """The reader's rows, with each of these parts taken from the column that is given for it."""
    sheet, *clinical = (_recast(table, columns) for table in reader.tables)
    places, patients = {r.where for r in reader.rows}, {r.patient_id for r in reader.rows}

    def parsed(table: Table, lines: list[Line]) -> list[PatientRow]:
        found = parse_rows(table, lines, PatientRow, coding)
        reader.problems += found.problems
        return found.rows

    own = {row.where: row for row in parsed(sheet, [n for n in sheet.lines if n.where in places])}
    rows = [
        row.model_copy(update={part: getattr(own.get(row.where), part, None) for part in _READ})
        for row in reader.rows
    ]
    problems = [
        f'{row.where}: "time" and "event" are one patient\'s, but an array holds many. '
        "Empty them, and give them in --clinical."
        for row in rows
        if isinstance(row, CoreRow) and (row.time, row.event) != (None, None)
    ]
    records = [
        row
        for table in clinical
        for row in parsed(table, [n for n in table.lines if n.cells["patient_id"] in patients])
    ]
    problems += share_within_patients(rows, records)
    problems += [f"{problem} Spell them alike." for problem in other_spellings(rows, "label")]
    problems += measured_labels(rows, columns.get("label", ""))
    for part, column in columns.items():
        problems = [problem.replace(f'"{part}"', f'"{column}"') for problem in problems]
    reader.problems += problems
    reader.notes += misspelled_labels(rows, columns.get("label", ""))
    return rows


def _recast(table: Table, columns: dict[str, str]) -> Table:
    """A column of times may have a unit of its own, as `pfi_time_unit` is that of `pfi_time`."""
    chosen = {part: column for part, column in columns.items() if column in table.columns}
    if "time" in columns:
        own = f"{columns['time']}_unit"
        chosen["time_unit"] = own if own in table.columns else "time_unit"
    copied = {column if part == "time" else part: column for part, column in chosen.items()}
    copied["patient_id"] = "patient_id"
    lines = [
        Line(line.where, {ours: line.cells.get(theirs, "") for ours, theirs in copied.items()})
        for line in table.lines
    ]
    named = {part: [column] for part, column in chosen.items()}
    return Table(table.name, table.delimiter, list(copied), lines, [], chosen=named)


def coding_of(column: str, tables: list[Table], settings: ColumnSettings) -> EventCoding:
    texts = (line.cells.get(column, "") for table in tables for line in table.lines)
    held = {event_code(text) for text in texts if not is_missing("event", text)}
    return EventCoding(held, settings.event_value, settings.competing_value)


def coding_among_several(
    column: str, reader: ClinicalReader, settings: ColumnSettings
) -> ColumnSettings:
    """`--event_value` and `--competing_value` describe those columns that hold their values.

    With `--event_column` they are that column's, and go only to another that needs them.
    """
    coding = coding_of(column, reader.tables, settings)
    held = coding.held
    plain = coding.is_plain and (settings.event_column or not settings.event_value)
    if plain or not coding.describes_column:
        return ColumnSettings()
    if coding.is_plain and any(coding.is_event(c) != EventCoding(held).is_event(c) for c in held):
        reader.notes.append(
            f'--event_value {settings.event_value} is applied to "{column}". If it describes '
            "another column alone, name that with --event_column."
        )
    return settings
