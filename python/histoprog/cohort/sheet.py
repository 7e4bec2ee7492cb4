"""Join the samplesheet and the clinical table, and check what spans rows."""

import math
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches

from histoprog.cohort.clinical import are_numbers
from histoprog.cohort.grid import some
from histoprog.cohort.levels import plain_spelling
from histoprog.cohort.parsing import Parsed, parse_rows
from histoprog.cohort.rows import PatientRow, SheetRow, is_missing
from histoprog.cohort.selection import Selection
from histoprog.cohort.sources import ColumnSettings, Tables
from histoprog.cohort.splits import TRAIN, hold_out
from histoprog.cohort.table import Table
from histoprog.cohort.times_and_events import event_code
from histoprog.formats.cohort import DEVELOPMENT, EXTERNAL
from histoprog.formats.masks import Disc
from histoprog.formats.tma import Array, Core

UNDATED = "Patients with an event and a last follow-up, but no time of the event"
Arrays = Callable[[str], Array | None]
"""What was found in the array of a `slide_id`, if it has been cut."""


@dataclass
class Sheet:
    """Rows in the order of their slide IDs, each completed with all that its patient has."""

    rows: list[SheetRow]
    problems: list[str]
    remarks: list[str] = field(default_factory=list)
    unjoined: dict[str, list[str]] = field(default_factory=dict)
    """All the patients that one table has and the other lacks, under a heading for each way."""
    undated: list[str] = field(default_factory=list)
    uncut: list[SheetRow] = field(default_factory=list)
    """Arrays whose cores are yet to be found. Until then the patients are unknown, and no row."""

    @property
    def lists(self) -> dict[str, list[str]]:
        return self.unjoined | ({UNDATED: self.undated} if self.undated else {})

    @property
    def notes(self) -> list[str]:
        counted = [f"{who} ({len(ids)}): {some(ids)}." for who, ids in self.lists.items()]
        return counted + self.remarks

    @property
    def has_follow_up(self) -> bool:
        return any(row.time is not None and row.event is not None for row in self.rows)


def read_sheet(
    tables: Tables,
    arrays: Arrays | None = None,
    selection: Selection | None = None,
    *,
    learning: bool = True,
) -> Sheet:
    """Without `learning`, as under a frozen model, everyone is external."""
    sheet = join_tables(tables, arrays, selection)
    if selection:
        sheet.remarks += selection.hold_out(sheet.rows)
        sheet.problems += selection.problems
    _split(sheet, learning=learning)
    development = [row for row in sheet.rows if row.cohort == DEVELOPMENT]
    for row in () if learning else development:
        row.cohort = EXTERNAL
    if not learning or not tables.sheet or tables.problems:
        return sheet
    if tables.clinical and tables.names.isdisjoint(tables.outcomes):
        *others, last = (f'"{column}"' for column in tables.outcomes)
        sheet.problems.append(
            f"{tables.clinical.name} has no {', '.join(others)} or {last} column. "
            "Name those to use with --time_column, --event_column and --label_column."
        )
    if sheet.rows and not sheet.problems and not development:
        sheet.problems.append(
            f'{tables.sheet.name}: no "cohort" is {DEVELOPMENT}, so there is nobody to learn from. '
            f'Write {DEVELOPMENT}, or nothing, for the patients to train on, and train in a "fold" '
            "that holds a split."
        )
    if not sheet.has_follow_up and any((r.time, r.event) != (None, None) for r in sheet.rows):
        sheet.remarks.append("Survival is not studied: no patient has both a time and an event.")
    return sheet


def _split(sheet: Sheet, *, learning: bool) -> None:
    offered = [row for row in sheet.rows if row.cohort == DEVELOPMENT]
    mistakes = list(hold_out(offered))
    parts = Counter(cohort for cohort, _ in {(row.cohort, row.patient_id) for row in offered})
    if not learning:
        return
    sheet.problems += mistakes
    if parts.keys() - {DEVELOPMENT} or any(row.fold == TRAIN for row in offered):
        held = "".join(f"; {parts[p]} in {p}" for p in sorted(map(str, parts)) if p != DEVELOPMENT)
        sheet.remarks.append(
            f'"fold" holds a fixed split: {parts[DEVELOPMENT]} patients to learn from{held}. '
            "Every other part is judged as an external cohort is, and nothing learns from it."
        )


