"""The section next to a simulated array's, stained for immune and tumour cells."""

from pathlib import Path

import cv2
import numpy as np
import tifffile

from histoprog.artefacts.arrays import Floats, Integers, Pixels
from histoprog.artefacts.files import atomically
from histoprog.artefacts.tables import write_table
from histoprog.seeding import generator
from histoprog.simulate.array_layouts import SQUARE_UM, ArrayTruth, PlantedCore, extent_um
from histoprog.simulate.canvas import Canvas
from histoprog.simulate.region_layouts import LAYOUT_MPP, Region
from histoprog.simulate.stroma import NUCLEUS_SPACING_UM

PHENOTYPES = ("CD8", "CD20", "CD4", "PanCK")
MARKERS = ",".join(f"{name}=50" for name in PHENOTYPES)
# The mixes that DOVER's authors found in regions of low and of high relevance.
COLD_MIX, HOT_MIX = np.array([0.10, 0.22, 0.20, 0.48]), np.array([0.16, 0.25, 0.19, 0.40])
_MPP = 1.0
_PATIENT_SD, _CORE_SD = 0.3, 0.1
_NUCLEUS_PX, _CELL_PX = 3, 5


def write_sections(out: Path, truth: ArrayTruth, name: str, immune: float) -> Path:
    """Write the samplesheet `name`.csv and its sections. At `immune` 0, all tissue has one mix."""
    rows = []
    for array in truth.arrays:
        section = f"sections/{array}.{name}.ome.tif"
        with atomically(out / section) as draft:
            scale = {"PhysicalSizeX": _MPP, "PhysicalSizeY": _MPP}
            channels = {"axes": "CYX", "Channel": {"Name": ["DAPI", *PHENOTYPES]}}
            tifffile.imwrite(
                draft,
                _section(truth, array, immune),
                ome=True,
                metadata={**channels, **scale},
                tile=(512, 512),
                compression="zstd",
                photometric="minisblack",
            )
        files = {"slide": f"scans/{array}.svs", "tma_map": f"maps/{array}.csv"}
        rows.append({"slide_id": array, "kind": "tma", **files, "if_image": section})
    write_table(out / f"{name}.csv", list(rows[0]), rows)
    return out / f"{name}.csv"


def _section(truth: ArrayTruth, array: str, immune: float) -> Pixels:
    """The whole is turned a little, and each core has floated a little more."""
    rng, cores = generator(truth.seed, "section", array), truth.arrays[array]
    width, height = extent_um(cores)
    planes = np.zeros((1 + len(PHENOTYPES), round(height / _MPP), round(width / _MPP)), np.uint8)
    middle, turn = (width + 1j * height) / 2, np.exp(1j * rng.uniform(-0.05, 0.05))
    for planted in (each for each in cores if each.core.present):
        points, kinds = _cells(truth, array, planted, immune)
        centre = planted.core.x + 1j * planted.core.y + rng.uniform(-30, 30, 2) @ [1, 1j]
        own = (points - SQUARE_UM / 2) @ [1, 1j] * np.exp(1j * rng.uniform(-0.12, 0.12))
        placed = (middle + (centre + own - middle) * turn) / _MPP
        shades = rng.uniform(120, 220, (len(points), 2)).tolist()
        for at, kind, (nuclear, marker) in zip(placed, kinds, shades, strict=True):
            pixel = int(at.real), int(at.imag)
            cv2.circle(planes[0], pixel, _NUCLEUS_PX, (nuclear,), -1)
            cv2.circle(planes[1 + kind], pixel, _CELL_PX, (marker,), -1)
    return np.stack([cv2.GaussianBlur(plane, (3, 3), 0) for plane in planes]).astype(np.uint8)


def _cells(
    truth: ArrayTruth, array: str, planted: PlantedCore, immune: float
) -> tuple[Floats, Integers]:
    """Other cells than the H&E's, in the same tissue."""
    rng = generator(truth.seed, "cells", array, planted.core.name)
    layout = truth.tissue(array, planted)
    points = Canvas(SQUARE_UM, 1, rng).pack(NUCLEUS_SPACING_UM, jitter=0.3)
    columns, rows = (points // LAYOUT_MPP).astype(int).T % len(layout)
    points = points[layout[rows, columns] > 0]
    mix = COLD_MIX * (HOT_MIX / COLD_MIX) ** (immune * (planted.region == Region.INFORMATIVE))
    mix *= generator(truth.seed, "mix", planted.patient).lognormal(0, _PATIENT_SD, len(mix))
    mix *= rng.lognormal(0, _CORE_SD, len(mix))
    return points, rng.choice(len(mix), len(points), p=mix / mix.sum())
