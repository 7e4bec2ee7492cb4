"""The cells that QuPath, inForm or another program has found."""

import math
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import compress, islice
from pathlib import Path

import numpy as np

from histoprog.cohort.grid import GridError, filled, stream_columns, text_grids
from histoprog.cohort.values import Marks, marks_of, parse_number
from histoprog.formats.arrays import Floats
from histoprog.spatial.cell_columns import (
    Columns,
    Labels,
    fields_of,
    find_columns,
    is_header,
    of_one_image,
    phenotype_of,
)
from histoprog.spatial.cells import Cells, CellsError
from histoprog.spatial.sections import Canvas

_ROWS_AT_ONCE = 20_000
_FARTHEST = 1e9

_Row = tuple[int, tuple[str, ...]]
"""Its number from 1; then x, y and the labels."""


def read_cells(
    path: Path,
    name: str,
    mpp: float | None,
    image: str | None,
    canvas: Canvas | None = None,
    *,
    shared: bool = False,
) -> Cells:
    """Read the cells of the section whose file is called `image`.

    With that image's `canvas`, cells outside it are refused, and inForm's microns can be placed.
    """
    try:
        # A byte that is not UTF-8 does no harm in a unit or in a column that is not used.
        grid, header, columns = find_columns(text_grids(path, "replace"))
        rows = stream_columns(path, grid, header, [columns.x, columns.y, *columns.labels])
        cells, fields = _cells(rows, columns, grid.delimiter, image, shared)
        if (farthest := np.abs(cells.points).max(initial=0)) > _FARTHEST:
            raise GridError(f" has a cell at {farthest:g}, which is on no slide. Remove its row.")
        points = _of_a_field(cells.points, columns, mpp, canvas)
        on_stage = columns.inform and points is None and image is None
        if points is None:
            points = _in_pixels(cells.points, columns, mpp, image, canvas)
        else:
            _check_field(points, fields, image, canvas)
        if canvas:
            points = points + canvas.scanned_from if columns.from_scanned else points
            _check_inside(points, canvas, image)
    except GridError as error:
        raise CellsError(f"{name}{error}") from None
    except OSError as error:
        raise CellsError(f"{name} cannot be opened: {error.strerror}.") from None
    return Cells(points, cells.phenotypes, on_stage)


def _cells(
    rows: Iterator[_Row], columns: Columns, delimiter: str, image: str | None, shared: bool
) -> tuple[Cells, set[str]]:
    """The image's cells, and the names of their fields.

    Millions of rows have few combinations of labels, and each of those is read once.
    """
    codes: dict[tuple[str, ...], int | None] = {}
    kinds: list[tuple[Labels, str]] = []
    points, coded, marks = [], [], None
    while chunk := list(islice(rows, _ROWS_AT_ONCE)):
        kept = []
        for row in chunk:
            if (texts := row[1][2:]) not in codes:
                kind = _kind(row, columns)
                codes[texts] = len(kinds) if kind else None
                kinds += [kind] if kind else []
            # An empty row has the labels of a cell without a phenotype.
            if (code := codes[texts]) is not None and "".join(row[1]).strip():
                kept.append(row)
                coded.append(code)
        if kept:
            positions = [text.strip() for _, cells in kept for text in cells[:2]]
            marks = marks or marks_of(positions, delimiter)
            points.append(_numbers(positions, marks, kept, columns))
    if not coded:
        raise GridError(" holds no cells. Export the cells or detections, and not annotations.")
    present, indices = np.unique(coded, return_inverse=True)
    labels, phenotypes = zip(*(kinds[code] for code in present), strict=True)
    own = of_one_image(labels, columns, image, shared)
    chosen = np.array(own)[indices]
    cells = Cells(np.concatenate(points)[chosen], np.array(phenotypes, object)[indices[chosen]])
    return cells, fields_of(list(compress(labels, own)), columns)


def _kind(row: _Row, columns: Columns) -> tuple[Labels, str] | None:
    number, cells = row
    texts = next(filled([list(cells)]), (0, [""] * len(cells)))[1]
    if is_header(texts[:2]):
        if not columns.images:
            raise GridError(
                f", row {number}: repeats the header, as if several images' tables were joined. "
                'Keep one image\'s cells, or add a column "Image".'
            )
        return None
    labels = dict(zip(columns.labels, texts[2:], strict=True))
    phenotype = phenotype_of(labels, columns)
    return (labels, phenotype) if phenotype else None


def _numbers(texts: list[str], marks: Marks, rows: list[_Row], columns: Columns) -> Floats:
    if len(marks.decimal) == 1 and not marks.thousands:
        (mark,) = marks.decimal
        with suppress(ValueError):
            # Exchanging the two marks makes the other one an error.
            swapped = (text.replace(".", "?").replace(",", ".") for text in texts)
            numbers = np.fromiter(map(float, texts if mark == "." else swapped), float)
            if np.isfinite(numbers).all():
                return numbers.reshape(-1, 2)
    numbers = np.empty(len(texts))
    for index, text in enumerate(texts):
        try:
            numbers[index] = parse_number(text, marks)
        except ValueError as error:
            column = columns.names[(columns.x, columns.y)[index % 2]]
            why = str(error).replace("leave it empty", "remove the row")
            if not text:
                why = "is empty. Remove the row, or give the table of cells if this is a summary."
            raise GridError(f', row {rows[index // 2][0]}: "{column}" {why}') from None
    return numbers.reshape(-1, 2)


