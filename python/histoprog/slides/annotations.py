"""Read the regions that QuPath, Aperio, ASAP or NDP.view marked, and keep those of a mask."""

import codecs
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import numpy as np
import shapely
from defusedxml import DefusedXmlException, ElementTree
from shapely import Geometry, Polygon, STRtree

from histoprog.cohort.grid import some
from histoprog.formats.arrays import Flags, Floats, Pixels
from histoprog.formats.masks import ARTEFACTS, ON_GLASS, PixelClass
from histoprog.slides.formats import GlassCentre

_FARTHEST_PX = 1e9
_EVERYWHERE = shapely.box(-_FARTHEST_PX, -_FARTHEST_PX, _FARTHEST_PX, _FARTHEST_PX)
"""Beyond any vertex."""
_UNCLASSIFIED = "unclassified"


class AnnotationError(Exception):
    """The annotation cannot be used. The message is for users."""


@dataclass(frozen=True)
class _Outline:
    names: tuple[str, ...]
    """Any of these chooses it. Blank ones do not count."""
    rings: list[Floats]
    """The x and y of its border, and then of each hole."""
    layer: int = 0
    negative: bool = False
    """It is cut out of the outlines of its layer."""
    ignored: bool = False
    """Its class is one that QuPath leaves out of an analysis."""


def _vertices(vertices: object) -> Floats:
    points = np.array(vertices, np.float64)
    if points.size == 0:
        return np.empty((0, 2))
    if points.ndim != 2 or points.shape[1] < 2 or not (np.abs(points) < _FARTHEST_PX).all():
        raise ValueError("Vertices are pairs of finite numbers.")
    return points[:, :2]


# The area that an outline encloses, however it was drawn.

_MAX_SELF_CROSSINGS = 20_000
_EDGES_AT_A_TIME = 64


def _enclosed(outlines: list[_Outline], everything: list[_Outline]) -> Geometry:
    """The union of `outlines`, less their layers' negative ones among `everything`.

    A layer of negative outlines alone cuts every layer. An island inside a negative one is kept.
    """
    negatives = [each for each in everything if each.negative]
    cuts = STRtree([_area(each) for each in negatives])
    drawn_on = {each.layer for each in everything if not each.negative}
    areas = []
    for outline in outlines:
        area = _area(outline)
        holes = [
            cuts.geometries[index]
            for index in cuts.query(area)
            if negatives[index].layer == outline.layer or negatives[index].layer not in drawn_on
        ]
        holes = [hole for hole in holes if not shapely.contains_properly(hole, area)]
        areas.append(shapely.difference(area, shapely.union_all(holes)) if holes else area)
    return shapely.union_all(areas)


def _area(outline: _Outline) -> Geometry:
    border, *holes = [_inside(each) for each in outline.rings] or [Polygon()]
    return shapely.difference(border, shapely.union_all(holes)) if holes else border


def _inside(ring: Floats) -> Geometry:
    if len(ring) < 3:
        return Polygon()
    polygon = Polygon(np.vstack([ring, ring[:1]]))
    if polygon.is_valid:
        return polygon
    _check_crossings(ring)
    # Unlike the default method, this keeps what a hand-drawn line circles twice.
    return shapely.make_valid(polygon, method="structure", keep_collapsed=False)


def _check_crossings(ring: Floats) -> None:
    """Repair takes time and memory for each crossing, and a scribble has millions."""
    edges = np.asarray(shapely.linestrings(np.stack([ring, np.roll(ring, 1, axis=0)], axis=1)))
    tree, twice = STRtree(edges), 0
    for start in range(0, len(edges), _EDGES_AT_A_TIME):
        twice += tree.query(edges[start : start + _EDGES_AT_A_TIME], "crosses").shape[1]
        if twice > 2 * _MAX_SELF_CROSSINGS:
            raise AnnotationError(
                "An outline in the annotation file crosses itself more than the limit of "
                f"{_MAX_SELF_CROSSINGS:,} times. Draw it again."
            )


# Read QuPath's GeoJSON: a collection, a list, one feature or a bare geometry.

_DETECTIONS = ("detection", "cell", "tile", "tmacore", "tma_core", "root")


def is_ignored(name: str) -> bool:
    """QuPath ignores a class that ends in an asterisk, such as "Ignore*" or "Tumor: Fold*"."""
    return any(part.strip().endswith("*") for part in name.split(":"))


