"""The clinical columns that parameters name: covariates, strata and subgroups."""

import operator
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median

from histoprog.cohort.grid import fault, some
from histoprog.cohort.levels import plain_spelling
from histoprog.cohort.rows import SheetRow, is_missing
from histoprog.cohort.table import Table, column_name
from histoprog.cohort.values import Marks, marks_of, parse_number
from histoprog.formats.model import Kind

UNKNOWN = "unknown"
_NUMERAL = re.compile(r"[-+−]?[\d.,'’ ]*\d(e[-+]?\d+)?", re.IGNORECASE)
_WITH_A_UNIT = re.compile(r"[-+−]?\d[\d.,]* ?([^\d\s.,]+)")
_MOST_CODES = 9


@dataclass(frozen=True)
class Cell:
    where: str
    patient: str
    text: str
    marks: Marks
    in_sheet: bool


@dataclass
class ClinicalReader:
    tables: list[Table]
    rows: list[SheetRow]
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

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
        self.problems += self._misuses(column, asked_by)
        cells = self._cells(column)
        numeric = kind == "number" if kind else are_numbers([cell.text for cell in cells])
        numeric &= column != "site"
        # Of two spellings, the same one wins in any order of the rows.
        texts = sorted({cell.text for cell in cells}, reverse=True)
        plain = {text: text if numeric else plain_spelling(text) for text in texts}
        spelling = {plain[text]: text for text in texts}
        values: dict[str, float | str] = {}
        first: dict[str, Cell] = {}
        sites: dict[str, set[str]] = defaultdict(set)
        for cell in cells:
            try:
                if why := fault(column, cell.text):
                    raise ValueError(why)
                text = spelling[plain[cell.text]]
                value = parse_number(text, cell.marks) if numeric else text
            except ValueError as error:
                self.problems.append(f'{cell.where}: "{column}" {error}')
                continue
            earlier = first.setdefault(cell.patient, cell)
            if column == "site":
                # Slides from two hospitals are no mistake. Their patient has a site of both.
                sites[cell.patient].add(text)
                values[cell.patient] = " + ".join(sorted(sites[cell.patient]))
            elif values.setdefault(cell.patient, value) != value:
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

    def of_slides(self, column: str) -> Iterator[tuple[SheetRow, Cell]]:
        """Each slide with its own cell, and with its patient's in the clinical table."""
        cells = defaultdict(list)
        for cell in self._cells(column):
            if why := fault(column, cell.text):
                self.problems.append(f'{cell.where}: "{column}" {why}')
            else:
                cells[cell.patient].append(cell)
        for row in self.rows:
            own = cells[str(row.patient_id)]
            yield from ((row, c) for c in own if c.where == row.where or not c.in_sheet)

    def _misuses(self, column: str, asked_by: str) -> Iterator[str]:
        for table in self.tables:
            if (count := table.columns.count(column)) > 1:
                yield f'{table.name}: {count} columns are named "{column}". Keep one.'
            outcomes = [name for p in ("time", "end", "event") for name in table.chosen.get(p, [])]
            if asked_by == "--covariates" and column in {*outcomes, "time", "event"}:
                yield f'--covariates has "{column}", which is the outcome. Remove it.'

    def _cells(self, column: str) -> list[Cell]:
        patients = {row.patient_id for row in self.rows}
        # A sheet without outcomes need not name its patients, and an array's row never does.
        implied = defaultdict(list)
        for row in self.rows:
            implied[row.where].append(str(row.patient_id))
        cells = []
        for table in self.tables:
            texts = [line.cells.get(column, "") for line in table.lines]
            marks = marks_of(texts, table.delimiter)
            is_sheet = table is self.tables[0]
            for line, text in zip(table.lines, texts, strict=True):
                named = [line.cells.get("patient_id", "")]
                for patient in implied.get(line.where, named) if is_sheet else named:
                    if patient in patients and not is_missing(column, text):
                        tidy = " ".join(text.split())
                        cells.append(Cell(line.where, patient, tidy, marks, is_sheet))
        return cells

    def _labels(self) -> dict[str, str]:
        """A patient's slides may differ in label."""
        labels: dict[str, set[str]] = {}
        for row in self.rows:
            if row.label:
                labels.setdefault(str(row.patient_id), set()).add(row.label)
        return {patient: " + ".join(sorted(own)) for patient, own in sorted(labels.items())}


def are_numbers(texts: list[str]) -> bool:
    """Many values such as `65 years` or `40%` are numbers too, and are refused for their unit."""
    numerals = sum(bool(_NUMERAL.fullmatch(text)) for text in texts)
    units = Counter(found[1] for found in map(_WITH_A_UNIT.fullmatch, set(texts)) if found)
    return 2 * numerals >= len(texts) or max(units.values(), default=0) > _MOST_CODES


# The patients that `--subgroups` names: `stage`, `stage=I|II` or `age<65`.

_COMPARISONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_MOST_NUMBERS = 6
_MOST_LEVELS = 100


def read_subgroups(wanted: str, reader: ClinicalReader) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for rule in filter(None, map(str.strip, wanted.split(","))):
        try:
            found |= _subgroups(rule, reader)
        except ValueError as error:
            reader.problems.append(f"--subgroups has {rule}, but {error}.")
    return found


def _subgroups(rule: str, reader: ClinicalReader) -> Iterator[tuple[str, list[str]]]:
    column, sign, wanted = map(
        str.strip, [*re.split("(<=|>=|<|>|=)", rule, maxsplit=1), "", ""][:3]
    )
    values = reader.read(column, "--subgroups", "number" if sign in _COMPARISONS else None)
    texts = {p: v if isinstance(v, str) else f"{v:g}" for p, v in values.items()}
    numbers = {p: v for p, v in values.items() if not isinstance(v, str)}
    levels = [v if isinstance(v, str) else f"{v:g}" for v in sorted(set(values.values()))]
    if sign in _COMPARISONS:
        if not re.fullmatch(r"-?\d+(\.\d+)?", wanted):
            raise ValueError(f'"{wanted}" is no number. Write it as in age<65')
        yield rule, [p for p, v in numbers.items() if _COMPARISONS[sign](v, float(wanted))]
    elif sign and values:
        chosen = {level.strip().casefold(): level for level in wanted.split("|")}
        if absent := sorted(chosen.keys() - {level.casefold() for level in levels}):
            raise ValueError(f'nobody has "{chosen[absent[0]]}". The column holds {some(levels)}')
        yield rule, [p for p, text in texts.items() if text.casefold() in chosen]
    elif numbers and len(levels) > _MOST_NUMBERS:
        cut = median(numbers.values())
        yield f"{column}<={cut:g}", [p for p, v in numbers.items() if v <= cut]
        yield f"{column}>{cut:g}", [p for p, v in numbers.items() if v > cut]
    elif len(levels) > _MOST_LEVELS:
        raise ValueError(f"that column has {len(levels)} values. Name some, as in {column}=a|b")
    else:
        for level in levels:
            yield f"{column}={level}", [p for p, text in texts.items() if text == level]
