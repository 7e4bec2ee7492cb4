"""Turn a table's lines into rows, with what only the whole column can tell."""

import re
from typing import TypeVar

from pydantic import ValidationError

from histoprog.cohort.rows import NUMBERS, PatientRow, event_code, explain, is_missing
from histoprog.cohort.table import Table

Row = TypeVar("Row", bound=PatientRow)


def parse_rows(
    table: Table, kind: type[Row], event_value: str | None
) -> tuple[list[Row], list[str]]:
    """Return the rows that are valid, and all that is wrong with the others."""
    context = {
        "event_value": event_value,
        "unsure_marks": {column: unsure_marks(table, column) for column in NUMBERS},
    }
    rows, problems = [], table.problems + _coding_problems(table, event_value)
    for line in table.lines:
        given = {name: text for name, text in line.cells.items() if not is_missing(name, text)}
        try:
            rows.append(kind.model_validate(given | {"where": line.where}, context=context))
        except ValidationError as error:
            problems += explain(line, error)
    return rows, problems


def _values(table: Table, column: str) -> list[str]:
    texts = (line.cells.get(column, "") for line in table.lines)
    return [text for text in texts if not is_missing(column, text)]


def unsure_marks(table: Table, column: str) -> set[str]:
    """The marks that could separate thousands, since no cell shows that they mark decimals."""
    decimal = re.compile(r"0([.,])\d+|\d+([.,])(?:\d{1,2}|\d{4,})")
    proofs = filter(None, map(decimal.fullmatch, _values(table, column)))
    shown = {proof[1] or proof[2] for proof in proofs}
    return {".", ","} - (shown or ({"."} if table.delimiter != ";" else set()))


def _coding_problems(table: Table, event_value: str | None) -> list[str]:
    codes = sorted(set(map(event_code, _values(table, "event"))))
    if event_value is None or len(set(codes) - {event_code(event_value)}) <= 1:
        return []
    return [
        f'{table.name}: "event" holds {", ".join(codes)}. With --event_value {event_value} '
        "it may hold that and one other value, for censoring. Correct the column or the parameter."
    ]
