"""What the columns of a cell table mean, as QuPath, inForm and others name them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import PureWindowsPath

from histoprog.cohort.grid import Grid, GridError, some
from histoprog.formats.cells import EVERY
from histoprog.slides.annotations import is_ignored
from histoprog.spatial.cells import OTHER

_FIELD = "annotationid"
"""inForm's name for a field of a whole-slide scan."""

_X = re.compile(r"(|centroid|cell(?=xposition))x(position)?(|px|pixels?|u?m|microns?)")
_PHENOTYPES = ("phenotype", "classification", "class", "celltype")
_IMAGES = ("image", "imageid", "imagename", "samplename", "sampleid", "sample", "slideid", _FIELD)
_KINDS = ("objecttype", "numdetections")


@dataclass(frozen=True)
class Columns:
    """Places in a row, counted from 0."""

    names: list[str]
    x: int
    y: int
    microns: bool
    inform: bool
    """Whether inForm made the table, so that positions count from the stage or from one field."""
    from_scanned: bool
    """Whether they count from the corner of the scanned area, as QuPath's do."""
    phenotype: int | None
    schemes: dict[int, str]
    """In place of one phenotype, inForm may have a column for each marker."""
    images: dict[str, int]
    kinds: dict[str, int]
    """What tells QuPath's annotations and TMA cores from its cells."""

    @property
    def labels(self) -> list[int]:
        """Every column in use but the position."""
        single = [] if self.phenotype is None else [self.phenotype]
        return [*single, *self.schemes, *self.images.values(), *self.kinds.values()]


def is_header(row: list[str]) -> bool:
    return bool(_positions(list(map(_key, row))))


def find_columns(grids: list[Grid]) -> tuple[Grid, int, Columns]:
    """The grid with the earliest header, that row's number, and what it names."""
    headers = [(n, grid) for grid in grids for n, row in grid.top.items() if is_header(row)]
    if not headers:
        raise GridError(
            ' has no columns of positions: "Centroid X µm" and "Centroid Y µm" from QuPath, '
            '"Cell X Position" and "Cell Y Position" from inForm, or "x" and "y" in pixels. '
            "Export the cells again with them."
        )
    number, grid = min(headers, key=itemgetter(0))
    return grid, number, _columns([name.strip(' "') for name in grid.top[number]])


def _columns(names: list[str]) -> Columns:
    keys = list(map(_key, names))

    def places(wanted: tuple[str, ...]) -> dict[str, int]:
        for key in wanted:
            if keys.count(key) > 1:
                name = names[keys.index(key)]
                raise GridError(f' has {keys.count(key)} columns named "{name}". Keep one.')
        return {key: keys.index(key) for key in wanted if key in keys}

    position = _positions(keys)[0]
    x, y = places((position[0], _y(position))).values()
    inform = position[1] == "cell"
    phenotype = next(iter(places(_PHENOTYPES).values()), None)
    schemes = {
        place: scheme[1]
        for place, name in enumerate(names)
        if (scheme := re.fullmatch(r"(?i)phenotype[\W_]+(?!confidence)(.+)", name))
        and inform
        and phenotype is None
    }
    if phenotype is None and not schemes:
        raise GridError(
            ' has no column "Phenotype", "Classification" or "Class". '
            "Classify the cells, and export them again with that column."
        )
    microns = _in_microns(position, keys, names[x], names[y])
    images, kinds = places(_IMAGES), places(_KINDS)
    frames = inform, position[1] == "centroid"
    return Columns(names, x, y, microns, *frames, phenotype, schemes, images, kinds)


def _key(name: str) -> str:
    """Only ASCII is kept, so "µm" is "m" whichever encoding has spoilt it."""
    return re.sub("[^a-z0-9]", "", name.lower())


def _y(x: re.Match[str]) -> str:
    return x[0].replace("x", "y", 1)


def _positions(keys: list[str]) -> list[re.Match[str]]:
    """The x columns that have a y. Those that state pixels come first, and bare ones last."""
    found = [x for key in keys if (x := _X.fullmatch(key)) and _y(x) in keys]
    return sorted(found, key=lambda x: (not x[3].startswith("p"), not x[3], not x[1]))


def _in_microns(position: re.Match[str], keys: list[str], x: str, y: str) -> bool:
    if unit := position[3]:
        return not unit.startswith("p")
    if position[0] == "x":
        return False
    # inForm gives one unit to all its lengths and areas, and names it in every header but these.
    microns, pixels = (any(word in key for key in keys) for word in ("micron", "pixel"))
    if position[1] != "cell" or microns == pixels:
        raise GridError(
            f' does not say whether "{x}" and "{y}" are in pixels or µm. '
            'Add " px" or " µm" to the end of both names.'
        )
    return microns


