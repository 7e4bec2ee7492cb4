"""CSV tables for people."""

import csv
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from histoprog.artefacts.files import Record, atomically

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    with atomically(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)


def write_records(path: Path, kind: type[Record], records: Iterable[Record]) -> None:
    write_table(path, list(kind.model_fields), map(dict, records))


def _cell(value: object) -> object:
    """Keep a spreadsheet from running a user's text as a formula."""
    if isinstance(value, float) and math.isnan(value):
        return None
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