def join_tables(
    tables: Tables, arrays: Arrays | None = None, selection: Selection | None = None
) -> Sheet:
    table, clinical = tables.sheet, tables.clinical
    if table is None:
        return Sheet([], [])
    own = parse_rows(table, table.lines, SheetRow, tables.columns)
    sheet = Sheet(own.rows, own.problems, list(tables.notes))
    for each, what in ((table, "slide"), (clinical, "patient")):
        if each and not each.lines and not each.problems:
            sheet.problems.append(f"{each.name} has no rows. Add one for each {what}.")
    sheet.problems += () if tables.problems else _half_of_survival(table, tables.names)
    sheet.problems += _repeats(sheet.rows, "slide_id", lambda row: row.slide_id)
    has_outcomes = bool(clinical or tables.names.intersection(tables.outcomes))
    if has_outcomes:
        # HPL keeps a whole cohort in one HDF5 file. In any other, `summarise-qc` finds the copies.
        own_files = [row for row in sheet.rows if not row.path.lower().endswith((".h5", ".hdf5"))]
        sheet.problems += _repeats(own_files, "file", lambda row: posixpath.normpath(row.path))
    _identify_patients(sheet, table, required=has_outcomes)
    if whole := [row for row in sheet.rows if row.kind == "tma"]:
        cut = [(row, array) for row in whole if arrays and (array := arrays(row.slide_id))]
        if not cut:
            return Sheet([], sheet.problems, uncut=whole)
        _replace_by_cores(sheet, cut)
        sheet.problems += controls_with_outcomes(cut, clinical, tables.outcomes) if clinical else ()
    if selection:
        sheet.rows, clinical = selection.finish(sheet.rows), tables.clinical
        sheet.remarks += selection.remarks()
    joined = _join(sheet, clinical, tables.columns) if clinical else Parsed()
    sheet.problems += dict.fromkeys(share_within_patients(sheet.rows, joined.rows))
    sheet.problems += [f"{p} Spell them alike." for p in other_spellings(sheet.rows, "label")]
    sheet.problems += measured_labels(sheet.rows, tables.chosen.get("label", ["label"])[0])
    sheet.remarks += [f"{p} They count as two." for p in other_spellings(sheet.rows, "patient_id")]
    sheet.remarks += misspelled_labels(sheet.rows, "label")
    if any((row.label or "").casefold() == "none" for row in sheet.rows):
        sheet.remarks.append('The label "None" is taken as a class. If it is missing, write NA.')
    if competing := {row.patient_id for row in sheet.rows if row.competing}:
        sheet.remarks.append(
            f"Patients with a competing event: {len(competing)}. Hazards are those of the chosen "
            "cause, and absolute risks are its cumulative incidence."
        )
    timed = {row.patient_id for row in sheet.rows if row.time is not None}
    undated = {row.patient_id for row in (*own.undated, *joined.undated)} - timed
    sheet.undated = sorted(map(str, undated))
    sheet.rows.sort(key=lambda row: row.slide_id)
    return sheet


def _half_of_survival(table: Table, columns: set[str]) -> Iterator[str]:
    for given, lacking in (("time", "event"), ("event", "time")):
        if given in columns - table.unread and lacking not in columns:
            yield (
                f'{table.name}: there is a "{given}" column but no "{lacking}". Survival needs '
                f"both. Add it, or name it with --{lacking}_column."
            )


def _repeats(rows: list[SheetRow], what: str, value: Callable[[SheetRow], str]) -> Iterator[str]:
    seen: dict[str, SheetRow] = {}
    for row in rows:
        first = seen.setdefault(value(row), row)
        if first is not row:
            yield (
                f'{row.where}: "{row.path}" has the same {what} as "{first.path}" '
                f"({first.where}). Give each row its own {what}."
            )


