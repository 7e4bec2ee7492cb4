"""Whole tissue microarrays of DOVER's benchmark tissue, with their maps and a clinical table."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np

from histoprog.artefacts.tables import write_table
from histoprog.seeding import generator
from histoprog.simulate.array_layouts import (
    COLUMNS,
    SQUARE_UM,
    ArrayTruth,
    PlantedCore,
    extent_um,
    lay_out,
)
from histoprog.simulate.pyramid import write_pyramid
from histoprog.simulate.region_layouts import Region
from histoprog.simulate.region_outcomes import LOG_HAZARD_PER_GRADE, GradedPatient, follow
from histoprog.simulate.regions import render, vary_staining
from histoprog.simulate.staining import GLASS
from histoprog.simulate.stroma import MPP

TRUTH = "truth.json"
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
            f"TMA{n}": list(lay_out(cores[at:][:_CORES_PER_ARRAY], generator(seed, f"TMA{n}")))
            for n, at in enumerate(range(0, len(cores), _CORES_PER_ARRAY), 1)
        },
    )
    truth.write(out / TRUTH)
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
    width, height = (round(um / MPP) for um in extent_um(truth.arrays[array]))
    scan = np.empty((height, width, 3), np.uint8)
    scan[:] = np.full((width, 3), GLASS)
    for planted in (each for each in truth.arrays[array] if each.core.present):
        patient = truth.patients.get(planted.patient, next(iter(truth.patients.values())))
        staining = vary_staining(generator(truth.seed, "stain", planted.patient))
        rng = generator(truth.seed, "pixels", array, planted.core.name)
        pixels = render(truth.tissue(array, planted), _TEXTURES, patient, staining, rng)
        left, top = (round((at - SQUARE_UM / 2) / MPP) for at in (planted.core.x, planted.core.y))
        square = scan[top : top + len(pixels), left : left + len(pixels)]
        square[:] = cv2.min(square, pixels)
    write_pyramid(path, scan, MPP, (1, 4, 16))


def _write_map(path: Path, cores: list[PlantedCore]) -> None:
    rows: dict[str, dict[str, str]] = {}
    for planted in cores:
        letter, column = planted.core.name.split("-")
        rows.setdefault(letter, {"": letter})[column] = planted.patient
    write_table(path, ["", *map(str, range(1, COLUMNS + 1))], rows.values())
