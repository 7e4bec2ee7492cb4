"""Open the samplesheet and the clinical table, with their columns under our own names."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path, PurePath, PurePosixPath
from typing import TypeVar

from pydantic import Field

from histoprog.cohort.folds import fold_of, is_training
from histoprog.cohort.grid import fault
from histoprog.cohort.rows import PatientRow, SheetRow, is_missing
from histoprog.cohort.table import Line, Table, TableError, column_name, read_table
from histoprog.cohort.values import DateColumn, marks_of, parse_number
from histoprog.formats.files import Record

# Which of a downloaded table's columns hold the patient and the outcomes.


class ColumnSettings(Record):
    patient_column: str | None = Field(
        None, description="Column of the patient's ID, if it is not patient_id"
    )
    time_column: str | None = Field(
        None,
        description="Column of the survival time, if it is not time; "
        "or two, joined by a comma: that of the event, then the last follow-up",
    )
    event_column: str | None = Field(None, description="Column of the event, if it is not event")
    label_column: str | None = Field(None, description="Column of the subtype, if it is not label")
    start_column: str | None = Field(
        None, description="Column of the date that time is counted from, in place of a time"
    )
    end_column: str | None = Field(
        None,
        description="Column of the date that time is counted to; "
        "or two, joined by a comma: that of the event, then the last follow-up",
    )
    features_path: str | None = Field(
        None,
        description="Every row's feature file, such as h5_files/SLIDE_ID.h5, in place of a column",
    )
    event_value: str | None = Field(
        None,
        description="The value that means an event, where it is not 1, yes, true or dead; "
        "or several, joined by commas",
    )
    competing_value: str | None = Field(
        None, description="The values, joined by commas, of competing events, which are censored"
    )


# Tables as CLAM, TRIDENT, STAMP and HPL have them.

PATIENT_ALIASES = ("case_id", "patient", "samples")
_ALIASES = {"patient_id": PATIENT_ALIASES, "slide": ("wsi",), "slide_id": ("slides",)}
_SPLITS = ("split", "data_split", "train_test", "partition", "subset", "set", "dataset")


def with_aliases(table: Table) -> Table:
    """Another tool's column stands in where ours is absent."""
    for ours, theirs in _ALIASES.items():
        found = next((name for name in theirs if name in table.columns), None)
        if found and ours not in table.columns:
            table = _with(table, ours, [line.cells.get(found, "") for line in table.lines])
    columns = ([line.cells.get(name, "") for line in table.lines] for name in _SPLITS)
    if split := next((values for values in columns if any(map(is_training, values))), None):
        folds = (line.cells.get("fold", "") for line in table.lines)
        table = _with(table, "fold", list(map(fold_of, split, folds)))
    if "filename" in table.columns and not {"slide", "features"} & set(table.columns):
        names = (line.cells.get("filename", "").removesuffix(".h5") for line in table.lines)
        table = _with(table, "features", [name and f"{name}.h5" for name in names])
    return table


def with_features_path(table: Table, pattern: str) -> Table:
    """Give each row the feature file that the pattern makes of its slide's ID."""
    names = [
        cells.get("slide_id") or PurePosixPath(cells.get("features") or cells.get("slide", "")).stem
        for cells in (line.cells for line in table.lines)
    ]
    paths = [name and pattern.replace("SLIDE_ID", name) for name in names]
    return _with(_with(table, "slide_id", names), "features", paths)


def _with(table: Table, column: str, values: list[str]) -> Table:
    pairs = zip(table.lines, values, strict=True)
    return replace(
        table,
        columns=table.columns + [column] * (column not in table.columns),
        lines=[replace(line, cells=line.cells | {column: value}) for line, value in pairs],
    )


# Bring together what a patient's rows say in different columns, as in a REDCap export.


def completed(lines: list[Line], columns: Collection[str]) -> list[Line]:
    """Fill each line's empty cells of the time and the event from its patient's other lines.

    No cell is overwritten, so lines that contradict each other still give different values.
    """
    lenders: dict[tuple[str, str], Line] = {}
    for line in lines:
        for column in columns:
            if line.cells.get("patient_id") and has(line, column):
                lenders.setdefault((line.cells["patient_id"], column), line)
    return [_borrowing(line, columns, lenders) for line in lines]


def has(line: Line, column: str) -> bool:
    return not is_missing("time", line.cells.get(column, ""))


def _borrowing(line: Line, columns: Collection[str], lenders: dict[tuple[str, str], Line]) -> Line:
    lacking = [column for column in columns if not has(line, column)]
    patient = line.cells.get("patient_id", "")
    lent = {c: lenders[patient, c] for c in lacking if (patient, c) in lenders}
    if not lent or len(lacking) == len(columns):
        return line
    return replace(
        line,
        cells=line.cells | {column: lender.cells[column] for column, lender in lent.items()},
        borrowed={column: lender.where for column, lender in lent.items()},
    )