def _replace_by_cores(sheet: Sheet, cut: list[tuple[SheetRow, Array]]) -> None:
    sheet.rows = [row for row in sheet.rows if row.kind != "tma"]
    for row, array in cut:
        sheet.rows += core_rows(row, array)
        sheet.remarks += array.notes
    maps = Counter(row.tma_map for row, _ in cut)
    sheet.remarks += [f"{name} is the map of {n} scans." for name, n in maps.items() if n > 1]
    sheet.problems += _repeats(sheet.rows, "slide_id", lambda row: row.slide_id)


def _identify_patients(sheet: Sheet, table: Table, *, required: bool) -> None:
    rows = [row for row in sheet.rows if row.kind != "tma"]
    reason = "since a guess could put one patient on both sides of a fold"
    if required and rows and "patient_id" not in table.columns:
        sheet.problems.append(f'{table.name}: outcomes need a "patient_id" column, {reason}.')
    elif required:
        sheet.problems += [
            f'{row.where}: "patient_id" is empty. Fill it in, {reason}.'
            for row in rows
            if row.patient_id is None
        ]
    for row in rows:
        row.patient_id = row.patient_id or row.slide_id


def _join(sheet: Sheet, clinical: Table, columns: ColumnSettings) -> Parsed[PatientRow]:
    """Read the clinical rows of the sheet's patients. Nobody else's row can stop the run."""
    patients = {str(row.patient_id) for row in sheet.rows}
    listed = {line.cells.get("patient_id", "") for line in clinical.lines} - {""}
    lines = [line for line in clinical.lines if line.cells.get("patient_id") in patients]
    parsed = parse_rows(clinical, lines, PatientRow, columns)
    sheet.problems += parsed.problems
    if patients and clinical.lines and not lines:
        sheet.problems.append(
            f'{clinical.name}: no "patient_id" ({some(sorted(listed), 3)}) is one of the '
            f"samplesheet's ({some(sorted(patients), 3)}). Write them alike."
        )
    nameless = [line.where for line in clinical.lines if not line.cells.get("patient_id")]
    ways = {
        f"Patients not in {clinical.name}": sorted(patients - listed),
        f"Patients in {clinical.name} without a slide": sorted(listed - patients),
        f"Rows of {clinical.name} without a patient": [w.rpartition(", ")[2] for w in nameless],
    }
    sheet.unjoined = {way: names for way, names in ways.items() if names}
    return parsed


# What the rows of one patient, or of one label, must have in common.

_PER_PATIENT = ("cohort", "fold", "time", "time_unit", "event")
_FRACTION = re.compile(r"[-+−<>]?(\d*[.,]\d+(e[-+]?\d+)?|\d+e-\d+) ?%?")
_MOST_CODES = 12
_ALIKE, _COMMON = 0.9, 5
_FEWEST_SCATTERED = 6
_CONTROL = " If it is a control, name it in --tma_controls."


def share_within_patients(rows: list[SheetRow], clinical: list[PatientRow]) -> Iterator[str]:
    """Complete each row with what its patient has elsewhere, and yield the disagreements."""
    slides, records = _by_patient(list(rows)), _by_patient(clinical)
    for patient, own in slides.items():
        for column in _PER_PATIENT:
            yield from _agree(own + records[patient], column)
        # It was read from the same cell as the event.
        yield from (
            p.replace('"competing"', '"event"') for p in _agree(own + records[patient], "competing")
        )
        for row in own:
            yield from _agree([row, *records[patient]], "label", receivers=1)
            row.cohort = row.cohort or DEVELOPMENT


def other_spellings(rows: list[SheetRow], column: str) -> Iterator[str]:
    """Values that differ only in letter case, spacing, accents, a closing stop or a `.0`."""
    spellings: dict[str, dict[str, str]] = defaultdict(dict)
    for row in rows:
        if text := getattr(row, column):
            spellings[plain_spelling(text)].setdefault(text, row.where)
    for (first, first_where), *others in map(dict.items, spellings.values()):
        for text, where in others:
            yield f'{where}: "{column}" is {text}, but {first} in {first_where}.'


