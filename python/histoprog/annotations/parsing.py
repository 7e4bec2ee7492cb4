"""Open an annotation file of any format, within limits."""

import codecs
import json
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import ParseError

from defusedxml import DefusedXmlException, ElementTree

from histoprog.annotations.outline import AnnotationError, Outline
from histoprog.annotations.qupath import read_qupath
from histoprog.annotations.xml_formats import read_aperio, read_asap

MAX_BYTES = 100_000_000
MAX_POLYGONS = 100_000
MAX_VERTICES = 2_000_000

_MALFORMED = (ParseError, ValueError, TypeError, KeyError, AttributeError, OverflowError)
_FORMATS = "QuPath GeoJSON, Aperio XML or ASAP XML"


def parse(path: Path) -> tuple[list[Outline], bool]:
    """The outlines, and whether they are counted from the corner of the scanned area."""
    try:
        found, from_bounds = _outlines(_text(path))
        outlines, polygons, vertices = [], 0, 0
        for outline in found:
            outlines.append(outline)
            polygons += max(1, len(outline.rings))
            vertices += sum(map(len, outline.rings))
            _check(polygons, MAX_POLYGONS, "polygons")
            _check(vertices, MAX_VERTICES, "vertices")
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
    _check(path.stat().st_size, MAX_BYTES, "bytes")
    raw = path.read_bytes()
    # Each of these becomes an object in memory, whether or not it is a vertex.
    _check(sum(map(raw.count, b"[{<")) // 2, MAX_VERTICES, "vertices")
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252")


def _outlines(text: str) -> tuple[Iterator[Outline], bool]:
    if not text.lstrip().startswith("<"):
        return read_qupath(json.loads(text)), True
    root = ElementTree.fromstring(text.lstrip())
    if root.tag == "ASAP_Annotations":
        return read_asap(root), False
    if root.tag == "Annotations":
        return read_aperio(root), True
    raise ValueError("This XML is of another kind.")


def _check(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise AnnotationError(
            f"The annotation file has more than the limit of {limit:,} {what}. "
            "Export the annotations without the cells, or simplify their outlines."
        )
