"""What a frozen model says of the patients shown to it, and of their tiles."""

from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field

from histoprog.formats.arrays import Floats, Integers
from histoprog.formats.embeddings import Embeddings, UnpairedTilesError
from histoprog.formats.files import Document, Record, create_hdf5, open_hdf5
from histoprog.formats.masks import SlideStatus
from histoprog.formats.model import Columns

Split = Literal["held_out", "train"]
FAR = "far from the atlas"
"""The flag of a score that rests on such a slide."""


class Breakdown(Record):
    """A linear score as a sum: `usual`, the `effects`, `appearance` and `covariates`.

    For a class, the score is the log odds of the likeliest one.
    """

    total: float
    usual: float
    """The score of the average training patient, which the other terms are set against."""
    clusters: list[int]
    shares: list[float]
    above_usual: list[bool]
    effects: list[float]
    appearance: float
    """What the tiles add by differing from the typical look of their patterns."""
    covariates: float


class Prediction(Record):
    cohort: str
    split: Split
    task: str
    arm: str
    fold: str
    patient_id: str
    slide_id: str | None = None
    score: float | None = None
    risk_group: Literal["low", "high"] | None = None
    probabilities: dict[str, float] = {}
    breakdown: Breakdown | None = None
    """Only from the final model, whose clusters are those that people are shown."""

    def outputs(self, classes: list[str]) -> list[float | None]:
        return [self.probabilities[name] for name in classes] or [self.score]


class Unscored(Record):
    cohort: str
    task: str
    arm: str
    patient_id: str
    slide_id: str | None
    reason: str


class Predictions(Document):
    fold: str
    rows: list[Prediction]
    unfitted: dict[str, dict[str, str]]
    """By arm, why a task has no model."""
    unscored: list[Unscored] = []
    calibrations: dict[str, dict[str, dict[str, Any]]] = {}
    """Those of the models, by arm and then by task."""
    far: list[str] = []
    """The keys of the held-out specimens that lie far from the fold's atlas."""
    notes: list[str] = []


# The weight that each attention network gave to each of a specimen's tiles.


class _Header(Document):
    fold: str
    names: list[str]
    """Of the arrays, as `<arm>/<task>`."""
    corner: tuple[int, int] = (0, 0)
    """As for embeddings."""


def write_attention(path: Path, fold: str, tiles: Embeddings, weights: dict[str, Floats]) -> None:
    header = _Header(fold=fold, names=list(weights), corner=tiles.header.corner)
    with create_hdf5(path, header) as file:
        for name, values in weights.items():
            if len(values) != tiles.tiles:
                raise UnpairedTilesError(
                    f"{name} gave {len(values)} weights for {tiles.tiles} tiles of {tiles.path}."
                )
            file[name] = values
        file["rows"] = tiles.source_rows()
        if tiles.placed:
            file["coords"] = tiles.coords() + header.corner


def read_attention(path: Path) -> dict[str, Floats]:
    with open_hdf5(path) as file:
        return {name: file[name][:] for name in _Header.from_hdf5(file).names}


def read_attention_coords(path: Path) -> Integers:
    with open_hdf5(path) as file:
        return np.asarray(file["coords"][:] - _Header.from_hdf5(file).corner)


# What `histoprog predict` says of one patient.


class Driver(Record):
    cluster: int
    name: str | None
    share: float
    """Of the tiles."""
    above_usual: bool
    effect: float
    """On the log hazard, or on the log odds of the likeliest subtype."""


class Result(Record):
    arm: str
    task: str
    slide_id: str | None
    score: float | None
    percentile: int | None = None
    """Among the training patients."""
    risk_group: str | None = None
    survival: dict[str, float | None] = {}
    """By time; None beyond the training follow-up."""
    incidence: dict[str, float | None] = {}
    """In place of that, where events compete."""
    probabilities: dict[str, float] = {}
    drivers: list[Driver] = []
    """The largest few terms of the breakdown."""
    breakdown: Breakdown | None = None
    flag: str | None = None
    in_words: str = Field("", exclude=True)

    @classmethod
    def of(cls, row: Prediction) -> Self:
        return cls(**{name: value for name, value in row if name in cls.model_fields})


class PatientReport(Document):
    format_version: int = 2
    slides: dict[str, SlideStatus]
    time_unit: str | None
    learned_from: Columns = {}
    declined: list[str] = []
    """The reasons for giving no result."""
    warnings: list[str] = []
    results: list[Result] = []
    maps: list[str] = []
