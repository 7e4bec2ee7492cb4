"""What the page needs to pan and zoom the chosen slides: their pictures, and their overlays.

An overlay is a raster of codes. 0 is nothing, and code n is the nth step of the overlay's scale,
which gives it a colour and a reading.
"""

import base64
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from histoprog.formats.arrays import Floats, Integers
from histoprog.formats.files import open_hdf5
from histoprog.formats.pictures import Placed, Zoom, read_assignments
from histoprog.formats.predictions import read_attention, read_attention_coords
from histoprog.formats.regions import MapHeader
from histoprog.report.findings import Findings
from histoprog.report.palette import blue_to_red, cluster_rgb
from histoprog.report.templates import in_a_link, picture
from histoprog.report.tile_maps import attention_colours, times_the_mean

_OVERVIEW_PX = 1600
_RASTER_PX = 700
_CELLS_IN_A_LOOSE_TILE = 8
_RELEVANCE = np.linspace(0, 1, 101)
_SATURATED = (0.25, 0.75)
_TIMES_THE_MEAN = 2 ** np.linspace(-5, 5, 101)


def scales(findings: Findings) -> dict[str, dict[str, Any]]:
    """The ticks of a colour bar are evenly spaced."""
    clusters, times = range(len(findings.clusters)), _TIMES_THE_MEAN
    weights = [
        f"at most {times[0]:.2g}",
        *(f"{t:.2g}" for t in times[1:-1]),
        f"{times[-1]:g} or more",
    ]
    return {
        "clusters": {
            "colours": list(map(cluster_rgb, clusters)),
            "readings": list(map(findings.job.review.title, clusters)),
        },
        "relevance": {
            "colours": blue_to_red(np.interp(_RELEVANCE, _SATURATED, (-1, 1))).tolist(),
            "readings": [f"Relevance {value:.2f}" for value in _RELEVANCE],
            "ticks": ["0", "0.25", "0.5", "0.75", "1"],
            "meaning": "How likely the tissue is to carry the prognosis, whether good or bad.",
        },
        "attention": {
            "colours": attention_colours(times).tolist(),
            "readings": [f"Attention {weight} times the slide's mean" for weight in weights],
            "ticks": ["1/32", "1", "32"],
            "meaning": "A tile's weight, in multiples of the slide's mean.",
        },
    }


def slides(findings: Findings) -> list[dict[str, Any]]:
    parts, job = findings.parts, findings.job
    cut = {path.stem: path for path in parts.glob("*/zoom/*.json")}
    usable = {specimen.key: specimen for specimen in findings.usable}
    keys = [key for key in job.shown if key in cut and key in usable][: job.most_shown]
    placed: dict[str, Placed] = {}
    for path in parts.glob("*/assignments.h5") if keys else ():
        placed |= read_assignments(path, set(keys))
    found = []
    for key in sorted(keys, key=lambda key: usable[key].slide_id):
        zoom, name = Zoom.read(cut[key]), usable[key].slide_id
        found.append(
            {
                "id": name,
                "cohort": usable[key].cohort,
                "width": zoom.slide.slide_width,
                "height": zoom.slide.slide_height,
                "mpp": zoom.slide.slide_mpp,
                "overview": picture(cut[key].with_suffix(".jpg"), _OVERVIEW_PX),
                "folder": f"zoom/{in_a_link(name)}.pieces",
                "side": zoom.piece_side,
                "pieces": zoom.pieces,
                "layers": list(_layers(parts, key, placed.get(key))),
            }
        )
    return found


def _layers(parts: Path, key: str, placed: Placed | None) -> Iterator[dict[str, Any]]:
    if placed:
        side, rows = placed
        yield _layer("Clusters", "clusters", *_raster(rows[:, :2], side, rows[:, 2] + 1))
    for path in parts.glob(f"*/maps/{key}.h5"):
        with open_hdf5(path) as file:
            relevance, cell = file["relevance"][:], MapHeader.from_hdf5(file).cell_px
        step = 1 + max(relevance.shape) // _RASTER_PX
        codes = _codes(relevance[step // 2 :: step, step // 2 :: step], _RELEVANCE)
        yield _layer("Relevance", "relevance", codes, cell * step)
    for path in parts.glob(f"*/attention/{key}.h5") if placed else ():
        for name, weights in read_attention(path).items():
            codes = _codes(times_the_mean(weights), _TIMES_THE_MEAN)
            raster = _raster(read_attention_coords(path), side, codes)
            yield _layer(f"Attention: {name.replace('/', ', ')}", "attention", *raster)


def _codes(values: Floats, steps: Floats) -> Integers:
    nearest = np.searchsorted((steps[1:] + steps[:-1]) / 2, values)
    return np.where(np.isnan(values), 0, nearest + 1)


def _raster(coords: Integers, side: int, codes: Integers) -> tuple[Integers, float]:
    """One cell for each tile of a grid. Another tool's tiles can lie anywhere, and need more."""
    across = _CELLS_IN_A_LOOSE_TILE if (coords % side).any() else 1
    corners = np.rint(np.maximum(coords, 0) * across / side).astype(int)
    cells = np.zeros(corners.max(axis=0)[::-1] + across, np.uint16)
    for (x, y), code in zip(corners.tolist(), codes.tolist(), strict=True):
        cells[y : y + across, x : x + across] = code
    return cells, side / across


def _layer(name: str, scale: str, codes: Integers, cell: float) -> dict[str, Any]:
    """Not as a picture, whose pixels some browsers disturb when a page reads them."""
    packed = base64.b64encode(zlib.compress(codes.astype("<u2").tobytes())).decode()
    return {"name": name, "scale": scale, "cell": cell, "across": codes.shape[1], "packed": packed}
