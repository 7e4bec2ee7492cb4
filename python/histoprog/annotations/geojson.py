"""Write tiles for QuPath."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from histoprog.artefacts.arrays import Floats, Integers
from histoprog.artefacts.files import atomically
from histoprog.artefacts.mask import MaskHeader

_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]])


def write_tiles(
    path: Path,
    slide: MaskHeader,
    coords: Integers,
    side: int,
    classes: Sequence[str],
    colours: Mapping[str, Sequence[int]],
    measurements: Mapping[str, Floats] | None = None,
    kind: Literal["detection", "annotation"] = "detection",
) -> None:
    """A square at each level-0 corner, with its class, that class's RGB and its measurements.

    A measurement of NaN is left out. QuPath draws many detections quickly, but few annotations.
    """
    # QuPath counts from the corner of the scanned area.
    corners = coords - np.array(slide.slide_origin)
    features = []
    for row, (corner, name) in enumerate(zip(corners, classes, strict=True)):
        values = {key: float(column[row]) for key, column in (measurements or {}).items()}
        properties = {
            "objectType": kind,
            "classification": {"name": name, "color": [int(part) for part in colours[name]]},
            "measurements": {key: round(v, 4) for key, v in values.items() if math.isfinite(v)},
        }
        geometry = {"type": "Polygon", "coordinates": [(corner + side * _SQUARE).tolist()]}
        features.append({"type": "Feature", "geometry": geometry, "properties": properties})
    with atomically(path) as draft:
        draft.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