def _of_a_field(
    points: Floats, columns: Columns, mpp: float | None, canvas: Canvas | None
) -> Floats | None:
    """In pixels, if the points count from the corner of one of inForm's fields."""
    if not columns.inform:
        return None
    return _field_pixels(points, mpp, canvas) if columns.microns else points


def _in_pixels(
    points: Floats, columns: Columns, mpp: float | None, image: str | None, canvas: Canvas | None
) -> Floats:
    if not columns.microns:
        return points
    if mpp is None:
        raise GridError(
            " has positions in µm, but the section's scale is not known. Give its µm/px: "
            '"if_mpp" in a samplesheet, or --mpp for `histoprog cells`.'
        )
    if canvas and canvas.recorded_mpp and not math.isclose(canvas.recorded_mpp, mpp, rel_tol=1e-3):
        raise GridError(
            f" has positions in µm, which may rest on the image's recorded {canvas.recorded_mpp:g} "
            f"µm/px or on the given {mpp:g}. Export them in pixels."
        )
    return _from_stage(points, mpp, image, canvas) if columns.inform else points / mpp


def _check_inside(points: Floats, canvas: Canvas, image: str | None) -> None:
    outside = ~canvas.holds(points)
    if outside.any():
        x, y = points[outside][0]
        raise GridError(
            f" has {outside.sum():,} of its {len(points):,} cells outside {image or 'the image'}, "
            f"which is {canvas.width:,} × {canvas.height:,} px: one is at x = {x:.0f}, "
            f"y = {y:.0f}. Check that the table is this image's, and the image's µm/px."
        )


# Where inForm's cells lie on an image. Its tables and phenoptr's do not state their origin.
#
# inForm writes whole pixels of one field, or microns on the scanner's stage. phenoptr turns those
# pixels into microns under the same headers, but adds the field's place on the stage only if it is
# given the image. Otherwise it divides by 2 px/µm, or by the scale that it is told.

_PHENOPTR_PX_PER_UM = 2
_ROUNDING = 0.01
_WIDEST_FIELD_PX = 12_000
_LEAST_INSIDE = 0.9
_CENTRE = re.compile(r"\[(\d+),(\d+)\]")
"""In a field's name: its centre on the stage, in µm."""
_MOST_OFF_CENTRE_UM = 20
_TO_THE_STAGE = (
    "read the table in phenoptr with pixels_per_micron = 'auto', and give what it writes"
)


def _field_pixels(microns: Floats, mpp: float | None, canvas: Canvas | None) -> Floats | None:
    """The pixels that phenoptr made these microns from, or None if they count from the stage."""
    # Whole microns are whole pixels at many scales, so they show nothing.
    telling = not _whole(microns)
    if mpp and canvas and canvas.origin_um:
        staged = (microns - canvas.origin_um) / mpp
        if canvas.holds(staged).mean() < _LEAST_INSIDE:
            telling = True
        elif _whole(staged):
            return None
    scales = [_PHENOPTR_PX_PER_UM, *([1 / mpp, max(round(1 / mpp), 1)] if mpp else [])]
    for pixels in (microns * scale for scale in scales if telling):
        inside = canvas is None or canvas.holds(pixels).all()
        if inside and _whole(pixels) and pixels.max() < _WIDEST_FIELD_PX:
            return pixels.round()
    return None


def _from_stage(microns: Floats, mpp: float, image: str | None, canvas: Canvas | None) -> Floats:
    if image is None:
        return microns / mpp
    if not (canvas and canvas.origin_um):
        raise GridError(
            f" has inForm's positions in µm on the scanner's stage, and where {image} lies on "
            "the stage is not known. Give the image as the scanner or inForm wrote it, or "
            "export the table in pixels."
        )
    return np.asarray((microns - canvas.origin_um) / mpp)


def _check_field(
    pixels: Floats, fields: Collection[str], image: str | None, canvas: Canvas | None
) -> None:
    """Pixels of a field would fit on any other field, and in the corner of the whole scan."""
    if len(fields) > 1:
        raise GridError(
            f" holds {len(fields)} fields, each counted from its own corner. Give one field's "
            f"cells with its _component_data.tif, or {_TO_THE_STAGE}."
        )
    centre = _CENTRE.search("".join(fields))
    if not (centre and image and canvas) or centre[0] in image:
        return
    half = np.array([canvas.width, canvas.height]) / 2
    if canvas.origin_um and any(canvas.origin_um) and canvas.recorded_mpp:
        middle = canvas.origin_um + half * canvas.recorded_mpp
        other = np.abs(middle - np.array(centre.groups(), float)).max() > _MOST_OFF_CENTRE_UM
    else:
        other = _CENTRE.search(image) or (pixels < half).all()
    if other:
        raise GridError(
            f" counts from the corner of the field {centre[0]}, and {image} is not that field. "
            f"Give the field's own _component_data.tif, or with the whole scan {_TO_THE_STAGE}."
        )


def check_landmarks(cells: Floats, landmarks: Floats, name: str) -> None:
    """Without an image, only landmarks that also count from the stage can place its cells."""
    if (
        (cells.min(axis=0) > landmarks.max(axis=0)) | (cells.max(axis=0) < landmarks.min(axis=0))
    ).any():
        raise CellsError(
            f"{name} counts from a corner of the scanner's stage, and its cells lie apart from the "
            'landmarks. Give the image that the landmarks were marked on, as "if_image".'
        )


def _whole(numbers: Floats) -> bool:
    return bool(np.abs(numbers - numbers.round()).max() < _ROUNDING)