# What a row of a cell table says besides its position: its phenotype, and its image.

Labels = Mapping[int, str]
"""A row's text, by the place of its column."""

_MISSING = {"", "#n/a", "n/a", "na", "nan", "null"}
_NEGATIVE = {*_MISSING, OTHER, EVERY, "others", "none", "unclassified", "negative", "neg"}
_POSITIVE = {"positive", "pos", "+"}
_GRADES = {"Negative", "Positive", "1+", "2+", "3+"}
_CELLS = {"cell", "detection"}
_REGIONS = {"annotation", "tma core", "tile", "root", "root object", "image"}
_EXTENSION = re.compile(
    r"(_component_data)?([.,]ome)?[.,](tiff?|qptiff|btf|im3|czi|vsi|svs|ndpi|scn|mrxs|png|jpe?g)"
    r"( - .*)?$"
)


def phenotype_of(labels: Labels, columns: Columns) -> str | None:
    """None for a row that is no cell."""
    if not _is_cell({key: labels[place].casefold() for key, place in columns.kinds.items()}):
        return None
    if columns.phenotype is None:
        parts = [_positive(labels[place], marker) for place, marker in columns.schemes.items()]
    else:
        parts = [part.strip() for part in labels[columns.phenotype].split(":")]
    if any(part == "Ignore*" or part.startswith("Subcellular") for part in parts):
        return None
    if columns.from_scanned and any(map(is_ignored, parts)):
        return None
    if all(part.casefold() in _NEGATIVE for part in parts):
        return OTHER
    # QuPath writes the parts of a class in the order in which its classifiers ran.
    phenotype = ": ".join(sorted(set(parts) - {""}, key=lambda part: (part in _GRADES, part)))
    if "\ufffd" in phenotype:
        raise GridError(f' has the phenotype "{phenotype}", not in UTF-8. Save it as "CSV UTF-8".')
    return phenotype


def _is_cell(kinds: dict[str, str]) -> bool:
    """Before QuPath named the types, only annotations and cores had a count of detections."""
    kind = kinds.get("objecttype")
    if not kind:
        return kinds.get("numdetections", "") in _MISSING
    if kind not in _CELLS | _REGIONS:
        raise GridError(
            f' has the object type "{kind}", which is not one of QuPath\'s. '
            'Write "Cell" if those rows are cells, or else remove them.'
        )
    return kind in _CELLS


def _positive(value: str, marker: str) -> str:
    if value.casefold() in _NEGATIVE or (value.endswith("-") and "+" not in value):
        return ""
    return f"{marker}+" if value.casefold() in _POSITIVE else value


def of_one_image(
    rows: Sequence[Labels], columns: Columns, image: str | None, shared: bool
) -> list[bool]:
    """Which rows belong to `image`. Only a `shared` table has to name it."""
    kept, named = [True] * len(rows), False

    def names(place: int) -> list[str]:
        return sorted({row[place] for row, keep in zip(rows, kept, strict=True) if keep})

    for place in columns.images.values():
        if image and len(found := _named(names(place), image)) == 1:
            kept = [keep and row[place] in found for row, keep in zip(rows, kept, strict=True)]
            named = True
    if shared and not named:
        why = (
            f'none of its rows names "{image}"'
            if image
            else 'no "if_image" tells their cells apart'
        )
        raise GridError(f" is given for several sections, but {why}. Give each its own table.")
    for key, place in columns.images.items():
        # The fields of one scan share the stage's coordinates.
        if len(several := names(place)) > 1 and not (
            key == _FIELD and columns.inform and columns.microns
        ):
            listed = some([f'"{name}"' for name in several], 3)
            which = f'no single one is "{image}"' if image else "no image says which to take"
            raise GridError(
                f' holds the cells of {len(several)} images (column "{columns.names[place]}": '
                f"{listed}), and {which}. Export one image's cells, or give the image under the "
                "name that it has in the table."
            )
    return kept


def fields_of(rows: Sequence[Labels], columns: Columns) -> set[str]:
    """The names of inForm's fields. Without a column of their own, each is a sample."""
    places = [columns.images[key] for key in (_FIELD, "samplename") if key in columns.images]
    named = (
        {row[place] for row in rows if row[place].casefold() not in _MISSING} for place in places
    )
    return next(filter(None, named), set())


def _named(names: list[str], image: str) -> list[str]:
    """QuPath adds " - resolution #1" to a name, and inForm's x.im3 is x_component_data.tif."""
    exact = [name for name in names if name == PureWindowsPath(image).name]
    return exact or [name for name in names if _stem(name) == _stem(image)]


def _stem(name: str) -> str:
    return _EXTENSION.sub("", PureWindowsPath(name).name.casefold())
