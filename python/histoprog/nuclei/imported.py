"""Nuclei that another tool found, with their types: as GeoJSON, HoVer-Net's JSON or a mask."""

import json
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import cv2
import numpy as np
from PIL import Image

from histoprog.errors import HistoprogError
from histoprog.formats.arrays import Floats, Integers
from histoprog.formats.masks import MaskHeader, corner_of
from histoprog.nuclei.population import borders
from histoprog.nuclei.segmentation import keep_labels

_MASKS = (".png", ".tif", ".tiff")
_FORMATS = "GeoJSON, HoVer-Net's JSON, or a PNG or TIFF in which each nucleus has its own number"
_LARGEST_UM = 50
_USUAL_UM = (2, 25)
"""The median nucleus is never narrower or wider than this."""
_FINE_BITS = 4


class SegmentationError(HistoprogError):
    """The message is for users."""


class _Outline(NamedTuple):
    ring: Floats
    kind: str


@dataclass(frozen=True)
class Segmentation:
    """One scan's nuclei, in level-0 pixels."""

    name: str
    rings: list[Floats]
    kinds: list[str]
    mpp: float

    @classmethod
    def read(cls, path: Path, slide: MaskHeader) -> Self:
        """`slide` is the scan, or any core of it."""
        try:
            reader = _from_mask if path.suffix.lower() in _MASKS else _from_json
            outlines = reader(path, slide)
        except (OSError, ValueError, TypeError, KeyError, IndexError, AttributeError) as error:
            raise SegmentationError(
                f"The segmentation {path.name} cannot be read ({error}). Give {_FORMATS}."
            ) from None
        if not outlines:
            raise SegmentationError(
                f"The segmentation {path.name} holds no nuclei. Export the detections themselves."
            )
        rings, kinds = map(list, zip(*outlines, strict=True))
        found = cls(path.name, rings, kinds, slide.slide_mpp)
        width = np.median([np.ptp(ring, axis=0).mean() for ring in rings[:5000]]) * found.mpp
        if not _USUAL_UM[0] <= width <= _USUAL_UM[1]:
            raise SegmentationError(
                f"The nuclei of {path.name} would be {width:.2g} µm wide. "
                "Give the outlines of nuclei, in the pixels of the slide at full resolution."
            )
        return found

    @cached_property
    def _starts(self) -> Floats:
        return np.array([ring[0] for ring in self.rings])

    @cached_property
    def _downwards(self) -> tuple[Integers, Floats]:
        order = self._starts[:, 1].argsort(kind="stable")
        return order, self._starts[order, 1]

    def draw(self, corner: Integers, side: int, px: int) -> tuple[Integers, list[str]]:
        """The mask of a square of the scan, and the type of each nucleus in it."""
        reach, (order, depths) = _LARGEST_UM / self.mpp, self._downwards
        top, bottom = depths.searchsorted([corner[1] - reach, corner[1] + side + reach])
        band = order[top:bottom]
        near = band[np.abs(self._starts[band, 0] - corner[0] - side / 2) < side / 2 + reach]
        mask = np.zeros((px, px), np.int32)
        for label, row in enumerate(near.tolist(), 1):
            ring = (self.rings[row] - corner) * (px / side) - 0.5
            # OpenCV also fills the pixels that the outline only passes through.
            outwards = ring - ring.mean(axis=0)
            ring -= 0.4 * outwards / np.linalg.norm(outwards, axis=1, keepdims=True).clip(min=1)
            fine = np.rint(ring * 2**_FINE_BITS).astype(np.int32)
            cv2.fillPoly(mask, [fine], label, shift=_FINE_BITS)
        seen = np.bincount(mask.ravel(), minlength=len(near) + 1) > 0
        return keep_labels(mask, seen), [self.kinds[row] for row in near[seen[1:]]]


def _from_mask(path: Path, slide: MaskHeader) -> list[_Outline]:
    """It spans the whole slide, at any scale."""
    if slide.core:
        raise ValueError("a mask cannot be placed on an array")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            mask = np.asarray(image)
    except Image.DecompressionBombError:
        raise ValueError("a mask this large does not fit in memory") from None
    if mask.ndim != 2 or mask.min() < 0 or len(np.unique(mask)) == 2:
        raise ValueError("its nuclei are not numbered")
    scale = np.array([slide.slide_width, slide.slide_height]) / mask.shape[::-1]
    if not np.isclose(scale[0], scale[1], rtol=0.02):
        raise ValueError("it has not the shape of its slide")
    mask = mask.astype(np.int32)
    traced = borders(keep_labels(mask, np.bincount(mask.ravel()) > 0))
    return [_Outline(_through_edges(border[:, 0]) * scale, "") for border in traced]


def _through_edges(border: Floats | Integers) -> Floats:
    """A traced border runs through the centres of a nucleus's last pixels."""
    outwards = border - border.mean(axis=0)
    lengths = np.linalg.norm(outwards, axis=1, keepdims=True).clip(min=1)
    return np.asarray(border + 0.5 + 0.45 * outwards / lengths)


def _from_json(path: Path, slide: MaskHeader) -> list[_Outline]:
    with path.open(encoding="utf-8-sig") as file:
        whole = json.load(file, object_hook=_compact)
    if isinstance(whole, dict) and "nuc" in whole:
        # HoVer-Net counts the pixels of the magnification that it worked at.
        mag = whole.get("mag")
        scale = 2.0 ** round(np.log2(10 / mag / slide.slide_mpp)) if mag else 1
        return [_Outline(ring * scale, kind) for [(ring, kind)] in whole["nuc"].values()]
    # QuPath counts from the corner of the scanned area, in the file's own pixels.
    origin = np.add(slide.slide_origin, corner_of(slide.core))
    features = whole["features"] if isinstance(whole, dict) else whole
    outlines = (outline for feature in features for outline in feature)
    return [_Outline(ring * (1, slide.slide_stretch) + origin, kind) for ring, kind in outlines]


def _compact(node: dict[str, Any]) -> Any:
    """Make each object its outlines as soon as it is parsed, since a slide has millions."""
    if "contour" in node:
        kind = node.get("type")
        return [_Outline(_through_edges(_ring(node["contour"])), "" if kind is None else str(kind))]
    if "geometry" not in node:
        return node
    properties = node.get("properties") or {}
    geometry = node.get("nucleusGeometry") or node["geometry"] or {}
    parts: Any = geometry.get("coordinates")
    polygons: Any = {"Polygon": [parts], "MultiPolygon": parts}.get(geometry.get("type", "")) or []
    named = properties.get("classification") or ""
    if isinstance(named, dict):
        named = named.get("name") or ": ".join(named.get("names", []))
    rings = (_ring(polygon[0]) for polygon in polygons if polygon)
    # The region that cells were sought in is exported with them. CellViT has one for each type.
    is_region = properties.get("objectType") == "annotation" and len(polygons) == 1
    return (
        [] if is_region and _is_wide(polygons[0][0]) else [_Outline(r, str(named)) for r in rings]
    )


def _is_wide(points: Any) -> bool:
    return bool(np.ptp(_ring(points), axis=0).max() > 250)


def _ring(points: Any) -> Floats:
    ring = np.array(points, np.float32)[:, :2]
    if not (np.abs(ring) < 1e7).all():
        raise ValueError("a coordinate is no number of pixels")
    return ring
