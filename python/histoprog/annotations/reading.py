"""The regions that an annotation file asks to keep."""

from collections.abc import Sequence
from pathlib import Path

import shapely
from shapely import Geometry

from histoprog.annotations.areas import enclosed
from histoprog.annotations.outline import AnnotationError, Outline
from histoprog.annotations.parsing import parse

__all__ = ["AnnotationError", "read_annotations"]

_MOST_LISTED, _LONGEST_NAME = 20, 60


def read_annotations(
    path: Path, classes: Sequence[str] | None = None, origin: tuple[int, int] = (0, 0)
) -> Geometry:
    """The area of the chosen classes, or of all, in level-0 pixels. It is valid and not empty.

    A class written as "-name" is cut out. `origin` is where the slide's scanned area starts.
    """
    everything, from_bounds = parse(path)
    drawn = [each for each in everything if not each.negative]
    choices = [name.strip() for name in classes or []]
    wanted = [name for name in choices if name and not name.startswith("-")]
    unwanted = [name[1:] for name in choices if name.startswith("-")]
    chosen = _named(drawn, wanted) if wanted else drawn
    if drawn and not chosen:
        held = [name for outline in drawn for name in _names(outline)]
        raise AnnotationError(
            f"The annotation file has no region of the class {_listed(wanted, ' or ')}. "
            f"Its classes are {_listed(held, ', ')}."
        )
    area = enclosed(chosen, everything)
    if cut := _named(drawn, unwanted):
        area = shapely.difference(area, enclosed(cut, everything))
    if not shapely.area(area) > 0:
        raise AnnotationError(
            "The annotation file encloses no region: points, lines, detections and negative "
            "regions do not count. Draw an area and export it again."
        )
    return shapely.transform(area, lambda points: points + origin) if from_bounds else area


def _named(outlines: list[Outline], classes: list[str]) -> list[Outline]:
    keys = {name.strip().casefold() for name in classes}
    return [each for each in outlines if any(name.casefold() in keys for name in _names(each))]


def _names(outline: Outline) -> list[str]:
    return [name.strip() for name in outline.names if name.strip()] or ["unclassified"]


def _listed(names: list[str], separator: str) -> str:
    distinct = sorted(set(names))
    shown = separator.join(f'"{name[:_LONGEST_NAME]}"' for name in distinct[:_MOST_LISTED])
    return shown + (f" and {more} more" if (more := len(distinct[_MOST_LISTED:])) else "")
