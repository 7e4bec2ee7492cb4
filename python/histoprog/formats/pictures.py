"""Pictures of slides and tiles, what the viewer is made from, and tiles for QuPath."""

import io
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from histoprog.formats.arrays import Flags, Floats, Integers, Pixels
from histoprog.formats.files import Document, Record, atomically, create_hdf5, open_hdf5
from histoprog.formats.masks import MaskHeader
from histoprog.seeding import generator


def write_picture(path: Path, pixels: Pixels, quality: int = 90) -> None:
    with atomically(path) as draft:
        Image.fromarray(pixels).save(draft, quality=quality, compress_level=3)


def read_picture(path: Path) -> Pixels:
    with Image.open(path) as image:
        return np.array(image)


def scale_bar_length(most: float) -> float:
    """The longest that fits of 1, 2 or 5 times a power of ten."""
    decade = 10.0 ** math.floor(math.log10(most))
    return max(step * decade for step in (1, 2, 5) if step * decade <= most)


# JPEG pictures of single tiles, so that cohort stages never need to open a slide.

_CROPS_PER_SLIDE = 48


class Caption(Record):
    key: str
    row: int
    """The tile's row as it was embedded, before any was dropped."""
    cluster: int | None = None
    distance: float | None = None
    """To the cluster's centroid."""
    neighbour: int | None = None
    doubt: float = 0
    """The next nearest cluster, and the ratio of the two distances: 1 on their border."""
    place: tuple[int, int, int] | None = None
    plane: tuple[int, int] | None = None
    """The tile's corner and side, and its slide's width and height, in level-0 pixels."""
    side_um: float | None = None
    relevance: float | None = None
    kind: str | None = None
    """What QC took it for."""


class _Captions(Document):
    captions: list[Caption]


@dataclass(frozen=True)
class Crop:
    caption: Caption
    jpeg: bytes


def pictured_rows(key: str, tiles: int) -> Flags:
    """Which of a slide's tiles are kept as pictures, for the galleries."""
    return generator(0, "crops", key).permutation(tiles) < _CROPS_PER_SLIDE


def to_jpeg(tile: Pixels) -> bytes:
    encoded = io.BytesIO()
    Image.fromarray(tile).save(encoded, "JPEG", quality=85)
    return encoded.getvalue()


def write_crops(path: Path, crops: list[Crop]) -> None:
    with create_hdf5(path, _Captions(captions=[crop.caption for crop in crops])) as file:
        for number, crop in enumerate(crops):
            file[str(number)] = np.frombuffer(crop.jpeg, np.uint8)


def read_crops(path: Path) -> list[Crop]:
    with open_hdf5(path) as file:
        captions = _Captions.from_hdf5(file).captions
        return [Crop(caption, file[str(n)][:].tobytes()) for n, caption in enumerate(captions)]


# What the report's slide viewer is made from.


class Zoom(Document):
    """`<key>.json`, beside the overview `<key>.jpg` and the pieces `<key>/<column>_<row>.jpg`."""

    slide: MaskHeader
    piece_side: int
    """In level-0 pixels."""
    pieces: list[tuple[int, int]]


class _Sides(Document):
    sides: dict[str, int]


Placed = tuple[int, Integers]
"""A tile's side, and a row of x, y and cluster for each tile."""


def write_assignments(path: Path, slides: dict[str, Placed]) -> None:
    with create_hdf5(path, _Sides(sides={key: side for key, (side, _) in slides.items()})) as file:
        for key, (_, rows) in slides.items():
            file[key] = rows


def read_assignments(path: Path, keys: set[str]) -> dict[str, Placed]:
    with open_hdf5(path) as file:
        sides = _Sides.from_hdf5(file).sides
        return {key: (sides[key], file[key][:]) for key in keys & sides.keys()}


# Tiles for QuPath.

_TILE_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]])


def write_tiles(
    path: Path,
    slide: MaskHeader,
    coords: Integers,
    side: int,
    classes: Sequence[str],
    colours: Mapping[str, Sequence[int]],
    measurements: Mapping[str, Floats] | None = None,
) -> None:
    """A square at each level-0 corner, with its class, that class's RGB and its measurements.

    A measurement of NaN is left out. QuPath draws many detections quickly, but few annotations.
    """
    # QuPath counts from the corner of the scanned area, in the file's own pixels.
    corners = coords - np.array(slide.slide_origin)
    features = []
    for row, (corner, name) in enumerate(zip(corners, classes, strict=True)):
        values = {key: float(column[row]) for key, column in (measurements or {}).items()}
        properties = {
            "objectType": "detection",
            "classification": {"name": name, "color": [int(part) for part in colours[name]]},
            "measurements": {key: round(v, 4) for key, v in values.items() if math.isfinite(v)},
        }
        ring = np.rint((corner + side * _TILE_CORNERS) / (1, slide.slide_stretch)).astype(int)
        geometry = {"type": "Polygon", "coordinates": [ring.tolist()]}
        features.append({"type": "Feature", "geometry": geometry, "properties": properties})
    with atomically(path) as draft:
        draft.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
