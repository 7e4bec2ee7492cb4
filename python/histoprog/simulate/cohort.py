"""A cohort of slides whose mix of tissue patterns carries a planted risk."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Literal, Self

import cv2
import numpy as np

from histoprog.formats.arrays import Flags, Floats, Integers, Pixels
from histoprog.formats.files import Document, Record, write_table
from histoprog.formats.pictures import write_picture
from histoprog.simulate.canvas import Staining, slide_file, smooth_noise, write_pyramid
from histoprog.simulate.flaws import FLAWS, Flaw
from histoprog.simulate.tissue import PATTERNS, cut

# What is planted in a simulated cohort, and the outcomes that follow from it.

Subtype = Literal["epithelioid", "sarcomatoid"]

_LOG_HAZARD_PER_SHARE = 5.2
_LOG_ODDS_PER_SHARE = 14.0
_TYPICAL_MONTHS = 24.0
_FOLLOW_UP_MONTHS = (6.0, 72.0)


class PlantedPattern(Record):
    name: str
    hazard: Literal[-1, 0, 1] = 0
    """1 shortens life and -1 lengthens it."""
    favours: Subtype | None = None


class PlantedPatient(Record):
    risk: float
    """The true log hazard."""
    sarcomatoid_log_odds: float
    shares: dict[str, float]
    """Each pattern's share of the tissue on all of the patient's slides."""


class Truth(Document):
    seed: int
    effect: float
    patterns: dict[int, PlantedPattern]
    """By their value in the maps, where 0 is glass."""
    patients: dict[str, PlantedPatient]


_PLANTED = (
    PlantedPattern(name="solid tumour", hazard=1),
    PlantedPattern(name="glands", favours="epithelioid"),
    PlantedPattern(name="spindle cells", favours="sarcomatoid"),
    PlantedPattern(name="stroma"),
    PlantedPattern(name="lymphocytes", hazard=-1),
)


def _plant(shares: dict[str, float], effect: float) -> PlantedPatient:
    """The risk and subtype odds of a patient with these pattern shares."""
    leaning = {"sarcomatoid": 1, "epithelioid": -1, None: 0}
    harm = sum(pattern.hazard * shares[pattern.name] for pattern in _PLANTED)
    lean = sum(leaning[pattern.favours] * shares[pattern.name] for pattern in _PLANTED)
    return PlantedPatient(
        risk=effect * _LOG_HAZARD_PER_SHARE * harm,
        sarcomatoid_log_odds=effect * _LOG_ODDS_PER_SHARE * lean,
        shares=shares,
    )


def _draw_survival(patient: PlantedPatient, rng: np.random.Generator) -> tuple[float, bool]:
    """Months of follow-up and whether they ended in death, under proportional hazards."""
    death = _TYPICAL_MONTHS * (rng.exponential() / np.exp(patient.risk)) ** (1 / 1.5)
    last_seen = rng.uniform(*_FOLLOW_UP_MONTHS)
    return float(min(death, last_seen)), bool(death <= last_seen)


def _draw_subtype(patient: PlantedPatient, rng: np.random.Generator) -> Subtype:
    return "sarcomatoid" if rng.logistic() < patient.sarcomatoid_log_odds else "epithelioid"


# An irregular piece of tissue on glass, made of patches of patterns.

_MAP_MPP = 12.5
_PATCH_UM = 1000


@dataclass(frozen=True)
class Section:
    size_um: float
    layout: Pixels
    """A square map of the whole slide: 0 is glass, and patterns count from 1."""

    @classmethod
    def draw(cls, size_um: float, mix: Floats, rng: np.random.Generator) -> Self:
        """Give each patch a pattern, with the probabilities in `mix`."""
        side = round(size_um / _MAP_MPP)
        patches = _patches(side, rng)
        patterns = 1 + rng.choice(len(PATTERNS), size=patches.max() + 1, p=mix)
        return cls(size_um, (patterns[patches] * _outline(side, rng)).astype(np.uint8))

    @property
    def areas(self) -> Floats:
        """The area of each pattern, in mm²."""
        pixels = np.bincount(self.layout.ravel(), minlength=len(PATTERNS) + 1)[1:]
        return np.asarray(pixels * (self.size_um / 1000) ** 2 / self.layout.size)

    def render(self, mpp: float, staining: Staining, rng: np.random.Generator) -> Pixels:
        side = round(self.size_um / mpp)
        stains = np.zeros((side, side, 2), np.uint8)
        for index, pattern in enumerate(PATTERNS, start=1):
            coarse = (self.layout == index).astype(np.uint8)
            if not coarse.any():
                continue
            # Interpolating 0 and 1 rounds to one of them, which smooths the map's stair steps.
            inside = cv2.resize(coarse, (side, side), interpolation=cv2.INTER_LINEAR_EXACT)
            x, y, width, height = cv2.boundingRect(inside)
            window = np.s_[y : y + height, x : x + width]
            cv2.copyTo(cut(pattern, (width, height), mpp, rng), inside[window], stains[window])
        return staining.colour(stains)


def _outline(side: int, rng: np.random.Generator) -> Flags:
    y, x = np.ogrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    reach = (np.abs(x) ** 2.6 + np.abs(y) ** 2.6) ** (1 / 2.6)
    lobes, fraying = smooth_noise(rng, side, side / 12), smooth_noise(rng, side, 2)
    return np.asarray(reach < 0.82 + 0.15 * np.tanh(0.6 * lobes) + 0.006 * fraying)


def _patches(side: int, rng: np.random.Generator) -> Integers:
    """Number each pixel by the nearest of some spaced points, with wandering borders."""
    across = max(2, round(side * _MAP_MPP / _PATCH_UM))
    lattice = np.mgrid[:across, :across].reshape(2, -1).T
    centres = side * (0.1 + 0.8 * (lattice + rng.uniform(0.15, 0.85, lattice.shape)) / across)
    wander = [3 * smooth_noise(rng, side, 8) for _ in range(2)]
    y, x = np.mgrid[:side, :side] + wander
    return np.asarray(np.argmin([(y - cy) ** 2 + (x - cx) ** 2 for cy, cx in centres], axis=0))


# A synthetic study: slides, a samplesheet, and the truth that was planted in them.

_COLUMNS = ["slide_id", "patient_id", "slide", "cohort", "site", "time", "event", "label"]
_COLUMNS += ["time_unit"]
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
    damaged: int = 0,
) -> Path:
    """Write slides/, truth/ and samplesheet.csv under `out`, and return the samplesheet.

    `effect` scales how strongly tissue drives outcomes: at 0 they are unrelated. `external`
    further patients form an external cohort. `track` may wrap the work in a progress bar.
    The slides of the last `damaged` patients have one flaw each, for quality control to find.
    """
    cohorts = ["development"] * patients + ["external"] * external
    everyone = [
        draw_patient(number, cohort, seed, size_mm, effect)
        for number, cohort in enumerate(cohorts, start=1)
    ]
    last = (patient.patient_id for patient in everyone[::-1][:damaged])
    flaws = dict(zip(last, cycle(FLAWS)))
    for patient in track(everyone):
        _write_slides(out, patient, mpp, flaws.get(patient.patient_id))
    Truth(
        seed=seed,
        effect=effect,
        patterns=dict(enumerate(_PLANTED, start=1)),
        patients={patient.patient_id: patient.planted for patient in everyone},
    ).write(out / "truth" / "truth.json")
    rows = (
        {"slide_id": name, "patient_id": each.patient_id, "slide": slide_file(name), **each.columns}
        for each in everyone
        for name in each.sections
    )
    write_table(out / "samplesheet.csv", _COLUMNS, rows)
    return out / "samplesheet.csv"


def draw_patient(number: int, cohort: str, seed: int, size_mm: float, effect: float) -> Patient:
    # Each patient has a random stream, so a larger cohort starts with the same patients.
    rng = np.random.default_rng([seed, number])
    patient_id = f"P{number:03}"
    mix = rng.dirichlet(np.full(len(PATTERNS), _MIX_EVENNESS))
    blocks = "AB" if number % _SECOND_SLIDE_EVERY == 2 else "A"
    sections = {f"{patient_id}-{block}": Section.draw(1000 * size_mm, mix, rng) for block in blocks}
    areas = np.sum([section.areas for section in sections.values()], axis=0)
    planted = _plant(dict(zip(PATTERNS, areas / areas.sum(), strict=True)), effect)
    months, died = _draw_survival(planted, rng)
    columns: dict[str, object] = {
        "cohort": cohort,
        "site": ("north", "south")[number % 2] if cohort == "development" else "east",
        "time": round(months, 2),
        "time_unit": "months",
        "event": int(died),
        "label": _draw_subtype(planted, rng),
    }
    return Patient(
        patient_id, sections, Staining.vary(rng), planted, columns, int(rng.integers(2**63))
    )


def _write_slides(out: Path, patient: Patient, mpp: float, flaw: Flaw | None) -> None:
    rng = np.random.default_rng(patient.texture_seed)
    for slide_id, section in patient.sections.items():
        pixels = section.render(mpp, patient.staining, rng)
        write_pyramid(out / slide_file(slide_id), flaw(pixels, mpp) if flaw else pixels, mpp)
        write_picture(out / "truth" / f"{slide_id}.png", section.layout)
