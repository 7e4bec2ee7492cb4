"""Pairs of points that a person has marked on an H&E and on its section."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from histoprog.cohort.table import TableError, read_table
from histoprog.cohort.values import marks_of, parse_number
from histoprog.formats.arrays import Flags, Floats

_FEWEST_LANDMARKS = 3
_MOST_LANDMARKS = 2000
_COLUMNS = ("x", "y", "if_x", "if_y")
_NARROWEST = 0.03
_SUMMARY = re.compile(
    r"(grand |sub-?)?(totals?|sums?|count|means?|averages?|avg|median|m(in|ax)(imum)?|st?d):?",
    re.IGNORECASE,
)
"""How spreadsheets and ImageJ label the rows that they add below the measurements."""


@dataclass(frozen=True)
class Landmarks:
    """Rows of x and y, in each image's level-0 pixels."""

    he: Floats
    section: Floats

    def only(self, chosen: Flags) -> "Landmarks":
        return Landmarks(self.he[chosen], self.section[chosen])

    @property
    def suffice(self) -> bool:
        """Whether they are enough, and off one line, to tell a section from its mirror image."""
        if len(self.he) < _FEWEST_LANDMARKS:
            return False
        spreads = (np.linalg.svdvals(each - each.mean(axis=0)) for each in (self.he, self.section))
        return all(narrow > _NARROWEST * wide for wide, narrow in spreads)


def read_landmarks(path: Path) -> Landmarks:
    """Raises TableError, with the remedy."""
    # A pair that is listed twice would vouch for itself when it is left out.
    pairs = np.unique(_without_total(read_points(path, _COLUMNS)), axis=0)
    landmarks = Landmarks(pairs[:, :2], pairs[:, 2:])
    if not _FEWEST_LANDMARKS <= len(pairs) <= _MOST_LANDMARKS:
        raise TableError(
            f"{path.name} has {len(pairs):,} different landmarks, but a fit takes from "
            f"{_FEWEST_LANDMARKS} to {_MOST_LANDMARKS:,}. Mark six or more, spread over the tissue."
        )
    if not landmarks.suffice:
        raise TableError(
            f"{path.name}: the landmarks lie on one line, which leaves the fit open. "
            "Add some on each side of it."
        )
    return landmarks


def _without_total(rows: Floats) -> Floats:
    """A spreadsheet's row of sums often has no label, and may show them rounded."""
    if len(rows) <= _FEWEST_LANDMARKS:
        return rows
    return np.asarray(rows[(np.abs(2 * rows - rows.sum(axis=0)) > 0.5).any(axis=1)])


def read_points(path: Path, columns: tuple[str, ...]) -> Floats:
    """These columns of a table, as numbers, without the rows that are labelled as summaries."""
    table = read_table(path, path.name, columns, columns)
    problems = table.problems + [
        f'{table.name} has no column "{column}". It needs {", ".join(columns)}, in level-0 pixels.'
        for column in columns
        if column not in table.columns
    ]
    lines = [line for line in table.lines if not any(map(_SUMMARY.fullmatch, line.cells.values()))]
    rows = {line.where: [line.cells.get(name, "") for name in columns] for line in lines}
    rows = {} if problems else {where: row for where, row in rows.items() if any(row)}
    marks = marks_of((text for row in rows.values() for text in row), table.delimiter)
    numbers = []
    for where, row in rows.items():
        for column, text in zip(columns, row, strict=True):
            try:
                numbers.append(parse_number(text, marks))
            except ValueError as error:
                why = str(error).replace("leave it empty", "delete the row")
                problems.append(f'{where}: "{column}" {why}')
    if problems:
        raise TableError("\n".join(problems))
    return np.reshape(numbers, (-1, len(columns)))