# A row's time, from the columns that the parameters name: one, two, or dates.

Value = TypeVar("Value")

_HALVES = {
    "days_to_last_follow_up": "days_to_death",
    "days_to_last_followup": "days_to_death",
    "last_contact_days_to": "death_days_to",
}
_FEWEST_FOR_A_PATTERN = 5


class Timing:
    """Of two columns, the first holds the event's time and the second the last follow-up."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._starts = table.chosen.get("start", [])
        self.ends = table.chosen.get("end") or table.chosen.get("time", ["time"])
        self.columns = self._starts + self.ends
        texts = {
            column: [line.cells.get(column, "") for line in table.lines] for column in self.columns
        }
        self._dates = {column: DateColumn(texts[column]) for column in texts if self._starts}
        self._marks = {column: marks_of(texts[column], table.delimiter) for column in texts}

    @property
    def unit(self) -> str | None:
        return "days" if self._starts else None

    def time(self, line: Line, event: bool | None) -> float | None:
        """Raises an error that names the row and the column."""
        if all(column in line.borrowed or not has(line, column) for column in self.columns):
            return None
        # The last follow-up says when a patient was alive, and so never when one died.
        usable = self.ends if event is False else self.ends[:1]
        end = next((column for column in usable if has(line, column)), None)
        if end is None:
            return None
        if not self._starts:
            time = _read(line, end, partial(parse_number, marks=self._marks[end]))
            if time < 0:
                raise ValueError(
                    f"{line.name(end)} is {time:g}, but a time cannot be negative. "
                    "Correct or empty it."
                )
            return time
        (start,) = self._starts
        if not has(line, start):
            return None
        first, last = (_read(line, column, self._dates[column].parse) for column in (start, end))
        if last < first:
            raise ValueError(
                f'{line.name(end)} is {last}, before "{start}", {first}. Correct or empty it.'
            )
        return (last - first).days

    def lacks_date_of_event(self, line: Line, event: bool | None) -> bool:
        return bool(event) and [has(line, column) for column in self.ends] == [False, True]

    def choice_problems(self, censored: list[Line]) -> Iterator[str]:
        """Half of a split time, or its halves in the wrong order, would bias every result."""
        first, *rest = self.ends
        counts = [sum(has(line, column) for line in censored) for column in self.ends]
        parameter = "--end_column" if self._starts else "--time_column"
        if rest and counts[0] > counts[1]:
            yield (
                f'patients without an event have a "{first}", which is named as the time of the '
                f"event. Name the last follow-up second: {parameter} {rest[0]},{first}."
            )
        elif not rest and _HALVES.get(first) in self._table.columns:
            yield f'"{first}" is no time of death. Pass {parameter} {_HALVES[first]},{first}.'
        elif (
            len(censored) >= _FEWEST_FOR_A_PATTERN
            and not any(counts)
            and any(has(line, first) for line in self._table.lines)
        ):
            yield (
                f'no patient without an event has a "{first}". Give their last follow-up there, '
                f"or name its column too: {parameter} {first},COLUMN."
            )


def _read(line: Line, column: str, parse: Callable[[str], Value]) -> Value:
    text = line.cells[column]
    try:
        if why := fault("time", text):
            raise ValueError(why)
        return parse(text)
    except ValueError as error:
        raise ValueError(f"{line.name(column)} {error}") from None


# Give the columns that parameters name the parts of `patient_id`, `time`, `event` and `label`.

_PARAMETERS = {
    "patient_id": "patient_column",
    "time": "time_column",
    "event": "event_column",
    "label": "label_column",
    "start": "start_column",
    "end": "end_column",
}
_COPIED = ("patient_id", "event", "label")


def named_columns(settings: ColumnSettings) -> tuple[str, ...]:
    return tuple(
        name
        for part, given in _given(settings).items()
        for reading in _readings(part, given)
        for name in reading
    )


def with_chosen(table: Table, settings: ColumnSettings) -> Table:
    """A named column takes the place of one that has the usual name, and keeps its own too."""
    chosen = {
        part: reading
        for part, given in _given(settings).items()
        for reading in _readings(part, given)
        if set(reading) <= set(table.columns)
    }
    if not {"start", "end"} <= chosen.keys():
        chosen = {part: names for part, names in chosen.items() if part not in ("start", "end")}
    copies = {part: chosen[part][0] for part in _COPIED if part in chosen}
    for line in table.lines:
        line.cells.update({part: line.cells.get(name, "") for part, name in copies.items()})
    added = [*copies, *(["time"] if {"time", "end"} & chosen.keys() else [])]
    columns = table.columns + [part for part in added if part not in table.columns]
    return replace(table, columns=columns, chosen=chosen)


def choice_problems(tables: list[Table], settings: ColumnSettings) -> Iterator[str]:
    """The tables are those that `with_chosen` returned."""
    given = _given(settings)
    if ("start" in given) != ("end" in given):
        yield "--start_column and --end_column go together. Pass both, or --time_column."
    if "time" in given and "end" in given:
        yield "--time_column and --end_column both give the time. Pass one of them."
    known = sorted({column for table in tables for column in table.columns})
    names = " or ".join(table.name for table in tables)
    absent = False
    for part, text in given.items():
        readings = _readings(part, text)
        if not any(set(reading) <= set(known) for reading in readings):
            absent = True
            name = next(name for name in readings[-1] if name not in known)
            close = " or ".join(get_close_matches(name, known))
            hint = f"Did you mean {close}?" if close else "Give its name as in the header."
            yield f'--{_PARAMETERS[part]} is {text}, but "{name}" is no column of {names}. {hint}'
    timed = [table for table in tables if {"time", "end"} & table.chosen.keys()]
    if not absent and not timed and ("time" in given or {"start", "end"} <= given.keys()):
        yield f"The columns of the time must be in one table, {names}. Move them."
    for table in timed:
        pair = table.chosen.get("end") or table.chosen["time"]
        if not absent and len(pair) == 2 and "event" not in table.columns:
            yield (
                f'{table.name}: only the event can choose between "{pair[0]}" and "{pair[1]}". '
                "Name its column in this table with --event_column."
            )


def _given(settings: ColumnSettings) -> dict[str, str]:
    given = {part: getattr(settings, parameter) for part, parameter in _PARAMETERS.items()}
    return {part: text for part, text in given.items() if text and text.strip()}


def _readings(part: str, given: str) -> list[list[str]]:
    """A comma joins two names, unless a column's own name holds it."""
    pair = [column_name(name) for name in given.split(",")]
    is_pair = part in ("time", "end") and len(pair) == 2 and all(pair)
    return [[column_name(given)], *([pair] if is_pair else [])]


