"""A cohort of cores and slides in which only some regions carry a planted risk."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from enum import IntEnum
from itertools import groupby
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from histoprog.formats.arrays import Flags, Floats, Pixels
from histoprog.formats.files import Document, Record, write_table
from histoprog.formats.pictures import write_picture
from histoprog.seeding import generator
from histoprog.simulate.canvas import Canvas, Staining, slide_file, smooth_noise, write_pyramid
from histoprog.simulate.tissue import MPP, NUCLEUS_SPACING_UM, draw_nuclei, mottle, stroma

# Where informative, decoy and novel tissue lie on a TMA core or a whole slide.

LAYOUT_MPP = 4
_CORE_UM = 470
# The middle of the third 128 µm tile, which puts 3 × 3 tiles on the core.
_CORE_CENTRE_UM = 320
_CORE_SLIDE_UM = 576
_SHARE_OF_SLIDE = (0.12, 0.28)
_REGION_UM = 150


class Region(IntEnum):
    GLASS = 0
    INFORMATIVE = 1
    DECOY = 2
    NOVEL = 3


def core_layout(region: Region) -> Pixels:
    offsets = np.arange(LAYOUT_MPP / 2, _CORE_SLIDE_UM, LAYOUT_MPP) - _CORE_CENTRE_UM
    inside = np.hypot(offsets, offsets[:, None]) < _CORE_UM / 2
    return np.where(inside, region, Region.GLASS).astype(np.uint8)


def slide_layout(size_um: float, islands: list[Region], rng: np.random.Generator) -> Pixels:
    """Decoy tissue, of which each kind of island takes 12 to 28%."""
    side = round(size_um / LAYOUT_MPP)
    y, x = np.ogrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    tissue = (x**4 + y**4) ** (1 / 4) < 0.94 + 0.04 * np.tanh(smooth_noise(rng, side, side / 12))
    layout = np.where(tissue, Region.DECOY, Region.GLASS).astype(np.uint8)
    for island in islands:
        height = smooth_noise(rng, side, _REGION_UM / LAYOUT_MPP).ravel()
        free = np.flatnonzero(layout == Region.DECOY)
        area = round(rng.uniform(*_SHARE_OF_SLIDE) * tissue.sum())
        layout.flat[free[np.argsort(height[free])[:area]]] = island
    return layout


# What is planted in the regions benchmark, and outcomes that follow from it.

LOG_HAZARD_PER_GRADE = 2.5
TRUTH = "truth/truth.json"
_COLUMNS = ("slide_id", "patient_id", "slide", "kind", "cohort", "time", "event")
_TYPICAL_MONTHS = 24.0
_WEIBULL_SHAPE = 1.5
_SHORTEST_FOLLOW_UP = 0.25
"""As a share of the longest."""


class GradedPatient(Record):
    cohort: str
    kind: Literal["core", "wsi"]
    slides: list[str]
    grade: float
    """Sets the hazard, and shows in informative tissue."""
    decoy_grade: float
    """Shows in all other tissue."""


class RegionTruth(Document):
    seed: int
    textures: dict[int, str]
    """By their value in the maps: 1 is informative, 2 is decoy and 3 is novel."""
    patients: dict[str, GradedPatient]


def write_outcomes(
    out: Path, name: str, effect: float = 1.0, event_share: float = 0.6, seed: int | None = None
) -> Path:
    """Write the samplesheet `name`.csv for the slides in `out`, with newly drawn outcomes.

    `effect` scales how strongly grade drives the hazard: at 0 they are unrelated. Each cohort is
    followed until `event_share` of it has had an event. `seed` defaults to that of the slides.
    """
    truth = RegionTruth.read(out / TRUTH)
    path, rows = out / f"{name.removesuffix('.csv')}.csv", []
    for cohort, members in groupby(truth.patients.items(), lambda item: item[1].cohort):
        patients = dict(members)
        risk = effect * LOG_HAZARD_PER_GRADE * np.array([p.grade for p in patients.values()])
        rng = generator(truth.seed if seed is None else seed, "outcomes", cohort)
        follow_ups = zip(patients.items(), *follow(risk, event_share, rng), strict=True)
        for (patient_id, patient), months, died in follow_ups:
            shared = patient.kind, cohort, f"{months:.5g}", int(died)
            rows += [(s, patient_id, slide_file(s), *shared) for s in patient.slides]
    write_table(path, _COLUMNS, (dict(zip(_COLUMNS, row, strict=True)) for row in rows))
    return path


def follow(risk: Floats, event_share: float, rng: np.random.Generator) -> tuple[Floats, Flags]:
    """Months of follow-up and whether they ended in death, given each patient's log hazard."""
    chance = rng.exponential(size=len(risk))
    death = _TYPICAL_MONTHS * (chance / np.exp(risk)) ** (1 / _WEIBULL_SHAPE)
    stay = rng.uniform(_SHORTEST_FOLLOW_UP, 1, len(risk))
    study_months = np.quantile(death / stay, event_share)
    return np.minimum(death, stay * study_months), death / stay <= study_months


