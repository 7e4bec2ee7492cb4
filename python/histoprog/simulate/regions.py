"""DOVER's benchmark: nuclei show a patient's grade in some tissue, and mislead in the rest.

Only the texture of the stroma tells which tissue is which.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from histoprog.artefacts.arrays import Pixels
from histoprog.artefacts.files import atomically
from histoprog.seeding import generator
from histoprog.simulate.canvas import Canvas
from histoprog.simulate.pyramid import write_pyramid
from histoprog.simulate.region_layouts import LAYOUT_MPP, Region, core_layout, slide_layout
from histoprog.simulate.region_outcomes import (
    TRUTH,
    GradedPatient,
    RegionTruth,
    slide_file,
    write_outcomes,
)
from histoprog.simulate.staining import Staining
from histoprog.simulate.stroma import MPP, NUCLEUS_SPACING_UM, draw_nuclei, mottle, stroma

__all__ = ["Region", "RegionTruth", "simulate_regions", "write_outcomes"]

_CORES = [Region.INFORMATIVE, Region.INFORMATIVE, Region.DECOY, Region.DECOY]
_ISLANDS = {"external": [Region.INFORMATIVE], "novel": [Region.INFORMATIVE, Region.NOVEL]}
_STAIN_STRENGTH_SD, _STAIN_HUE_SD = 0.12, 0.04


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
    strength = rng.lognormal(0, _STAIN_STRENGTH_SD, (2, 1))
    return Staining(Staining().absorbance * strength * rng.lognormal(0, _STAIN_HUE_SD, (2, 3)))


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
        with atomically(out / "truth" / f"{slide_id}.png") as draft:
            Image.fromarray(layout).save(draft)
