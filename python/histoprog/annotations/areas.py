"""The area that an outline encloses, however it was drawn."""

import numpy as np
import shapely
from shapely import Geometry, Polygon, STRtree

from histoprog.annotations.outline import AnnotationError, Outline
from histoprog.artefacts.arrays import Floats

MAX_SELF_CROSSINGS = 20_000
_EDGES_AT_A_TIME = 64


def enclosed(outlines: list[Outline], everything: list[Outline]) -> Geometry:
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


def _area(outline: Outline) -> Geometry:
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
        if twice > 2 * MAX_SELF_CROSSINGS:
            raise AnnotationError(
                "An outline in the annotation file crosses itself more than the limit of "
                f"{MAX_SELF_CROSSINGS:,} times. Draw it again."
            )