def misspelled_labels(rows: list[SheetRow], column: str) -> Iterator[str]:
    """A rare label that is a letter or so from a common one. It may yet be a class of its own."""
    counts = Counter(row.label for row in rows if row.label)
    common = [label for label, count in counts.items() if count >= _COMMON]
    for row in {row.label: row for row in rows if row.label and row.label not in common}.values():
        for twin in get_close_matches(str(row.label), common, 1, _ALIKE):
            yield (
                f'{row.where}: "{column}" is {row.label}, which counts as a class of its own. '
                f"If it is {twin}, spell it so."
            )


def measured_labels(rows: list[SheetRow], column: str) -> Iterator[str]:
    """Classes may be coded as a few whole numbers. Any other numbers are measurements."""
    labels = [event_code(row.label) for row in rows if row.label]
    if labels and not are_numbers(labels):
        # Measurements are often mixed with words, such as "negative".
        labels = [label for label in labels if are_numbers([label])]
    values = sorted(set(labels))
    fractions = [value for value in values if _FRACTION.fullmatch(value)]
    scattered = len(values) > max(_FEWEST_SCATTERED, 0.75 * len(labels))
    if fractions or scattered or len(values) > _MOST_CODES:
        yield (
            f'"label" holds measurements, such as {", ".join((fractions or values)[:3])} '
            f"({len(values)} different values), but it is read as classes. To predict the "
            f"numbers, pass --endpoints {column}:number, or else leave the column out. If each is "
            f"a class, write it as a name, such as class_{(fractions or values)[0]}."
        )


def _by_patient(rows: list[PatientRow]) -> dict[str | None, list[PatientRow]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.patient_id].append(row)
    return groups


def _agree(rows: list[PatientRow], column: str, receivers: int | None = None) -> list[str]:
    """Copy the one value that the rows give to those that lack it."""
    given = [row for row in rows if getattr(row, column) is not None]
    if not given:
        return []
    value = getattr(given[0], column)
    problems = [
        f'{row.where}: "{column}" of patient {row.patient_id} differs from that in '
        f"{given[0].where}. Make them agree.{_CONTROL if isinstance(row, CoreRow) else ''}"
        for row in given
        if getattr(row, column) != value
    ]
    for row in rows[:receivers]:
        setattr(row, column, value)
    return problems


# Turn the row of a whole array into a row for each of its patients' cores.

_MARGIN = 1.15
"""A disc is this much wider than its core, unless it would meet a neighbour's."""


class CoreRow(SheetRow):
    array: str
    """The `slide_id` of the whole."""
    disc: Disc


def core_rows(row: SheetRow, array: Array) -> Iterator[CoreRow]:
    """A lost core keeps its row, so that slides.csv accounts for it."""
    cores = {core.name: core for core in array.cores if core.present}
    for name, patient in array.patients.items():
        disc = Disc(x=0, y=0, radius=0, reach=0, glass=array.glass, present=False)
        if core := cores.get(name):
            reach = _reach(core, list(cores.values()))
            disc = Disc(
                x=round(core.x), y=round(core.y), radius=core.radius, reach=reach, glass=array.glass
            )
        fields = dict(row)
        fields.update(slide_id=f"{row.slide_id}_{name}", patient_id=patient, kind="core")
        yield CoreRow.model_construct(**fields, array=row.slide_id, disc=disc)


def controls_with_outcomes(
    cut: list[tuple[SheetRow, Array]], clinical: Table, outcomes: list[str]
) -> Iterator[str]:
    """`Lung 8` reads as a control tissue, and would be left out of the study unnoticed."""
    known = {
        line.cells.get("patient_id")
        for line in clinical.lines
        if any(not is_missing(column, line.cells.get(column, "")) for column in outcomes)
    }
    for row, array in cut:
        for name in sorted(known.intersection(array.controls.values()), key=str):
            yield (
                f'{row.where}: "{name}" in {row.tma_map} is read as a control, but {clinical.name} '
                "has its outcome. Rename it in both if it is a patient, or remove that row."
            )


def _reach(core: Core, cores: list[Core]) -> int:
    gaps = (math.hypot(core.x - it.x, core.y - it.y) for it in cores if it is not core)
    return max(1, math.floor(min([_MARGIN * core.radius, *(gap / 2 for gap in gaps)])))