def _read_qupath(
    node: Any, names: tuple[str, ...] = (), ignored: bool = False
) -> Iterator[_Outline]:
    match node:
        case list():
            for member in node:
                yield from _read_qupath(member, names, ignored)
        case {"features": members} | {"geometries": members}:
            yield from _read_qupath(members, names, ignored)
        case {"geometry": geometry}:
            properties = node.get("properties") or {}
            if geometry is not None and _kind(node, properties) not in _DETECTIONS:
                classes, name = _classes(properties), str(properties.get("name") or "")
                yield from _read_qupath(geometry, classes or (name,), any(map(is_ignored, classes)))
        case {"type": "Polygon", "coordinates": rings}:
            yield _Outline(names, [_vertices(each) for each in rings], ignored=ignored)
        case {"type": "MultiPolygon", "coordinates": polygons}:
            for rings in polygons:
                yield _Outline(names, [_vertices(each) for each in rings], ignored=ignored)
        case {"type": "Point" | "MultiPoint" | "LineString" | "MultiLineString"}:
            pass
        case _:
            raise ValueError("This is not GeoJSON.")


def _is_of_whole_plane(content: Any) -> bool:
    """TRIDENT and GrandQC, unlike QuPath, count from OpenSlide's corner."""
    match content:
        case {"features": [{"properties": {"tissue_id": _} | {"class_id": _}}, *_]}:
            return True
    return False


def _kind(feature: dict[str, Any], properties: dict[str, Any]) -> str:
    """QuPath 0.2 gave it as the ID, such as PathCellObject, and 0.3 as object_type."""
    kind = properties.get("objectType") or properties.get("object_type") or feature.get("id")
    return str(kind).removeprefix("Path").removesuffix("Object").lower()


def _classes(properties: dict[str, Any]) -> tuple[str, ...]:
    """The class, such as "Tumor: Positive", with its base."""
    match properties.get("classification"):
        case {"name": str(name)} | str(name):
            return name, name.partition(":")[0]
        case {"names": [str(base), *rest]}:
            return ": ".join([base, *rest]), base
        case _:
            return ()


# Read the XML of Aperio ImageScope, of ASAP and of Hamamatsu's NDP.view.

_FREEHAND, _RECTANGLE, _ELLIPSE = "0", "1", "2"
_ASAP_AREAS = ("polygon", "spline", "rectangle")
_ANGLES = np.linspace(0, 2 * np.pi, 180, endpoint=False)
_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_SQUARE = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])


def _read_aperio(root: Element) -> Iterator[_Outline]:
    for number, layer in enumerate(root.iterfind("Annotation")):
        names = _layer_names(layer)
        for region in layer.iterfind("Regions/Region"):
            kind = region.get("Type", _FREEHAND)
            points = _points(region.iterfind("Vertices/Vertex"))
            if kind not in (_FREEHAND, _RECTANGLE, _ELLIPSE) or len(points) < 2:
                continue
            if kind == _ELLIPSE or (kind == _RECTANGLE and len(points) == 2):
                low, high = points.min(axis=0), points.max(axis=0)
                points = (
                    low + high + (high - low) * (_CIRCLE if kind == _ELLIPSE else _SQUARE)
                ) / 2
            negative = region.get("NegativeROA") == "1"
            yield _Outline((*names, region.get("Text", "")), [points], number, negative)


def _read_asap(root: Element) -> Iterator[_Outline]:
    parents = {group.get("Name"): group.get("PartOfGroup") for group in root.iter("Group")}
    for annotation in root.iterfind("Annotations/Annotation"):
        if annotation.get("Type", "polygon").lower() in _ASAP_AREAS:
            groups, group = [], annotation.get("PartOfGroup")
            while group and group != "None" and group not in groups:
                groups.append(group)
                group = parents.get(group)
            vertices = sorted(annotation.iter("Coordinate"), key=lambda v: int(v.get("Order", 0)))
            yield _Outline(tuple(groups), [_points(vertices)])


def _read_ndpa(root: Element, centre: GlassCentre | None) -> Iterator[_Outline]:
    """Its unit is nanometres from the centre of the glass."""
    if centre is None:
        raise AnnotationError(
            "An .ndpa file counts from the centre of the glass, and this slide does not record "
            "where that is. Give the NDPI or VMS slide that it was drawn on."
        )
    for view in root.iterfind("ndpviewstate"):
        for shape in view.iterfind("annotation"):
            if shape.get("type") == "circle":
                x, y, radius = _numbers(shape, "x", "y", "radius")
                points = _vertices(radius * _CIRCLE + (x, y))
            elif shape.get("type") == "freehand" and shape.findtext("closed", "").strip() != "0":
                points = _vertices([_numbers(at, "x", "y") for at in shape.iterfind("*/point")])
            else:
                continue
            title = view.findtext("title", "").strip() or _UNCLASSIFIED
            yield _Outline((title, shape.get("color", "")), [points / centre[2:] + centre[:2]])


