"""Read the XML of Aperio ImageScope and of ASAP."""

from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element

import numpy as np

from histoprog.annotations.outline import Outline, ring
from histoprog.artefacts.arrays import Floats

_FREEHAND, _RECTANGLE, _ELLIPSE = "0", "1", "2"
_ASAP_AREAS = ("polygon", "spline", "rectangle")
_ANGLES = np.linspace(0, 2 * np.pi, 180, endpoint=False)
_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_SQUARE = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])


def read_aperio(root: Element) -> Iterator[Outline]:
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
            yield Outline((*names, region.get("Text", "")), [points], number, negative)


def read_asap(root: Element) -> Iterator[Outline]:
    parents = {group.get("Name"): group.get("PartOfGroup") for group in root.iter("Group")}
    for annotation in root.iterfind("Annotations/Annotation"):
        if annotation.get("Type", "polygon").lower() in _ASAP_AREAS:
            groups, group = [], annotation.get("PartOfGroup")
            while group and group != "None" and group not in groups:
                groups.append(group)
                group = parents.get(group)
            vertices = sorted(annotation.iter("Coordinate"), key=lambda v: int(v.get("Order", 0)))
            yield Outline(tuple(groups), [_points(vertices)])


def _layer_names(layer: Element) -> list[str]:
    """ImageScope lists an unnamed layer by its number, and people name it in its attribute."""
    names = [layer.get("Name", "")]
    for attribute in layer.iterfind("Attributes/Attribute"):
        name = attribute.get("Name", "")
        names.append(attribute.get("Value") or ("" if name == "Description" else name))
    return names if any(names) else [f"Layer {layer.get('Id', '')}"]


def _points(vertices: Iterable[Element]) -> Floats:
    # Both programs write decimal commas where the computer's language has them.
    return ring([[float(v.attrib[axis].replace(",", ".")) for axis in "XY"] for v in vertices])
