"""Open the samplesheet and the clinical table, with their columns under our own names."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path, PurePath, PurePosixPath
from unicodedata import normalize

from pydantic import Field

from histoprog.cohort.grid import some
from histoprog.cohort.rows import FEATURE_SUFFIXES, FILES, PatientRow, SheetRow, is_missing
from histoprog.cohort.splits import fold_of, is_training
from histoprog.cohort.table import Table, TableError, column_name, read_table
from histoprog.formats.files import Record
from histoprog.formats.suffixes import SLIDE_SUFFIXES

_LAST_SEEN = "days_to_last_follow_up"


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
    vector_path: str | None = Field(
        None, description="The same for every row's slide-level vector, such as titan/SLIDE_ID.h5"
    )
    event_value: str | None = Field(
        None,
        description="The value that means an event, where it is not 1, yes, true or dead; "
        "or several, joined by commas",
    )
    competing_value: str | None = Field(
        None, description="The values, joined by commas, of events that compete with the event"
    )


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
    outcomes: list[str] = field(default_factory=lambda: ["time", "event", "label"])
    """The columns that an endpoint may be read from."""
    wanted: tuple[str, ...] = ()

    def leave_unread(self, parts: set[str]) -> None:
        """No mistake in a column that the study has no use for should stop it."""
        self.sheet, self.clinical = (
            table and replace(table, unread=parts) for table in (self.sheet, self.clinical)
        )

    @property
    def both(self) -> list[Table]:
        return list(filter(None, [self.sheet, self.clinical]))

    @property
    def names(self) -> set[str]:
        return {column for table in self.both for column in table.columns}

    @property
    def chosen(self) -> dict[str, list[str]]:
        return {part: names for table in self.both for part, names in table.chosen.items()}


def read_tables(
    sheet: Source | Table, clinical: Source, columns: ColumnSettings, wanted: Iterable[str] = ()
) -> Tables:
    """A sheet that is being drafted is a table already. `wanted` are more columns to look for."""
    tables = Tables(columns, wanted=tuple(wanted))
    if isinstance(sheet, Source):
        tables.sheet = _open(sheet, ("slide", "features"), SheetRow, tables)
        patterns = {"features": columns.features_path, "vector": columns.vector_path}
        for column, pattern in patterns.items():
            if tables.sheet and pattern:
                tables.sheet = with_paths(tables.sheet, column, pattern)
    else:
        tables.sheet = sheet
    patient = column_name(columns.patient_column or "")
    anchors = tuple(dict.fromkeys(filter(None, [patient, "patient_id"])))
    tables.clinical = _open(clinical, anchors, PatientRow, tables)
    _compose_accents(tables.both)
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
    fields = kind.model_fields.keys() - {"where", "competing"}
    wanted = (*fields, "site", *named_columns(tables.columns), *tables.wanted)
    theirs: tuple[str, ...] = (
        PATIENT_ALIASES if kind is PatientRow else ("wsi", "filename", "vector")
    )
    tiles, vectors = tables.columns.features_path, tables.columns.vector_path
    theirs += ("slide_id", "slides") if kind is SheetRow and (tiles or vectors) else ()
    files = "vector" if vectors and not tiles else "features"
    errors = []
    # Other tools' names are common words, so they find the header only where ours do not.
    for names in (anchors, theirs):
        try:
            table = read_table(source.path, source.name, names, wanted)
            return with_aliases(with_chosen(_primary_diagnoses(table), tables.columns), files)
        except TableError as error:
            errors.append(str(error))
        if "has no column named" not in errors[0]:
            tables.problems.append(errors[0])
            return None
    option = "--patient_column" if kind is PatientRow else "--features_path"
    tables.problems.append(f"{errors[0]} Or name it with {option}.")
    return None


def _compose_accents(tables: list[Table]) -> None:
    """A Mac may save an accented letter as two characters.

    A file's name must stay as it is, and an ID changes only to meet its other spelling.
    """
    lines = [line.cells for table in tables for line in table.lines]
    patients = {cells.get("patient_id") for cells in lines}
    for cells in lines:
        for column, text in cells.items():
            if not text.isascii() and column not in (*FILES, "slide_id"):
                whole = normalize("NFC", text)
                cells[column] = whole if column != "patient_id" or whole in patients else text


def _primary_diagnoses(table: Table) -> Table:
    """The GDC also lists a patient's earlier cancers and recurrences, each with its own stage."""
    patient, primary = "case_submitter_id", "diagnosis_is_primary_disease"
    if not {patient, primary} <= set(table.columns):
        return table
    said = [(line.cells.get(patient), line.cells.get(primary, "").lower()) for line in table.lines]
    known = {who for who, answer in said if answer == "true"}
    pairs = zip(table.lines, said, strict=True)
    lines = [line for line, (who, answer) in pairs if answer != "false" or who not in known]
    living = [line.cells for line in lines if line.cells.get("vital_status") == "Alive"]
    followed = {c[patient] for c in living if not is_missing("time", c.get(_LAST_SEEN, ""))}
    notes = [f"Of {table.name}, only each patient's primary disease is read."]
    if unfollowed := sorted({cells[patient] for cells in living} - followed):
        notes.append(
            f'Living patients with no "{_LAST_SEEN}" ({len(unfollowed)}): {some(unfollowed)}. '
            "Survival looks worse without them. The GDC may have their times in follow_up.tsv."
        )
    return replace(table, lines=lines, notes=table.notes + notes)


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


