"""The rows that `--where` keeps and `--holdout` sets aside, by a column of either table."""

import operator
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sized
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property

from histoprog.cohort.grid import fault, some
from histoprog.cohort.levels import in_natural_order
from histoprog.cohort.rows import SheetRow, is_missing
from histoprog.cohort.sources import Tables
from histoprog.cohort.table import Line, Table, column_name
from histoprog.cohort.times_and_events import event_code
from histoprog.cohort.values import Marks, marks_of, parse_number
from histoprog.formats.cohort import Dropped

HOLDOUT = "holdout"
_COMPARISONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_CONDITION = re.compile(r"([^<>=]*?)(!=|<=|>=|==?|<|>)(.*)", re.DOTALL)
_BETWEEN_CONDITIONS = re.compile(r",(?=[^,|]*[<>=])")
"""Any other comma is part of a value, as in `Adenocarcinoma, NOS`."""


@dataclass(frozen=True)
class Condition:
    column: str
    sign: str
    wanted: str

    def __str__(self) -> str:
        return f"{self.column}{self.sign}{self.wanted}"

    @cached_property
    def values(self) -> dict[str, str]:
        """As the user wrote them, by their plain spelling."""
        named = [] if self.sign in _COMPARISONS else self.wanted.split("|")
        return {self.plain(value): value.strip() for value in named}

    def says_something(self, line: Line) -> bool:
        """`NA` is a missing value unless it is asked for, since it is also a hospital's code."""
        text = line.cells.get(self.column, "")
        return not is_missing(self.column, text) or bool(text and self.plain(text) in self.values)

    def holds(self, text: str, marks: Marks) -> bool:
        if why := fault(self.column, text):
            raise ValueError(why)
        if self.sign in _COMPARISONS:
            return bool(_COMPARISONS[self.sign](parse_number(text, marks), float(self.wanted)))
        return (self.plain(text) in self.values) != (self.sign == "!=")

    def plain(self, text: str) -> str:
        """In a column `stage`, `Stage II` and `ii` are alike, and so are `2` and `2.0`."""
        words = unicodedata.normalize("NFKC", text).split()
        return event_code(" ".join(words).rstrip(".")).removeprefix(f"{self.column} ")


def parse_conditions(written: str) -> list[Condition]:
    """Comparisons come last, so that a row which another condition drops need hold no number."""
    conditions = []
    for text in filter(None, (part.strip(" ,") for part in _BETWEEN_CONDITIONS.split(written))):
        found = _CONDITION.fullmatch(text)
        if not (found and found[1].strip() and all(map(str.strip, found[3].split("|")))):
            raise ValueError(f'"{text}" is no condition. Write it as in stage=I|II or age>=18')
        condition = Condition(column_name(found[1]), found[2].replace("==", "="), found[3].strip())
        if condition.sign in _COMPARISONS and not re.fullmatch(r"-?\d+(\.\d+)?", condition.wanted):
            raise ValueError(f'"{condition.wanted}" is no number. Write it as in age>=18')
        conditions.append(condition)
    return sorted(conditions, key=lambda condition: condition.sign in _COMPARISONS)


class Rule:
    """A slide meets a condition by its own row and by any of its patient's clinical rows.

    Where neither has a value, the patient's other slides stand in. Without any, it does not.
    """

    def __init__(self, flag: str, written: str, tables: Tables) -> None:
        self.flag, self.written, self.conditions = flag, written, parse_conditions(written)
        self.lacking: set[str] = set()
        """The rows that were turned down for having no value."""
        self.problems = dict.fromkeys(p for c in self.conditions for p in self._misfits(c, tables))
        self._lines = {line.where: line for line in tables.sheet.lines} if tables.sheet else {}
        self._slides, self._records = _by_patient(tables.sheet), _by_patient(tables.clinical)
        self._marks = {
            (each.column, table is tables.sheet): marks_of(_cells(table, each), table.delimiter)
            for each in self.conditions
            for table in tables.both
        }

    def takes(self, row: SheetRow) -> bool:
        """A core has its array's line, but a patient of its own."""
        line, names = self._lines[row.where], {"patient_id": str(row.patient_id)}
        return self.admits(replace(line, cells=line.cells | names | {"slide_id": row.slide_id}))

    def admits(self, line: Line) -> bool:
        patient = line.cells.get("patient_id", "")
        for condition in self.conditions:
            own = self._answers(condition, [line], in_sheet=True)
            clinical = self._answers(condition, self._records[patient], in_sheet=False)
            if not (own or clinical or condition.column == "label"):
                own = self._answers(condition, self._slides[patient], in_sheet=True)
            if not (own or clinical):
                self.lacking.add(f"{line.where} {patient}")
                return False
            if not all(own) or (clinical and not any(clinical)):
                return False
        return True

    def allows(self, line: Line, *, in_sheet: bool) -> bool:
        """Whether nothing in the line itself speaks against it."""
        return all(all(self._answers(c, [line], in_sheet=in_sheet)) for c in self.conditions)

    def _answers(self, condition: Condition, lines: list[Line], *, in_sheet: bool) -> list[bool]:
        answers, column = [], condition.column
        for line in filter(condition.says_something, lines):
            try:
                answers.append(condition.holds(line.cells[column], self._marks[column, in_sheet]))
            except ValueError as error:
                self.problems[f'{line.where}: "{column}" {error} {self.flag} needs it.'] = None
        return answers

    def _misfits(self, condition: Condition, tables: Tables) -> Iterator[str]:
        column, start = condition.column, f"{self.flag} has {condition}, but"
        if column not in tables.names:
            known = sorted(filter(None, tables.names))
            close = " or ".join(get_close_matches(column, known))
            hint = f"Did you mean {close}?" if close else f"There are {some(known, 30)}."
            yield f'{start} there is no column "{column}". {hint}'
            return
        for table in tables.both:
            if (count := table.columns.count(column)) > 1:
                yield f'{table.name}: {count} columns are named "{column}". Keep one.'
        cells = {text for table in tables.both for text in _cells(table, condition)}
        present = set(map(condition.plain, cells))
        for value in (value for plain, value in condition.values.items() if plain not in present):
            levels = in_natural_order(text for text in cells if not is_missing(column, text))
            hint = " Put | between values." if "," in value else ""
            held = some(levels) or "nothing"
            yield f'{start} no row has "{value}". The column holds {held}.{hint}'


