"""What the page needs to pan and zoom the chosen slides: their pictures, and their overlays."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from matplotlib import colormaps
from PIL import Image

from histoprog.artefacts.arrays import Floats, Integers, Pixels
from histoprog.artefacts.attention import read_attention, read_attention_coords
from histoprog.artefacts.files import open_hdf5
from histoprog.artefacts.relevance import MapHeader
from histoprog.artefacts.zoom import Placed, Zoom, read_assignments
from histoprog.planning.batches import file_name_of
from histoprog.report.attention_map import attention_colours
from histoprog.report.embedded import data_url, picture
from histoprog.report.findings import Findings
from histoprog.report.palette import cluster_rgb

_OVERVIEW_PX = 2000
_RASTER_PX = 700
_CELLS_IN_A_LOOSE_TILE = 8
_SATURATED = (0.25, 0.75)


def viewer_slides(findings: Findings) -> list[dict[str, Any]]:
    parts, job = findings.parts, findings.job
    cut = {path.stem: path for path in parts.glob("*/zoom/*.json")}
    usable = {specimen.key: specimen for specimen in findings.usable}
    keys = [key for key in job.shown if key in cut and key in usable][: job.most_shown]
    placed: dict[str, Placed] = {}
    for path in parts.glob("*/assignments.h5"):
        placed |= read_assignments(path, set(keys))
    slides = []
    for key in sorted(keys, key=lambda key: usable[key].slide_id):
        zoom, name = Zoom.read(cut[key]), usable[key].slide_id
        slides.append(
            {
                "id": name,
                "width": zoom.slide.slide_width,
                "height": zoom.slide.slide_height,
                "mpp": zoom.slide.slide_mpp,
                "overview": picture(cut[key].with_suffix(".jpg"), _OVERVIEW_PX),
                "folder": f"zoom/{quote(file_name_of(name), safe='')}.pieces",
                "side": zoom.piece_side,
                "pieces": zoom.pieces,
                "layers": list(_layers(parts, key, placed.get(key))),
            }
        )
    return slides


def _layers(parts: Path, key: str, placed: Placed | None) -> Iterator[dict[str, Any]]:
    if placed:
        side, rows = placed
        colours = np.array(list(map(cluster_rgb, rows[:, 2].tolist())), np.uint8)
        legend = "Point at a tile to see its cluster."
        yield _tile_layer("Clusters", rows[:, :2], side, colours) | {
            "tiles": rows.tolist(),
            "side": side,
            "key": legend,
        }
    for path in parts.glob(f"*/maps/{key}.h5"):
        with open_hdf5(path) as file:
            yield _relevance_layer(file["relevance"][:], MapHeader.from_hdf5(file).cell_px)
    for path in parts.glob(f"*/attention/{key}.h5") if placed else ():
        for name, weights in read_attention(path).items():
            title, colours = f"Attention: {name.replace('/', ', ')}", attention_colours(weights)
            legend = "Red is 4 times the slide's mean weight or more, and blue a quarter or less."
            yield _tile_layer(title, read_attention_coords(path), side, colours) | {"key": legend}


def _tile_layer(name: str, coords: Integers, side: int, colours: Pixels) -> dict[str, Any]:
    """One pixel for each tile of a grid. Another tool's tiles can lie anywhere, and need more."""
    across = _CELLS_IN_A_LOOSE_TILE if (coords % side).any() else 1
    corners = np.rint(np.maximum(coords, 0) * across / side).astype(int)
    cells = np.zeros((*corners.max(axis=0)[::-1] + across, 4), np.uint8)
    for (x, y), colour in zip(corners.tolist(), colours, strict=True):
        cells[y : y + across, x : x + across] = (*colour, 255)
    return {"name": name, "cell": side / across, "image": _png(cells)}


def _relevance_layer(relevance: Floats, cell_px: int) -> dict[str, Any]:
    step = 1 + max(relevance.shape) // _RASTER_PX
    shown = np.interp(relevance[step // 2 :: step, step // 2 :: step], _SATURATED, (0, 1))
    return {
        "name": "Relevance",
        "cell": cell_px * step,
        "image": _png(colormaps["coolwarm"].resampled(31)(shown, bytes=True)),
        "key": "Red is a relevance of 0.75 or more, and blue 0.25 or less.",
    }


def _png(pixels: Pixels) -> str:
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, "PNG")
    return data_url("png", encoded.getvalue())
