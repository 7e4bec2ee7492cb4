"""What is planted in the regions benchmark, and outcomes that follow from it."""

import csv
from itertools import groupby
from pathlib import Path
from typing import Literal

import numpy as np

from histoprog.artefacts.arrays import Flags, Floats
from histoprog.artefacts.files import Document, Record, atomically
from histoprog.seeding import generator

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
    path = out / f"{name.removesuffix('.csv')}.csv"
    with atomically(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        sheet = csv.writer(file, lineterminator="\n")
        sheet.writerow(_COLUMNS)
        for cohort, members in groupby(truth.patients.items(), lambda item: item[1].cohort):
            patients = dict(members)
            risk = effect * LOG_HAZARD_PER_GRADE * np.array([p.grade for p in patients.values()])
            rng = generator(truth.seed if seed is None else seed, "outcomes", cohort)
            follow_ups = zip(patients.items(), *follow(risk, event_share, rng), strict=True)
            for (patient_id, patient), months, died in follow_ups:
                shared = patient.kind, cohort, f"{months:.5g}", int(died)
                sheet.writerows((s, patient_id, slide_file(s), *shared) for s in patient.slides)
    return path


def follow(risk: Floats, event_share: float, rng: np.random.Generator) -> tuple[Floats, Flags]:
    """Months of follow-up and whether they ended in death, given each patient's log hazard."""
    chance = rng.exponential(size=len(risk))
    death = _TYPICAL_MONTHS * (chance / np.exp(risk)) ** (1 / _WEIBULL_SHAPE)
    stay = rng.uniform(_SHORTEST_FOLLOW_UP, 1, len(risk))
    study_months = np.quantile(death / stay, event_share)
    return np.minimum(death, stay * study_months), death / stay <= study_months


def slide_file(slide_id: str) -> str:
    return f"slides/{slide_id}.svs"