# Open the samplesheet and the clinical table, with their columns under the pipeline's names.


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
    notes: list[str] = field(default_factory=list)

    @property
    def both(self) -> list[Table]:
        return list(filter(None, [self.sheet, self.clinical]))


def read_tables(sheet: Source | Table, clinical: Source, columns: ColumnSettings) -> Tables:
    """A sheet that is being drafted is a table already."""
    tables = Tables(columns)
    if isinstance(sheet, Source):
        tables.sheet = _open(sheet, ("slide", "features"), SheetRow, tables)
        if tables.sheet and columns.features_path:
            tables.sheet = with_features_path(tables.sheet, columns.features_path)
    else:
        tables.sheet = sheet
    patient = column_name(columns.patient_column or "")
    anchors = tuple(dict.fromkeys(filter(None, [patient, "patient_id"])))
    tables.clinical = _open(clinical, anchors, PatientRow, tables)
    tables.notes += [note for table in tables.both for note in table.notes]
    if tables.sheet and not tables.problems:
        tables.problems += choice_problems(tables.both, columns)
    if tables.sheet and tables.clinical:
        tables.notes += _undo_dots(tables.sheet, tables.clinical)
    return tables


def _open(
    source: Source, anchors: tuple[str, ...], kind: type[PatientRow], tables: Tables
) -> Table | None:
    if source.path is None:
        return None
    wanted = (*(kind.model_fields.keys() - {"where"}), "site", *named_columns(tables.columns))
    theirs: tuple[str, ...] = PATIENT_ALIASES if kind is PatientRow else ("wsi", "filename")
    theirs += ("slide_id", "slides") if kind is SheetRow and tables.columns.features_path else ()
    errors = []
    # Other tools' names are common words, so they find the header only where ours do not.
    for names in (anchors, theirs):
        try:
            table = read_table(source.path, source.name, names, wanted)
            return with_aliases(with_chosen(table, tables.columns))
        except TableError as error:
            errors.append(str(error))
        if "has no column named" not in errors[0]:
            tables.problems.append(errors[0])
            return None
    option = "--patient_column" if kind is PatientRow else "--features_path"
    tables.problems.append(f"{errors[0]} Or name it with {option}.")
    return None


def _undo_dots(sheet: Table, clinical: Table) -> list[str]:
    """R, and so UCSC Xena, writes `TCGA-55-8506` as `TCGA.55.8506`."""
    ours, theirs = (
        {line.cells.get("patient_id", "") for line in table.lines} for table in (sheet, clinical)
    )
    claims = Counter(patient.replace("-", ".") for patient in ours)
    spelling = {
        dotted: patient
        for patient in sorted(ours - theirs)
        if claims[dotted := patient.replace("-", ".")] == 1 and dotted in theirs
    }
    for line in clinical.lines:
        if patient := spelling.get(line.cells.get("patient_id", ""), ""):
            line.cells["patient_id"] = patient
    return [
        f"Patients joined with dots read as hyphens ({len(spelling)}): "
        f"{dotted} in {clinical.name} is {patient}, for example."
        for dotted, patient in list(spelling.items())[:1]
    ]
