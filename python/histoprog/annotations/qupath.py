"""Read QuPath's GeoJSON: a collection, a list, one feature or a bare geometry."""

from collections.abc import Iterator
from typing import Any

from histoprog.annotations.outline import Outline, ring

_DETECTIONS = ("detection", "cell", "tile", "tmacore", "tma_core", "root")


def read_qupath(node: Any, names: tuple[str, ...] = ()) -> Iterator[Outline]:
    match node:
        case list():
            for member in node:
                yield from read_qupath(member, names)
        case {"features": members} | {"geometries": members}:
            yield from read_qupath(members, names)
        case {"geometry": geometry}:
            properties = node.get("properties") or {}
            if geometry is not None and _kind(node, properties) not in _DETECTIONS:
                yield from read_qupath(geometry, _names(properties))
        case {"type": "Polygon", "coordinates": rings}:
            yield Outline(names, [ring(each) for each in rings])
        case {"type": "MultiPolygon", "coordinates": polygons}:
            yield from (Outline(names, [ring(each) for each in rings]) for rings in polygons)
        case {"type": "Point" | "MultiPoint" | "LineString" | "MultiLineString"}:
            pass
        case _:
            raise ValueError("This is not GeoJSON.")


def _kind(feature: dict[str, Any], properties: dict[str, Any]) -> str:
    """QuPath 0.2 gave it as the ID, such as PathCellObject, and 0.3 as object_type."""
    kind = properties.get("objectType") or properties.get("object_type") or feature.get("id")
    return str(kind).removeprefix("Path").removesuffix("Object").lower()


def _names(properties: dict[str, Any]) -> tuple[str, ...]:
    """The class, such as "Tumor: Positive", with its base. Failing that, the object's name."""
    match properties.get("classification"):
        case {"name": str(name)} | str(name):
            return name, name.partition(":")[0]
        case {"names": [str(base), *rest]}:
            return ": ".join([base, *rest]), base
        case _:
            return (str(properties.get("name") or ""),)