# DOVER's benchmark: nuclei show a patient's grade in some tissue, and mislead in the rest.
#
# Only the texture of the stroma tells which tissue is which.

_CORES = [Region.INFORMATIVE, Region.INFORMATIVE, Region.DECOY, Region.DECOY]
_ISLANDS = {"external": [Region.INFORMATIVE], "novel": [Region.INFORMATIVE, Region.NOVEL]}


def simulate_regions(
    out: Path,
    patients: int = 120,
    external: int = 100,
    seed: int = 0,
    swap_textures: bool = False,
    novel: int = 0,
    size_mm: float = 1.5,
    track: Callable[[Sequence[Future[None]]], Iterable[Future[None]]] = iter,
    threads: int = 1,
) -> Path:
    """Write slides/, truth/ and samplesheet.csv under `out`, and return the samplesheet.

    Each of the development `patients` has four cores, two of them informative. `external` and
    `novel` further patients have one slide each, the latter with a third tissue that no core
    holds. `track` may wrap the work in a progress bar.
    """
    known = ["granular", "fibrous"] if swap_textures else ["fibrous", "granular"]
    cohorts = {"development": patients, "external": external, "novel": novel}
    truth = RegionTruth(
        seed=seed,
        textures=dict(enumerate([*known, "foamy"], start=1)),
        patients=dict(
            _draw_patient(cohort, number, seed)
            for cohort, count in cohorts.items()
            for number in range(1, count + 1)
        ),
    )
    pool = ThreadPoolExecutor(threads)
    try:
        work = [pool.submit(_write_slides, out, truth, name, size_mm) for name in truth.patients]
        for patient in track(work):
            patient.result()
    finally:
        pool.shutdown(cancel_futures=True)
    truth.write(out / TRUTH)
    return write_outcomes(out, "samplesheet")


def render(
    layout: Pixels,
    textures: dict[int, str],
    patient: GradedPatient,
    staining: Staining,
    rng: np.random.Generator,
) -> Pixels:
    """The RGB picture of a layout of regions."""
    side = round(len(layout) * LAYOUT_MPP / MPP)
    canvas = Canvas(side * MPP, side, rng)
    present = [region for region in textures if region in layout]
    for index, region in enumerate(present):
        # Each texture also underlies the later ones, so that no crack opens between them.
        coarse = np.isin(layout, present[index:]).astype(np.uint8)
        inside = cv2.resize(coarse, (side, side), interpolation=cv2.INTER_LINEAR_EXACT)
        cv2.copyTo(stroma(textures[region], side, rng), inside, canvas.stains)

    centres = canvas.pack(NUCLEUS_SPACING_UM, jitter=0.3)
    columns, rows = (centres // LAYOUT_MPP).astype(int).T % len(layout)
    for region in present:
        grade = patient.grade if region == Region.INFORMATIVE else patient.decoy_grade
        draw_nuclei(canvas, centres[layout[rows, columns] == region], grade)
    return staining.colour(mottle(canvas.stains, rng))


def vary_staining(rng: np.random.Generator) -> Staining:
    return Staining.vary(rng, strength_sd=0.12, hue_sd=0.04)


def _draw_patient(cohort: str, number: int, seed: int) -> tuple[str, GradedPatient]:
    patient_id = f"{cohort[0].upper()}{number:03}"
    grade, decoy_grade = generator(seed, "grades", patient_id).standard_normal(2)
    cores = cohort == "development"
    return patient_id, GradedPatient(
        cohort=cohort,
        kind="core" if cores else "wsi",
        slides=[f"{patient_id}-{block}" for block in ("ABCD" if cores else "A")],
        grade=grade,
        decoy_grade=decoy_grade,
    )


def _write_slides(out: Path, truth: RegionTruth, patient_id: str, size_mm: float) -> None:
    patient, rng = truth.patients[patient_id], generator(truth.seed, "slides", patient_id)
    staining = vary_staining(rng)
    if patient.kind == "core":
        layouts = [core_layout(region) for region in rng.permutation(_CORES)]
    else:
        layouts = [slide_layout(1000 * size_mm, _ISLANDS[patient.cohort], rng)]
    for slide_id, layout in zip(patient.slides, layouts, strict=True):
        pixels = render(layout, truth.textures, patient, staining, rng)
        write_pyramid(out / slide_file(slide_id), pixels, MPP)
        write_picture(out / "truth" / f"{slide_id}.png", layout)