def _numbers(element: Element, *tags: str) -> list[float]:
    return [float(element.findtext(tag, "")) for tag in tags]


def _layer_names(layer: Element) -> list[str]:
    """ImageScope lists an unnamed layer by its number, and people name it in its attribute."""
    names = [layer.get("Name", "")]
    for attribute in layer.iterfind("Attributes/Attribute"):
        name = attribute.get("Name", "")
        names.append(attribute.get("Value") or ("" if name == "Description" else name))
    return names if any(names) else [f"Layer {layer.get('Id', '')}"]


def _points(vertices: Iterable[Element]) -> Floats:
    # Both programs write decimal commas where the computer's language has them.
    return _vertices([[float(v.attrib[axis].replace(",", ".")) for axis in "XY"] for v in vertices])


# Open an annotation file of any format, within limits.

_MAX_BYTES = 100_000_000
_MAX_POLYGONS = 100_000
_MAX_VERTICES = 2_000_000

_MALFORMED = (ParseError, ValueError, TypeError, KeyError, AttributeError, OverflowError)
_FORMATS = "QuPath GeoJSON, Aperio XML, ASAP XML or NDPA"


def _read_outlines(path: Path, centre: GlassCentre | None) -> tuple[list[_Outline], bool]:
    """The outlines, and whether they are counted from the corner of the scanned area."""
    try:
        found, from_bounds = _outlines(_text(path), centre)
        outlines, polygons, vertices = [], 0, 0
        for outline in found:
            outlines.append(outline)
            polygons += max(1, len(outline.rings))
            vertices += sum(map(len, outline.rings))
            _check(polygons, _MAX_POLYGONS, "polygons")
            _check(vertices, _MAX_VERTICES, "vertices")
    except DefusedXmlException as error:
        raise AnnotationError(
            f"The annotation file declares unsafe XML entities. Export it as {_FORMATS}."
        ) from error
    except (*_MALFORMED, RecursionError) as error:
        raise AnnotationError(
            f"The annotation file is damaged, or is not {_FORMATS}. Export it again, uncompressed."
        ) from error
    return outlines, from_bounds


