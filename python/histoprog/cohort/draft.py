"""Draft a samplesheet from the names of files, with the outcomes of a clinical table."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from histoprog.cohort.rows import SheetRow
from histoprog.cohort.sheet import join_tables
from histoprog.cohort.sources import ColumnSettings, Source, read_tables
from histoprog.cohort.table import Line, Table
from histoprog.formats.cohort import DEVELOPMENT

_OWN = ("slide", "features", "slide_id", "patient_id")
_JOINED = ("cohort", "fold", "time", "time_unit", "event", "label")
_EVER_LONGER_IDS: tuple[Callable[[PurePosixPath], str], ...] = (
    lambda file: file.stem,
    lambda file: "_".join((*file.parent.parts, file.stem)),
    lambda file: "_".join(file.parts),
    str,
)


@dataclass
class Draft:
    rows: list[dict[str, object]]
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    lists: dict[str, list[str]] = field(default_factory=dict)
    """All the files and patients to look at, under headings."""

    @property
    def columns(self) -> list[str]:
        used = {name for row in self.rows for name, value in row.items() if value is not None}
        used |= {"time", "event"} if {"time", "event"} & used else set()
        used |= {"patient_id"}
        return [name for name in (*_OWN, *_JOINED) if name in used]


def draft_sheet(
    files: dict[PurePosixPath, str], folder: PurePosixPath, pattern: re.Pattern[str] | None
) -> Draft:
    """`files` gives each one's column. They are relative to `folder`, and that to the sheet."""
    ids = _slide_ids(list(files))
    patients = {file: _patient(file, pattern) if pattern else None for file in files}
    rows: list[dict[str, object]] = [
        {column: _path(folder / file), "slide_id": ids[file], "patient_id": patients[file]}
        for file, column in files.items()
    ]
    missed = [str(file) for file in files if pattern and not patients[file]]
    heading = 'Files that the pattern misses, whose "patient_id" is left empty'
    return Draft(rows, lists={heading: missed} if missed else {})


def add_outcomes(draft: Draft, clinical: Source, columns: ColumnSettings) -> None:
    """By the pipeline's own join, so that the sheet holds what `--clinical` would give."""
    lines = [
        Line(str(row["slide_id"]), {name: str(value) for name, value in row.items()})
        for row in draft.rows
        if row["patient_id"]
    ]
    tables = read_tables(Table("the folder", ",", draft.columns, lines, []), clinical, columns)
    if tables.problems:
        draft.problems += tables.problems
        return
    sheet = join_tables(tables)
    draft.problems += sheet.problems
    draft.notes += sheet.remarks
    draft.lists |= sheet.lists
    if not any(row.time is not None or row.label for row in sheet.rows):
        draft.notes.append(
            f"{clinical.name} gave no outcomes. "
            "Name them with --time_column, --event_column and --label_column."
        )
    if any(row.competing for row in sheet.rows):
        draft.notes.append("Competing events are written as 2. Run with --competing_value 2.")
    joined = {row.slide_id: _outcomes(row) for row in sheet.rows}
    for row in draft.rows:
        row.update(joined.get(str(row["slide_id"]), {}))


def _outcomes(row: SheetRow) -> dict[str, object]:
    cells: dict[str, object] = {name: getattr(row, name) for name in _JOINED}
    return cells | {
        "cohort": None if row.cohort == DEVELOPMENT else row.cohort,
        "time": int(row.time) if row.time is not None and row.time.is_integer() else row.time,
        "event": None if row.event is None else 2 if row.competing else int(row.event),
    }


def _patient(file: PurePosixPath, pattern: re.Pattern[str]) -> str | None:
    found = pattern.search(str(file) if "/" in pattern.pattern else file.name)
    return (found[min(pattern.groups, 1)] or "").strip() or None if found else None


def _path(path: PurePosixPath) -> str:
    """Reading strips a cell's spaces."""
    return f"./{path}" if str(path)[0].isspace() else str(path)


def _slide_ids(files: list[PurePosixPath]) -> dict[PurePosixPath, str]:
    ids: dict[PurePosixPath, str] = {}
    for name in _EVER_LONGER_IDS:
        names = {file: name(file).strip() for file in files if file not in ids}
        counts = Counter([*ids.values(), *names.values()])
        ids |= {file: text for file, text in names.items() if text and counts[text] == 1}
    return {file: ids.get(file, f"./{file}") for file in files}
