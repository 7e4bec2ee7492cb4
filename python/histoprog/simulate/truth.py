"""What is planted in a simulated cohort, and the outcomes that follow from it."""

from typing import Literal

import numpy as np

from histoprog.artefacts.files import Document, Record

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


PLANTED = (
    PlantedPattern(name="solid tumour", hazard=1),
    PlantedPattern(name="glands", favours="epithelioid"),
    PlantedPattern(name="spindle cells", favours="sarcomatoid"),
    PlantedPattern(name="stroma"),
    PlantedPattern(name="lymphocytes", hazard=-1),
)


def plant(shares: dict[str, float], effect: float) -> PlantedPatient:
    """The risk and subtype odds of a patient with these pattern shares."""
    leaning = {"sarcomatoid": 1, "epithelioid": -1, None: 0}
    harm = sum(pattern.hazard * shares[pattern.name] for pattern in PLANTED)
    lean = sum(leaning[pattern.favours] * shares[pattern.name] for pattern in PLANTED)
    return PlantedPatient(
        risk=effect * _LOG_HAZARD_PER_SHARE * harm,
        sarcomatoid_log_odds=effect * _LOG_ODDS_PER_SHARE * lean,
        shares=shares,
    )


def draw_survival(patient: PlantedPatient, rng: np.random.Generator) -> tuple[float, bool]:
    """Months of follow-up and whether they ended in death, under proportional hazards."""
    death = _TYPICAL_MONTHS * (rng.exponential() / np.exp(patient.risk)) ** (1 / 1.5)
    last_seen = rng.uniform(*_FOLLOW_UP_MONTHS)
    return float(min(death, last_seen)), bool(death <= last_seen)


def draw_subtype(patient: PlantedPatient, rng: np.random.Generator) -> Subtype:
    return "sarcomatoid" if rng.logistic() < patient.sarcomatoid_log_odds else "epithelioid"
