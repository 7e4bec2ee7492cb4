"""A synthetic study: slides, a samplesheet, and the truth that was planted in them."""

import csv
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from histoprog.artefacts.files import atomically
from histoprog.simulate.pyramid import write_pyramid
from histoprog.simulate.section import Section
from histoprog.simulate.staining import Staining
from histoprog.simulate.tissue import PATTERNS
from histoprog.simulate.truth import (
    PLANTED,
    PlantedPatient,
    Truth,
    draw_subtype,
    draw_survival,
    plant,
)

_COLUMNS = ("slide_id", "patient_id", "slide", "cohort", "site", "time", "event", "label")
_SECOND_SLIDE_EVERY = 15
_MIX_EVENNESS = 2.0


@dataclass(frozen=True)
class Patient:
    patient_id: str
    sections: dict[str, Section]
    staining: Staining
    planted: PlantedPatient
    columns: dict[str, object]
    texture_seed: int


def simulate_cohort(
    out: Path,
    patients: int = 60,
    seed: int = 0,
    mpp: float = 1.0,
    size_mm: float = 3.2,
    effect: float = 1.0,
    external: int = 0,
    track: Callable[[Sequence[Patient]], Iterable[Patient]] = iter,
) -> Path:
    """Write slides/, truth/ and samplesheet.csv under `out`, and return the samplesheet.

    `effect` scales how strongly tissue drives outcomes: at 0 they are unrelated. `external`
    further patients form an external cohort. `track` may wrap the work in a progress bar.
    """
    cohorts = ["development"] * patients + ["external"] * external
    everyone = [
        draw_patient(number, cohort, seed, size_mm, effect)
        for number, cohort in enumerate(cohorts, start=1)
    ]
    for patient in track(everyone):
        _write_slides(out, patient, mpp)
    Truth(
        seed=seed,
        effect=effect,
        patterns=dict(enumerate(PLANTED, start=1)),
        patients={patient.patient_id: patient.planted for patient in everyone},
    ).write(out / "truth" / "truth.json")
    samplesheet = out / "samplesheet.csv"
    _write_samplesheet(samplesheet, everyone)
    return samplesheet


def draw_patient(number: int, cohort: str, seed: int, size_mm: float, effect: float) -> Patient:
    # Each patient has a random stream, so a larger cohort starts with the same patients.
    rng = np.random.default_rng([seed, number])
    patient_id = f"P{number:03}"
    mix = rng.dirichlet(np.full(len(PATTERNS), _MIX_EVENNESS))
    blocks = "AB" if number % _SECOND_SLIDE_EVERY == 2 else "A"
    sections = {f"{patient_id}-{block}": Section.draw(1000 * size_mm, mix, rng) for block in blocks}
    areas = np.sum([section.areas for section in sections.values()], axis=0)
    planted = plant(dict(zip(PATTERNS, areas / areas.sum(), strict=True)), effect)
    months, died = draw_survival(planted, rng)
    columns: dict[str, object] = {
        "cohort": cohort,
        "site": ("north", "south")[number % 2] if cohort == "development" else "east",
        "time": round(months, 2),
        "event": int(died),
        "label": draw_subtype(planted, rng),
    }
    return Patient(
        patient_id, sections, Staining.vary(rng), planted, columns, int(rng.integers(2**63))
    )


def _write_slides(out: Path, patient: Patient, mpp: float) -> None:
    rng = np.random.default_rng(patient.texture_seed)
    for slide_id, section in patient.sections.items():
        write_pyramid(out / _slide_file(slide_id), section.render(mpp, patient.staining, rng), mpp)
        with atomically(out / "truth" / f"{slide_id}.png") as draft:
            Image.fromarray(section.layout).save(draft)


def _write_samplesheet(path: Path, patients: Iterable[Patient]) -> None:
    with atomically(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        sheet = csv.DictWriter(file, _COLUMNS, lineterminator="\n")
        sheet.writeheader()
        for patient in patients:
            for slide_id in patient.sections:
                names = {"slide_id": slide_id, "patient_id": patient.patient_id}
                sheet.writerow({**names, "slide": _slide_file(slide_id), **patient.columns})


def _slide_file(slide_id: str) -> str:
    return f"slides/{slide_id}.svs"