# Tables as CLAM, TRIDENT, STAMP and HPL have them.

PATIENT_ALIASES = ("case_id", "patient", "samples")
_ALIASES = {"patient_id": PATIENT_ALIASES, "slide": ("wsi",), "slide_id": ("slides",)}
_SPLITS = ("split", "data_split", "train_test", "partition", "subset", "set", "dataset")


def with_aliases(table: Table, files: str = "features") -> Table:
    """Another tool's column stands in where ours is absent. STAMP's names become `files`."""
    for ours, theirs in _ALIASES.items():
        found = next((name for name in theirs if name in table.columns), None)
        if found and ours not in table.columns:
            table = _with(table, ours, [line.cells.get(found, "") for line in table.lines])
    columns = ([line.cells.get(name, "") for line in table.lines] for name in _SPLITS)
    if split := next((values for values in columns if any(map(is_training, values))), None):
        folds = (line.cells.get("fold", "") for line in table.lines)
        table = _with(table, "fold", list(map(fold_of, split, folds)))
    if "filename" in table.columns and not {"slide", "features", "vector"} & set(table.columns):
        names = (_without_suffix(line.cells.get("filename", "")) for line in table.lines)
        table = _with(table, files, [name and f"{name}.h5" for name in names])
    return table


def with_paths(table: Table, column: str, pattern: str) -> Table:
    """Give each row the file that the pattern makes of its slide's ID."""
    names = [
        cells.get("slide_id")
        or PurePosixPath(
            cells.get("features") or cells.get("slide") or cells.get("vector", "")
        ).stem
        for cells in (line.cells for line in table.lines)
    ]
    paths = [name and pattern.replace("SLIDE_ID", _without_suffix(name)) for name in names]
    return _with(_with(table, "slide_id", names), column, paths)


def _without_suffix(name: str) -> str:
    """MCAT's and SurvPath's IDs end in `.svs`. Any other dot is part of a name, as in TCGA's."""
    stem, dot, suffix = name.rpartition(".")
    return stem if stem and dot + suffix.lower() in (*SLIDE_SUFFIXES, *FEATURE_SUFFIXES) else name


def _with(table: Table, column: str, values: list[str]) -> Table:
    pairs = zip(table.lines, values, strict=True)
    return replace(
        table,
        columns=table.columns + [column] * (column not in table.columns),
        lines=[replace(line, cells=line.cells | {column: value}) for line, value in pairs],
    )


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
