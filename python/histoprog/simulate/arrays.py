"""Whole tissue microarrays, with their maps and fluorescence sections."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
import tifffile

from histoprog.formats.arrays import Floats, Integers, Pixels
from histoprog.formats.files import Document, Record, atomically, write_table
from histoprog.formats.tma import Core
from histoprog.seeding import generator
from histoprog.simulate.canvas import GLASS, Canvas, smooth_noise, write_pyramid
from histoprog.simulate.regions import (
    LAYOUT_MPP,
    LOG_HAZARD_PER_GRADE,
    GradedPatient,
    Region,
    follow,
    render,
    vary_staining,
)
from histoprog.simulate.tissue import MPP, NUCLEUS_SPACING_UM

# Where each patient's cores lie on a simulated tissue microarray, and what each is made of.

_CORE_UM, _SQUARE_UM, _PITCH_UM = 600, 640, 760
_COLUMNS, CONTROL = 8, "control"
_BLANKS = {(1, 2), (2, 4), (3, 1)}
_LOST_SHARE = 0.03
_HOLE_SHARE, _HOLE_UM = 0.12, 20


class PlantedCore(Record):
    core: Core
    """In µm."""
    patient: str
    region: Region


class ArrayTruth(Document):
    seed: int
    patients: dict[str, GradedPatient]
    arrays: dict[str, list[PlantedCore]]

    def tissue(self, array: str, planted: PlantedCore) -> Pixels:
        """The core's layout. Its holes are all that adjacent sections have in common."""
        rng, side = generator(self.seed, "core", array, planted.core.name), _SQUARE_UM // LAYOUT_MPP
        offsets = np.arange(LAYOUT_MPP / 2, _SQUARE_UM, LAYOUT_MPP) - _SQUARE_UM / 2
        holes = smooth_noise(rng, side, _HOLE_UM / LAYOUT_MPP)
        inside = np.hypot(offsets, offsets[:, None]) < _CORE_UM / 2
        inside &= holes > np.quantile(holes, _HOLE_SHARE)
        return (inside * planted.region).astype(np.uint8)