def _text(path: Path) -> str:
    _check(path.stat().st_size, _MAX_BYTES, "bytes")
    raw = path.read_bytes()
    # Each of these becomes an object in memory, whether or not it is a vertex.
    _check(sum(map(raw.count, b"[{<")) // 2, _MAX_VERTICES, "vertices")
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252")


def _outlines(text: str, centre: GlassCentre | None) -> tuple[Iterator[_Outline], bool]:
    if not text.lstrip().startswith("<"):
        content = json.loads(text)
        return _read_qupath(content), not _is_of_whole_plane(content)
    root = ElementTree.fromstring(text.lstrip())
    if root.tag == "ASAP_Annotations":
        return _read_asap(root), False
    if root.tag == "Annotations":
        return _read_aperio(root), True
    if root.tag == "annotations":
        return _read_ndpa(root, centre), False
    raise ValueError("This XML is of another kind.")


def _check(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise AnnotationError(
            f"The annotation file has more than the limit of {limit:,} {what}. "
            "Export the annotations without the cells, or simplify their outlines."
        )


# The regions that an annotation file asks to keep.

_MOST_LISTED, _LONGEST_NAME = 20, 60
_FRAME = "Region*"
"""QuPath ignores this class too, but people draw it around what interests them."""


def read_annotations(
    path: Path,
    classes: Sequence[str] | None = None,
    origin: tuple[int, int] = (0, 0),
    stretch: float = 1,
    centre: GlassCentre | None = None,
) -> Geometry:
    """The area of the chosen classes, or of all, in level-0 pixels. It is valid and not empty.

    A class written as "-name" is cut out, and so is one that QuPath ignores, unless it is chosen by
    its starred name. The other arguments are the slide's.
    """
    everything, from_bounds = _read_outlines(path, centre)
    drawn = [each for each in everything if not each.negative]
    choices = [name.strip() for name in classes or []]
    wanted = [name for name in choices if name and not name.startswith("-")]
    unwanted = [name[1:] for name in choices if name.startswith("-")]
    asked = set(map(id, _named(drawn, list(filter(is_ignored, wanted)))))
    ignored = [each for each in drawn if each.ignored and id(each) not in asked]
    usable = [each for each in drawn if not each.ignored or id(each) in asked]
    chosen = _named(usable, wanted) if wanted else usable
    if wanted and drawn and not chosen:
        held = [name for outline in drawn for name in _names(outline)]
        raise AnnotationError(
            f"The annotation file has no region of the class {_listed(wanted, ' or ')}. "
            f"Its classes are {_listed(held, ', ')}."
        )
    frames = _named(ignored, [_FRAME])
    if frames and not chosen:
        raise AnnotationError(
            f'The annotation file keeps nothing: QuPath ignores its class "{_FRAME}". '
            f"To analyse those regions, pass --annotation_classes '{_FRAME}'."
        )
    area = _EVERYWHERE if ignored and not chosen else _enclosed(chosen, everything)
    around = {id(it) for it in frames if not shapely.contains_properly(area, _enclosed([it], []))}
    if cut := _named(drawn, unwanted) + [each for each in ignored if id(each) not in around]:
        area = shapely.difference(area, _enclosed(cut, everything))
    if not shapely.area(area) > 0:
        raise AnnotationError(
            "The annotation file encloses no region: points, lines, detections, negative regions "
            'and classes that end in "*" do not count. Draw an area and export it again.'
        )
    corner = origin if from_bounds else (0, 0)
    return shapely.transform(area, lambda points: points * (1, stretch) + corner)


def read_classes(
    path: Path, origin: tuple[int, int], stretch: float, centre: GlassCentre | None
) -> dict[tuple[str, ...], Geometry]:
    """The area of every class in level-0 pixels, by its names. There may be none."""
    everything, from_bounds = _read_outlines(path, centre)
    classes: dict[tuple[str, ...], list[_Outline]] = {}
    for outline in everything:
        if not outline.negative:
            classes.setdefault(tuple(_names(outline)), []).append(outline)
    corner = origin if from_bounds else (0, 0)
    return {
        names: shapely.transform(_enclosed(own, everything), lambda at: at * (1, stretch) + corner)
        for names, own in classes.items()
    }


def _named(outlines: list[_Outline], classes: list[str]) -> list[_Outline]:
    keys = {name.strip().casefold() for name in classes}
    return [each for each in outlines if any(name.casefold() in keys for name in _names(each))]


def _names(outline: _Outline) -> list[str]:
    return [name.strip() for name in outline.names if name.strip()] or [_UNCLASSIFIED]


def _listed(names: list[str], separator: str) -> str:
    quoted = [f'"{name[:_LONGEST_NAME]}"' for name in sorted(set(names))]
    return some(quoted, _MOST_LISTED, separator)


# Keep only the annotated part of a QC mask.

_MIN_SHARE_ON_SLIDE = 0.5


def check_on_slide(region: Geometry, width: int, height: int) -> None:
    """A region may overhang the slide, or surround it, but not mostly miss it."""
    if shapely.area(region) > _FARTHEST_PX**2 / 1000:
        # All was kept but what was drawn, so it is the holes that must lie on the slide.
        region = shapely.difference(shapely.envelope(region), region)
    on_slide = shapely.area(shapely.intersection(region, shapely.box(0, 0, width, height)))
    if on_slide < _MIN_SHARE_ON_SLIDE * min(shapely.area(region), width * height):
        left, top, right, bottom = shapely.bounds(region)
        raise AnnotationError(
            f"The annotation lies off the slide: it spans x {left:,.0f} to {right:,.0f} and "
            f"y {top:,.0f} to {bottom:,.0f}, and the slide has {width:,} × {height:,} pixels. "
            "Check that it was drawn on this slide, at full size."
        )


def restrict(labels: Pixels, region: Geometry, width: int, height: int) -> Pixels:
    """Relabel the tissue whose pixels' centres are outside `region`, so that none counts as lost.

    Ink there still spoils a tile that shows it.
    """
    tissue = np.isin(labels, (PixelClass.TISSUE, *ARTEFACTS))
    outside = tissue & ~inside(tissue, region, width, height)
    becomes = np.array([ON_GLASS.get(each, PixelClass.OUTSIDE) for each in PixelClass], np.uint8)
    return np.where(outside, becomes[labels], labels)


def inside(flags: Flags, region: Geometry, width: int, height: int) -> Flags:
    """The flagged pixels whose centres are in `region`. They span a slide of that size."""
    found, (rows, columns) = np.zeros_like(flags), flags.shape
    left, top, right, bottom = shapely.bounds(region)
    xs, ys = (np.arange(columns) + 0.5) * width / columns, (np.arange(rows) + 0.5) * height / rows
    shapely.prepare(region)
    for row in np.flatnonzero((top <= ys) & (ys <= bottom)):
        asked = flags[row] & (left <= xs) & (xs <= right)
        found[row, asked] = shapely.intersects_xy(region, xs[asked], ys[row])
    return found
