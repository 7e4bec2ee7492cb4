"""From the scan of a tissue microarray to numbered cores, their table and their picture."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.spatial import KDTree

from histoprog.cohort.grid import some
from histoprog.cohort.table import Line, TableError, read_table
from histoprog.cohort.values import Marks, marks_of, parse_number
from histoprog.formats.arrays import Flags, Floats, Pixels
from histoprog.formats.files import write_table
from histoprog.formats.masks import PixelClass
from histoprog.formats.tma import LARGEST_UM, Core, Orientation
from histoprog.slides.qc import classify_pixels
from histoprog.slides.tissue import blank, grow, near_tissue
from histoprog.slides.tma_discs import View, core_radius, find_discs
from histoprog.slides.tma_fitting import CORRECT, Fit, fit_map, possible_markers
from histoprog.slides.tma_lattice import Lattice, arrange
from histoprog.slides.tma_map import ArrayError, CoreMap, Position, core_name, line_number

# cores.csv, as written and as given back.

_COLUMNS = ("row", "column", "x", "y", "radius", "present")
_LENGTHS = ("x", "y", "radius")
_PRESENT = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "yes", "y"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "no", "n"), False),
}


def write_cores(path: Path, cores: Sequence[Core], patients: Mapping[str, str] | None) -> None:
    columns = [*_COLUMNS, "name", *(["patient_id"] if patients else [])]
    rows = (
        dict(core, present=int(core.present), name=core.name)
        | {"patient_id": (patients or {}).get(core.name)}
        for core in cores
    )
    write_table(path, columns, rows)


def read_cores(path: Path, name: str, core_map: CoreMap) -> list[Core]:
    try:
        table = read_table(path, name, ("row",), (*_COLUMNS, "patient_id"))
    except TableError as error:
        raise ArrayError(str(error)) from None
    if lacking := [column for column in _COLUMNS if column not in table.columns]:
        raise ArrayError(
            f'{name} has no column "{lacking[0]}". Start from the cores.csv that was written, '
            "and keep its columns."
        )
    lengths = (line.cells.get(column, "") for line in table.lines for column in _LENGTHS)
    marks = marks_of(lengths, table.delimiter)
    problems, cores = list(table.problems), dict[str, Core]()
    for line in table.lines:
        try:
            core = _core_of_line(line, marks, core_map)
        except ValueError as error:
            problems.append(f"{line.where}: {error}")
            continue
        twin = cores.get(core.name)
        if twin and twin.present and core.present:
            problems.append(f"{line.where}: core {core.name} is listed twice. Renumber one.")
        elif core.present or not twin:
            cores[core.name] = core
    if problems or not cores:
        raise ArrayError(*problems or [f"{name} lists no core. Start from the written cores.csv."])
    return sorted(cores.values(), key=lambda core: (core.row, core.column))


def _core_of_line(line: Line, marks: Marks, core_map: CoreMap) -> Core:
    cells = {column: line.cells.get(column, "") for column in (*_COLUMNS, "patient_id")}
    row, column = line_number(cells["row"]), line_number(cells["column"])
    if not (row and column):
        raise ValueError(
            f'"row" and "column" are "{cells["row"]}" and "{cells["column"]}". Count both from 1, '
            "as the map does."
        )
    present = _PRESENT.get(cells["present"].casefold())
    if present is None:
        raise ValueError(f'"present" is "{cells["present"]}". Write 1 or 0.')
    lengths = []
    for name in _LENGTHS:
        if present and not cells[name]:
            raise ValueError(f'"{name}" is empty. Give it in pixels, or set "present" to 0.')
        try:
            lengths.append(parse_number(cells[name] or "0", marks))
        except ValueError as error:
            why = str(error).replace(", or leave it empty", "")
            raise ValueError(f'"{name}" {why}') from None
    x, y, radius = lengths
    if present and radius <= 0:
        raise ValueError(f'"radius" is {cells["radius"]}. Give it in pixels of the full image.')
    mapped = core_map.patients.get((row, column), "")
    # A spreadsheet drops leading zeros.
    if present and cells["patient_id"].lstrip("0") not in ("", mapped.lstrip("0")):
        raise ValueError(
            f'"patient_id" is "{cells["patient_id"]}", but {core_map.name} has "{mapped}" there. '
            'Only the map names patients: correct it, or "row" and "column", or empty the cell.'
        )
    return Core(row=row, column=column, x=x, y=y, radius=radius, present=present)


# From a scan, and perhaps its map, to numbered cores.

_MARGIN = 1.05


@dataclass(frozen=True)
class Dearrayed:
    cores: list[Core]
    labels: dict[str, str] = field(default_factory=dict)
    """What the map has at each core, by name."""
    against: set[str] = field(default_factory=set)
    """The names of the cores that contradict the map."""
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def find_lattices(view: View, core_um: float | None) -> list[Lattice]:
    return arrange(find_discs(view.tissue, core_radius(view, core_um)))


def as_found(lattice: Lattice, scale: Floats) -> list[Core]:
    """Numbered from the top left of the scan. A radius stops short of the next core."""
    present = lattice.fill > 0
    radii = np.full(present.shape, _MARGIN * lattice.radius)
    centres = lattice.centres[present]
    room = KDTree(centres).query(centres, 2)[0][:, 1] / 2
    radii[present] = np.clip(room, 0.7 * lattice.radius, _MARGIN * lattice.radius)
    return [
        _core(
            (i + 1, j + 1),
            lattice.centres[i, j] * scale,
            radii[i, j] * scale[0],
            bool(present[i, j]),
        )
        for i, j in np.ndindex(present.shape)
    ]


def with_map(
    lattices: list[Lattice], scale: Floats, core_map: CoreMap, orientation: Orientation | None
) -> Dearrayed:
    try:
        fit = fit_map(lattices, core_map, orientation)
    except ArrayError as error:
        problem = f"{error} Check the map, or {CORRECT}."
        return Dearrayed(as_found(lattices[0], scale), problems=[problem])
    return _renumbered(as_found(fit.placement.lattice, scale), fit, core_map)


def _map_labels(core_map: CoreMap) -> dict[str, str]:
    return {core_name(at): text for at, text in (core_map.patients | core_map.controls).items()}


def _renumbered(found: list[Core], fit: Fit, core_map: CoreMap) -> Dearrayed:
    """Tissue that cannot be placed for certain goes to nobody.

    A refused fit is numbered too, so that the table, if given back, means what the overlay shows.
    """
    lattice, filled = fit.placement.lattice, core_map.filled
    cores: dict[Position, Core] = {}
    astray, scraps = [], lattice.unplaced
    under = fit.placement.positions.reshape(-1, 2).tolist()
    doubtful = lattice.astray | possible_markers(fit.placement, core_map)
    flags = zip((lattice.sure & ~doubtful).flat, doubtful.flat, strict=True)
    for core, (row, column), (sure, off) in zip(found, under, flags, strict=True):
        present = bool(sure or (core.present and not off and (row, column) in filled))
        if row and column:
            update = {"row": row, "column": column, "present": present}
            cores[row, column] = core.model_copy(update=update)
        if off and (row, column) in filled:
            astray.append(core_name((row, column)))
        elif core.present and not present:
            scraps += 1
    # A line that is wholly lost is only drawn, so a plane through the others is close enough.
    known = np.array([(*at, 1) for at in cores])
    plane = np.linalg.lstsq(known, [(core.x, core.y) for core in cores.values()])[0]
    radius = max(core.radius for core in found)
    for at in filled - set(cores):
        cores[at] = _core(at, np.array([*at, 1]) @ plane, radius, False)
    notes = []
    if astray:
        notes.append(
            f"Left out, as the tissue lies between two places or apart from the block: "
            f'{some(astray)}. To keep such a core, set its "present" to 1 in cores.csv, and give '
            'that file as "tma_cores".'
        )
    if scraps:
        notes.append(f"Pieces of tissue left out, as they are at no core of the map: {scraps}.")
    against = {core.name for at, core in cores.items() if core.present and at not in filled}
    problems = [fit.problem] if fit.problem else []
    ordered = [cores[at] for at in sorted(cores)]
    return Dearrayed(ordered, _map_labels(core_map), against, problems, notes)


def _core(at: Position, centre: Floats, radius: float, present: bool) -> Core:
    x, y, radius = (round(float(length), 1) for length in (*centre, radius))
    return Core(row=at[0], column=at[1], x=x, y=y, radius=radius, present=bool(present))


# Check cores that a person has numbered against the map and the scan.

_MIN_TISSUE = 0.05
_MIN_RADIUS_UM = 50


def as_corrected(cores: list[Core], name: str, core_map: CoreMap, view: View) -> Dearrayed:
    labels = _map_labels(core_map)
    present = [core for core in cores if core.present]
    if not present:
        return Dearrayed(cores, labels, problems=[f'{name} has no core with "present" set to 1.'])
    width, height = view.size
    mpp = view.mpp / view.scale[0]
    in_pixels = "Give x, y and radius in pixels of this scan at its full size."
    bare = [core for core in present if _tissue_share(core, view) < _MIN_TISSUE]
    unmapped = [core for core in present if core.name not in labels]
    checks = {
        f'{core_map.name} has nothing at {{cores}}. Correct the map, or "row" and "column", or set '
        '"present" to 0.': unmapped,
        f"the scan is {width} × {height} pixels, and does not hold {{cores}}. {in_pixels}": [
            core for core in present if not (0 <= core.x <= width and 0 <= core.y <= height)
        ],
        f"no core is of the size given for {{cores}}. {in_pixels}": [
            core for core in present if not _MIN_RADIUS_UM <= core.radius * mpp <= LARGEST_UM / 2
        ],
        "{cores} cover the same tissue. Correct x, y or radius.": _overlapping(present),
        # A few may be too pale to detect, which is one reason to correct the table.
        f"the scan shows no tissue at {{cores}}. Is it this array's table? {in_pixels}": (
            bare if len(bare) > 0.25 * len(present) else []
        ),
    }
    problems = [
        f"{name}: {text.replace('{cores}', some([core.name for core in wrong]))}"
        for text, wrong in checks.items()
        if wrong
    ]
    against = {core.name for wrong in checks.values() for core in wrong}
    return Dearrayed(cores, labels, against, problems)


def _overlapping(cores: list[Core]) -> list[Core]:
    centres = [(core.x, core.y) for core in cores]
    distances = KDTree(centres).query(centres, 2)[0][:, 1]
    return [core for core, gap in zip(cores, distances, strict=True) if gap < core.radius]


def _tissue_share(core: Core, view: View) -> float:
    centre, reach = np.array([core.x, core.y]), 0.7 * core.radius
    corners = np.clip([centre - reach, centre + reach] / view.scale, 0, max(view.tissue.shape))
    (left, top), (right, bottom) = corners.astype(int)
    square = view.tissue[top : bottom + 1, left : right + 1]
    return float(square.sum() / max(square.size, 1))


# A picture of an array, with each core's name and patient.

_RADIUS_PX, _LONGEST_SIDE_PX, _MIN_WIDTH_PX, _FOOTER_PX = 36, 4000, 760, 56
_FOUND, _ABSENT, AGAINST, _INK = (0, 114, 178), (150, 150, 150), (215, 25, 0), (20, 20, 20)
_LEGEND = {"core": _FOUND, "no core, or left out": _ABSENT, "contradicts the map": AGAINST}


def draw_array(view: View, result: Dearrayed) -> Pixels:
    radius = max(float(np.median([core.radius for core in result.cores])), 1)
    zoom = min(_RADIUS_PX / radius, _LONGEST_SIDE_PX / max(view.size))
    width, height = (max(1, round(side * zoom)) for side in view.size)
    picture = blank(view.picture, _shown(view, result))
    page = Image.new("RGB", (max(width, _MIN_WIDTH_PX), height + _FOOTER_PX), "white")
    page.paste(Image.fromarray(picture).resize((width, height), Image.Resampling.BICUBIC))
    draw = ImageDraw.Draw(page)

    def write(x: float, y: float, text: str, colour: tuple[int, int, int]) -> None:
        size = min(14, 14 * 2.1 * _RADIUS_PX / max(font.getlength(text), 1))
        shrunk = ImageFont.load_default(max(8, int(size)))
        draw.text((x, y), text, colour, shrunk, "mm", stroke_width=2, stroke_fill="white")

    font = ImageFont.load_default(14)
    assert isinstance(font, ImageFont.FreeTypeFont)
    for core in result.cores:
        x, y, r = core.x * zoom, core.y * zoom, min(core.radius * zoom, width)
        if not (0 <= x <= width and 0 <= y <= height and r > 0):
            continue
        wrong = core.name in result.against
        colour = AGAINST if wrong else _FOUND if core.present else _ABSENT
        draw.circle((x, y), r, outline=colour, width=6 if wrong else 2 if core.present else 1)
        label = result.labels.get(core.name, "")
        write(x, y - 8 * bool(label), core.name, colour)
        write(x, y + 8, label, _INK if core.present else _ABSENT)

    draw.rectangle((0, height, page.width, page.height), "white")
    x = 18.0
    for text, colour in _LEGEND.items():
        draw.circle((x, height + 16), 7, outline=colour, width=2)
        draw.text((x + 13, height + 16), text, _INK, font, "lm")
        x += 40 + font.getlength(text)
    if result.problems:
        text = "NOT ACCEPTED. This is what cores.csv would mean if it were given back unchanged."
        draw.text((10, height + 40), text, AGAINST, font, "lm")
    return np.array(page)


def _shown(view: View, result: Dearrayed) -> Flags:
    """Tissue, and the place of each core, since the palest are too faint for QC. Never a label."""
    labels = classify_pixels(view.picture, view.mpp)
    places = np.zeros(labels.shape, np.uint8)
    for core in result.cores:
        x, y, radius = np.array([core.x, core.y, 1.5 * core.radius]) / view.scale[[0, 1, 0]]
        cv2.circle(places, (round(x), round(y)), round(radius), 1, cv2.FILLED)
    # Wide enough that the gaps do not spell out the writing.
    written = grow(labels == PixelClass.PEN_ON_GLASS, 600, view.mpp)
    return np.asarray(near_tissue(labels, view.mpp) | ((places > 0) & ~written))
