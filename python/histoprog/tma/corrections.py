"""Check cores that a person has numbered against the map and the scan."""

import numpy as np
from scipy.spatial import KDTree

from histoprog.artefacts.tma import LARGEST_UM, Core
from histoprog.tma.core_map import CoreMap
from histoprog.tma.dearraying import Dearrayed, map_labels
from histoprog.tma.errors import some
from histoprog.tma.view import View

_MIN_TISSUE = 0.05
_MIN_RADIUS_UM = 50


def as_corrected(cores: list[Core], name: str, core_map: CoreMap, view: View) -> Dearrayed:
    labels = map_labels(core_map)
    present = [core for core in cores if core.present]
    if not present:
        return Dearrayed(cores, labels, problems=[f'{name} has no core with "present" set to 1.'])
    width, height = view.size
    mpp = view.mpp / view.scale[0]
    in_pixels = "Give x, y and radius in pixels of this scan at its full size."
    bare = [core for core in present if _tissue_share(core, view) < _MIN_TISSUE]
    unmapped = [core for core in present if core.name not in labels]
    checks = {
        f'{core_map.name} has nothing at {{cores}}. Correct the map, or "row" and "column", or set '
        '"present" to 0.': unmapped,
        f"the scan is {width} × {height} pixels, and does not hold {{cores}}. {in_pixels}": [
            core for core in present if not (0 <= core.x <= width and 0 <= core.y <= height)
        ],
        f"no core is of the size given for {{cores}}. {in_pixels}": [
            core for core in present if not _MIN_RADIUS_UM <= core.radius * mpp <= LARGEST_UM / 2
        ],
        "{cores} cover the same tissue. Correct x, y or radius.": _overlapping(present),
        # A few may be too pale to detect, which is one reason to correct the table.
        f"the scan shows no tissue at {{cores}}. Is it this array's table? {in_pixels}": (
            bare if len(bare) > 0.25 * len(present) else []
        ),
    }
    problems = [
        f"{name}: {text.replace('{cores}', some([core.name for core in wrong]))}"
        for text, wrong in checks.items()
        if wrong
    ]
    against = {core.name for wrong in checks.values() for core in wrong}
    return Dearrayed(cores, labels, against, problems)


def _overlapping(cores: list[Core]) -> list[Core]:
    centres = [(core.x, core.y) for core in cores]
    distances = KDTree(centres).query(centres, 2)[0][:, 1]
    return [core for core, gap in zip(cores, distances, strict=True) if gap < core.radius]


def _tissue_share(core: Core, view: View) -> float:
    centre, reach = np.array([core.x, core.y]), 0.7 * core.radius
    corners = np.clip([centre - reach, centre + reach] / view.scale, 0, max(view.tissue.shape))
    (left, top), (right, bottom) = corners.astype(int)
    square = view.tissue[top : bottom + 1, left : right + 1]
    return float(square.sum() / max(square.size, 1))