def _lay_out(cores: list[tuple[str, Region]], rng: np.random.Generator) -> Iterator[PlantedCore]:
    """After a control, in random order, on a turned grid with a sector gap and a few blanks."""
    shuffled = [(CONTROL, Region.DECOY), *(cores[n] for n in rng.permutation(len(cores)))]
    grid = ((1 + n // _COLUMNS, 1 + n % _COLUMNS) for n in range(len(shuffled) + len(_BLANKS)))
    places = [place for place in grid if place not in _BLANKS][: len(shuffled)]
    straight = np.array([c + 0.5 * (c > _COLUMNS // 2) + 1j * r for r, c in places]) * _PITCH_UM
    centres = straight * np.exp(1j * rng.uniform(-0.07, 0.07))
    centres += rng.uniform(-25, 25, (len(places), 2)) @ [1, 1j]
    centres += _PITCH_UM * (1 + 1j) - centres.real.min() - 1j * centres.imag.min()
    for (row, column), at, (patient, region) in zip(places, centres, shuffled, strict=True):
        present = patient == CONTROL or rng.random() > _LOST_SHARE
        where = {"x": round(at.real), "y": round(at.imag), "radius": _CORE_UM / 2}
        core = Core.model_validate(where | {"row": row, "column": column, "present": present})
        yield PlantedCore(core=core, patient=patient, region=region)


def _extent_um(cores: list[PlantedCore]) -> tuple[int, int]:
    """The scan's width and height."""
    width, height = np.max([(each.core.x, each.core.y) for each in cores], axis=0) + _PITCH_UM
    return round(width), round(height)


# The H&E scans of DOVER's benchmark tissue, their maps and a clinical table.

_TRUTH = "truth.json"
_CORES_PER_ARRAY = 60
_TEXTURES = {Region.INFORMATIVE.value: "fibrous", Region.DECOY.value: "granular"}
_EVENT_SHARE = 0.6


def simulate_arrays(
    out: Path,
    patients: int,
    seed: int = 0,
    pairs: int = 2,
    track: Callable[[Sequence[str]], Iterable[str]] = iter,
) -> ArrayTruth:
    """Write scans/, maps/ and clinical.csv. A patient has `pairs` of unlike cores."""
    names = [f"T{number:03}" for number in range(1, patients + 1)]
    grades = generator(seed, "array grades").standard_normal((patients, 2))
    cores = [(name, each) for name in names for each in [Region.INFORMATIVE, Region.DECOY] * pairs]
    truth = ArrayTruth(
        seed=seed,
        patients={
            name: GradedPatient(cohort="", kind="core", slides=[], grade=grade, decoy_grade=decoy)
            for name, (grade, decoy) in zip(names, grades, strict=True)
        },
        arrays={
            f"TMA{n}": list(_lay_out(cores[at:][:_CORES_PER_ARRAY], generator(seed, f"TMA{n}")))
            for n, at in enumerate(range(0, len(cores), _CORES_PER_ARRAY), 1)
        },
    )
    truth.write(out / _TRUTH)
    for array in track(list(truth.arrays)):
        _write_scan(out / "scans" / f"{array}.svs", truth, array)
        _write_map(out / "maps" / f"{array}.csv", truth.arrays[array])
    months, died = follow(
        LOG_HAZARD_PER_GRADE * grades[:, 0], _EVENT_SHARE, generator(seed, "array outcomes")
    )
    rows = [
        {
            "patient_id": name,
            "time": f"{months[n]:.5g}",
            "event": int(died[n]),
            "label": "AB"[n % 2],
        }
        for n, name in enumerate(names)
    ]
    write_table(out / "clinical.csv", list(rows[0]), rows)
    return truth


def _write_scan(path: Path, truth: ArrayTruth, array: str) -> None:
    width, height = (round(um / MPP) for um in _extent_um(truth.arrays[array]))
    scan = np.empty((height, width, 3), np.uint8)
    scan[:] = np.full((width, 3), GLASS)
    for planted in (each for each in truth.arrays[array] if each.core.present):
        patient = truth.patients.get(planted.patient, next(iter(truth.patients.values())))
        staining = vary_staining(generator(truth.seed, "stain", planted.patient))
        rng = generator(truth.seed, "pixels", array, planted.core.name)
        pixels = render(truth.tissue(array, planted), _TEXTURES, patient, staining, rng)
        left, top = (round((at - _SQUARE_UM / 2) / MPP) for at in (planted.core.x, planted.core.y))
        square = scan[top : top + len(pixels), left : left + len(pixels)]
        square[:] = cv2.min(square, pixels)
    write_pyramid(path, scan, MPP, (1, 4, 16))


def _write_map(path: Path, cores: list[PlantedCore]) -> None:
    rows: dict[str, dict[str, str]] = {}
    for planted in cores:
        letter, column = planted.core.name.split("-")
        rows.setdefault(letter, {"": letter})[column] = planted.patient
    write_table(path, ["", *map(str, range(1, _COLUMNS + 1))], rows.values())


# The section next to a simulated array's, stained for immune and tumour cells.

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
    width, height = _extent_um(cores)
    planes = np.zeros((1 + len(PHENOTYPES), round(height / _MPP), round(width / _MPP)), np.uint8)
    middle, turn = (width + 1j * height) / 2, np.exp(1j * rng.uniform(-0.05, 0.05))
    for planted in (each for each in cores if each.core.present):
        points, kinds = _cells(truth, array, planted, immune)
        centre = planted.core.x + 1j * planted.core.y + rng.uniform(-30, 30, 2) @ [1, 1j]
        own = (points - _SQUARE_UM / 2) @ [1, 1j] * np.exp(1j * rng.uniform(-0.12, 0.12))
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
    points = Canvas(_SQUARE_UM, 1, rng).pack(NUCLEUS_SPACING_UM, jitter=0.3)
    columns, rows = (points // LAYOUT_MPP).astype(int).T % len(layout)
    points = points[layout[rows, columns] > 0]
    mix = COLD_MIX * (HOT_MIX / COLD_MIX) ** (immune * (planted.region == Region.INFORMATIVE))
    mix *= generator(truth.seed, "mix", planted.patient).lognormal(0, _PATIENT_SD, len(mix))
    mix *= rng.lognormal(0, _CORE_SD, len(mix))
    return points, rng.choice(len(mix), len(points), p=mix / mix.sum())
