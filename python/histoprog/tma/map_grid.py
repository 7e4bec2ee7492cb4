"""Tell the cores of a map that is drawn as a grid from its titles and headings."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from histoprog.cohort.grid import Grid, GridError
from histoprog.tma.core_map import Position, is_blank, is_control, line_number
from histoprog.tma.errors import some

Cells = NDArray[np.object_]
MOST_LINES = 300
_UNSURE = (
    ": its first {} could be headings or patients ({}). Head both the rows and the columns, one "
    'with A, B, C and one with 1, 2, 3, or list the cores as "row", "column" and "patient_id".'
)


@dataclass(frozen=True)
class Layout:
    rows: list[int | None]
    columns: list[int | None]
    cells: dict[Position, str]
    notes: list[str]


def grid_layout(grid: Grid, name: str, controls: Collection[str]) -> Layout:
    cells = _cells(grid)
    top = next((n for n in range(len(cells)) if _heads(cells, n)), None)
    below = cells[0 if top is None else top + 1 :]
    captions = _captions(below, controls)
    skipped = [*cells[: top or 0].flat, *below[captions].flat]
    below[captions] = ""
    first = int((below != "").any(axis=0).argmax())
    over = None if top is None else cells[top]
    if over is not None:
        repeats = (below == over)[:, first + 1 :].all(axis=1)
        below[repeats & np.isin(below[:, first], ["", over[first]])] = ""
    corner = "" if over is None else over[first]

    side, body = below[:, first].copy(), below[:, first + 1 :].copy()
    has_corner = over is not None and line_number(corner) is None
    has_side = _is_run(side, 1 if has_corner else 2) and (over is None or has_corner)
    if has_side:
        unheaded = True if over is None else over[first + 1 :] == ""
        body[:, (body == side[:, None]).all(axis=0) & unheaded] = ""
    else:
        body = below[:, first:]
    heads = None if over is None else over[first + has_side :]
    if heads is not None and not has_side and _like_ids(heads, body):
        raise GridError(_UNSURE.format("row", some([text for text in heads if text])))
    if heads is None and has_side and _like_ids(side, body):
        if _counts_from_one(side):
            raise GridError(_UNSURE.format("column", some([text for text in side if text])))
        has_side, body = False, below[:, first:]

    rows, columns = _numbers(side if has_side else None, body), _numbers(heads, body.T)
    found = {
        (row, column): body[i, j]
        for i, row in enumerate(rows)
        for j, column in enumerate(columns)
        if row and column
    }
    titles = [f'"{text}"' for text in dict.fromkeys(skipped) if text]
    notes = [f"In {name}, {some(titles)} is read as a title."] if titles else []
    return Layout(rows, columns, found, notes)


def _cells(grid: Grid) -> Cells:
    rows = grid.read()
    width = max(max(n for n, text in enumerate(row, 1) if text) for row in rows.values())
    if max(width, *rows) > MOST_LINES:
        raise GridError(
            f' has more than {MOST_LINES} rows or columns, and no column "patient_id". Keep only '
            "the map, or name the columns of a list."
        )
    cells = np.full((max(rows), width), "", object)
    for number, row in rows.items():
        cells[number - 1, : len(row)] = row[:width]
    for numbers, places in grid.merged:
        block = cells[numbers.start - 1 : numbers.stop - 1, places.start : places.stop]
        block[:] = block[:1, :1] if block.size else ""
    return cells


def _heads(cells: Cells, number: int) -> bool:
    """Whether a row runs A, B, C or 1, 2, 3, with at most titles above and a corner before it."""
    row, below = cells[number], cells[number + 1 :]
    texts = [text for text in row if text]
    shapes = {
        _shape(text) for text in _patients(below.ravel()) if text.isdigit() or not line_number(text)
    }
    if any(sum(_shape(text) in shapes for text in set(above)) > 1 for above in cells[:number]):
        return False
    labels = texts[1:] if texts and line_number(texts[0]) is None else texts
    if not _is_run(labels, 2) or not (below != "").any():
        return False
    if labels != texts and not _is_run(below[:, list(row).index(texts[0])], 1):
        return False
    return _counts_from_one(labels) or not _like_ids(labels, below[:, row != ""])


def _is_run(line: Sequence[str] | Cells, least: int) -> bool:
    """A run may go backwards, leave out a letter such as I, or start again in each sector."""
    texts = [text for text in line if text]
    numbers = [number for number in map(line_number, texts) if number is not None]
    if len(numbers) < max(least, len(texts)) or len({text[-1].isdigit() for text in texts}) > 1:
        return False
    steps = [b - a for a, b in pairwise(numbers) if b != numbers[0] or a == b]
    return set(steps) <= {1, 2} or set(steps) <= {-1, -2}


def _counts_from_one(line: Sequence[str] | Cells) -> bool:
    texts = [text for text in line if text]
    return any(line_number(end) in (0, 1) and end[:2] != "00" for end in (texts[0], texts[-1]))


def _like_ids(line: Sequence[str] | Cells, body: Cells) -> bool:
    """Whether a run is written as most of the map's cells are: as numbers, or as letters."""
    text = [text for text in line if text][-1]
    if not (text.isdigit() or (text.isalpha() and len(text) < 3)):
        return False
    kind = r"\d+" if text.isdigit() else "[A-Za-z]{1,2}"
    cells = _patients(body.ravel())
    return 2 * sum(bool(re.fullmatch(kind, cell)) for cell in cells) >= len(cells)


def _captions(cells: Cells, controls: Collection[str]) -> list[int]:
    """The rows with few texts, of which none is written like those of the full rows."""
    texts = [{text for text in row if text} for row in cells]
    many = min(max(map(len, texts)), max(3, max(map(len, texts)) // 2))
    usual = [text for row in texts if len(row) >= many for text in row]
    shapes = {_shape(text) for text in _patients(usual)}

    def is_core(text: str) -> bool:
        return _shape(text) in shapes or is_blank(text) or is_control(text, controls)

    return [n for n, row in enumerate(texts) if len(row) < many and not any(map(is_core, row))]


def _patients(cells: Iterable[str]) -> list[str]:
    return [cell for cell in cells if not (is_blank(cell) or is_control(cell, ()))]


def _shape(text: str) -> str:
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d_]+", "a", text))


def _numbers(headings: Cells | None, body: Cells) -> list[int | None]:
    """By the headings if they tell every line apart, and otherwise by counting the lines."""
    used = (body != "").any(axis=1)
    if headings is not None:
        numbers = [line_number(text) for text in headings]
        needed = [n for n, text, full in zip(numbers, headings, used, strict=True) if text or full]
        if all(needed) and len(set(needed)) == len(needed):
            return numbers
        used |= headings != ""
    return [n if full else None for n, full in enumerate(used, 1 - int(used.argmax()))]