def _cells(table: Table, condition: Condition) -> list[str]:
    return [line.cells.get(condition.column, "") for line in table.lines]


def _by_patient(table: Table | None) -> dict[str, list[Line]]:
    groups = defaultdict(list)
    for line in table.lines if table else ():
        if patient := line.cells.get("patient_id"):
            groups[patient].append(line)
    return groups


class Selection:
    """Making one drops the sheet's lines unparsed, so that nothing in them can stop the run."""

    def __init__(self, tables: Tables, where: str = "", holdout: str = "") -> None:
        self.where, self.holdout = (
            Rule("--where", where, tables),
            Rule("--holdout", holdout, tables),
        )
        self.dropped = Dropped()
        self._tables, self._arrays = tables, set[str]()
        self._gone: list[str] = []
        """The patient of each slide that was dropped."""
        if tables.sheet and tables.sheet.lines:
            tables.sheet = replace(tables.sheet, lines=list(self._kept(tables.sheet.lines)))
            self._require(tables.sheet.lines)

    @property
    def problems(self) -> list[str]:
        return [*self.where.problems, *self.holdout.problems]

    def _kept(self, lines: list[Line]) -> Iterator[Line]:
        for line in lines:
            if line.cells.get("kind", "").casefold() != "tma":
                if self.where.admits(line):
                    yield line
                else:
                    self._gone.append(line.cells.get("patient_id") or line.where)
            elif self.where.allows(line, in_sheet=True):
                self._arrays.add(line.where)
                yield line
            else:
                self._gone.append("")

    def _require(self, kept: Sized) -> None:
        where = self.where
        if where.conditions and not (len(kept) or where.problems):
            where.problems[f"--where is {where.written}, which no slide meets. Widen it."] = None

    def finish(self, rows: list[SheetRow]) -> list[SheetRow]:
        """Once every array's patients are known, drop their cores, and the clinical lines."""
        where, tables, kept = self.where, self._tables, []
        for row in rows:
            if row.where not in self._arrays or where.takes(row):
                kept.append(row)
            else:
                self._gone.append(str(row.patient_id))
        if rows:
            self._require(kept)
        patients = {str(row.patient_id) for row in kept}
        gone = set(self._gone) - patients - {""}

        def stays(line: Line) -> bool:
            patient = line.cells.get("patient_id")
            return (
                where.allows(line, in_sheet=False) if patient in patients else patient not in gone
            )

        if tables.clinical:
            lines = list(filter(stays, tables.clinical.lines))
            tables.clinical = replace(tables.clinical, lines=lines)
        self.dropped = Dropped(
            slides=len(self._gone), patients=len(gone), without_value=len(where.lacking)
        )
        return kept

    def remarks(self) -> Iterator[str]:
        dropped = self.dropped
        if self.where.conditions:
            lacking = f" Slides without a value: {dropped.without_value}." * bool(
                self.where.lacking
            )
            yield (
                f"Dropped by --where {self.where.written}: {dropped.slides} of the slides, and "
                f"{dropped.patients} of the patients.{lacking}"
            )

    def hold_out(self, rows: list[SheetRow]) -> Iterator[str]:
        """Move the patients of the slides that meet it, whole. Yield the remarks."""
        rule = self.holdout
        if not (rows and rule.conditions):
            return
        met = {row.slide_id: row.patient_id for row in rows if rule.takes(row)}
        patients = set(met.values())
        moved = [row for row in rows if row.patient_id in patients]
        for row in moved:
            row.cohort, row.fold = HOLDOUT, None
        if len(moved) in (0, len(rows)) and not rule.problems:
            who = "every patient" if moved else "no patient"
            rule.problems[f"--holdout is {rule.written}, which {who} of the study meets."] = None
        if followers := [row.slide_id for row in moved if row.slide_id not in met]:
            yield (
                f"Slides that do not meet --holdout, but are held out with their patients "
                f"({len(followers)}): {some(followers)}."
            )
