"""The frozen model, with its rows and settings. It holds no patient's ID, outcome or path."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, JsonValue

from histoprog.formats import migrations
from histoprog.formats.arrays import Floats
from histoprog.formats.cohort import ClusterReview
from histoprog.formats.embeddings import Origin
from histoprog.formats.files import Document, Record
from histoprog.formats.settings import ModelSettings, Seeded

Architecture = Literal["clam", "transmil", "dsmil"]
Network = Literal["adversarial", "plain"]
Grid = Literal["nuclei", "embeddings"]
VECTOR = "vector"
"""In place of a slide-level encoder of ours: each slide came with its vector."""
Choice = Literal["all", "hot", "cold", "random"]
PSEUDO_COUNT = 0.05
Kind = Literal["number", "category"]
Columns = dict[str, list[str]]
"""The user's names of the columns that hold each task's outcome."""


class MilSettings(Seeded):
    mil_epochs: int = Field(
        30, ge=1, description="Most passes of an attention network over its training bags"
    )
    mil_width: int = Field(
        128,
        ge=8,
        le=4096,
        multiple_of=8,
        description="Numbers that describe a tile inside an attention network; a multiple of 8",
    )
    mil_tiles: int = Field(
        4096, ge=1, description="Most tiles of a bag in one training step, drawn at random"
    )


class MilHeader(Record):
    """It is shared with the weights, so it holds no patient's ID or outcome."""

    architecture: Architecture
    settings: MilSettings
    input_width: int
    epoch: int
    """The one whose weights were kept."""
    validation_loss: float


@dataclass(frozen=True)
class Arm:
    """A row of the table of arms. A frozen arm keeps its own, and is scored by no other."""

    summary: str
    tiles: Choice
    described_by: Literal["clusters", "embeddings", "nuclei", "distance"] | None
    cox: Literal["ridge", "lasso"] = "ridge"
    logistic: Literal["ridge", "lasso"] | None = None
    network: Network | None = None
    covariates: bool = False
    attention: Architecture | None = None
    """A network that takes the place of both regressions."""
    rival: str | None = None
    """The simpler arm that this one has to beat, and that therefore always runs beside it."""
    pseudo_count: float = PSEUDO_COUNT
    """Added to each cluster's soft count of tiles, before its logarithm."""
    slide_encoder: Annotated[str, Field(exclude_if=lambda name: name == "mean")] = "mean"
    """What makes one vector of all a slide's embeddings: its name, and any revision."""
    site: bool = False
    """Whether it is the baseline that knows only the hospital."""
    with_mean: bool = False
    """Whether the mean embedding of its tiles comes before the clusters' log-ratios."""

    @classmethod
    def of_vectors(cls) -> "Arm":
        summary = "the slide-level vector"
        return cls(summary, "all", "embeddings", "ridge", "ridge", slide_encoder=VECTOR)

    @property
    def takes_vectors(self) -> bool:
        return self.slide_encoder == VECTOR

    @property
    def parts(self) -> list["Arm"]:
        """Each is summarised by itself."""
        own = replace(self, with_mean=False)
        return [own, replace(own, described_by="embeddings")] if self.with_mean else [self]

    @property
    def grid(self) -> Grid | None:
        if self.described_by is None:
            return None
        return "nuclei" if self.described_by == "nuclei" else "embeddings"

    @property
    def needs_atlas(self) -> bool:
        return self.described_by in ("clusters", "distance")

    @property
    def reads_slides(self) -> bool:
        return bool(self.network) or self.grid == "nuclei"

    @property
    def cheap_to_refit(self) -> bool:
        return not (self.network or self.attention or self.site) and self.cox == "ridge"

    def view(self, atlas: str | None, network: str | None) -> str:
        """Name its summaries by all that made them, given the digests of its atlas and network."""
        if self.with_mean:
            return "+".join(part.view(atlas, network) for part in self.parts)
        learned = [atlas if self.needs_atlas else None, network if self.network else None]
        encoder = None if self.slide_encoder == "mean" else self.slide_encoder
        return "-".join(filter(None, [self.described_by, self.tiles, encoder, *learned]))


class Linear(Record):
    """Each output is `intercept + weights · (x - centre) / scale`."""

    centre: list[float]
    scale: list[float]
    weights: list[list[float]]
    intercepts: list[float]
    penalty: float

    def __call__(self, x: Floats) -> Floats:
        standard = (x - np.array(self.centre)) / np.array(self.scale)
        # Not a matrix product, whose rounding would depend on who else is being scored.
        outputs = [(standard * weights).sum(axis=1) for weights in np.array(self.weights)]
        return np.asarray(np.column_stack(outputs) + np.array(self.intercepts))


class Coding(Record):
    """How a covariate becomes columns: itself, or an indicator for each level but the first."""

    name: str
    levels: list[str] = []
    means: list[float]
    """Of the columns among training patients. They stand in for a missing value."""


class BaselineSurvival(Record):
    """What a score means: survival is `exp(-hazard(time) * exp(slope * (score - median)))`."""

    percentiles: list[float]
    """The 1st to the 99th, of the training patients' scores."""
    slope: float
    limit: float
    """The training follow-up supports no later time."""
    cumulative_hazard: list[float]
    """At equal steps from 0 to `limit`."""
    competing_slope: float = 0
    competing_hazard: list[float] = []
    """The same two for the events that compete, if any did."""

    @property
    def median(self) -> float:
        """Above it, risk is high."""
        return self.percentiles[49]

    def percentile(self, score: float) -> int:
        below, reached = (np.searchsorted(self.percentiles, score, s) for s in ("left", "right"))
        return max(1, round(float(below + reached) / 2))

    def survival(self, scores: Floats, time: float) -> Floats:
        """The chance that the event has not happened. NaN beyond the limit."""
        steps = np.linspace(0, self.limit, len(self.cumulative_hazard))

        def hazard(baseline: list[float], slope: float, times: Floats) -> Floats:
            ratios = np.exp(np.minimum(slope * (scores - self.median), 600))
            return np.multiply.outer(ratios, np.interp(times, steps, baseline, right=np.nan))

        if not self.competing_hazard:
            return np.asarray(np.exp(-hazard(self.cumulative_hazard, self.slope, np.array(time))))
        times = np.append(steps[steps < time], time)
        own = hazard(self.cumulative_hazard, self.slope, times)
        both = own + hazard(self.competing_hazard, self.competing_slope, times)
        # Of those who have either event in a step, this one takes its share of the hazard.
        shares = np.diff(own) / np.maximum(np.diff(both), 1e-300)
        return np.asarray(1 + (np.diff(np.exp(-both)) * shares).sum(axis=-1))


class EndpointModel(Record):
    """What an arm has learned of one endpoint."""

    classes: list[str] = []
    """Those that it gives the probabilities of. Without any, it gives one score."""
    covariates: list[Coding] = []
    """The first of its inputs."""
    linear: Linear | None = None
    attention: MilHeader | None = None
    """In place of that, or with covariates the source of its last inputs.

    The weights lie beside the arm's file, as `<arm>.<task>.safetensors`.
    """
    calibration: dict[str, Any] = {}
    """What the endpoint keeps of the training scores, to say what a new one means."""


class FrozenArm(Document):
    format_version: int = 3
    arm: str
    row: Arm
    origin: Origin | None
    atlas: str | None = None
    network: str | None = None
    """The digests of the model's atlas and region network, where the arm uses them."""
    clusters: list[int] = []
    """Those of the atlas whose log-ratios are the last of a model's inputs."""
    usual_shares: list[float] = []
    """Of each of them, averaged over the training slides, if the arm is `with_mean`."""
    settings: ModelSettings
    kinds: dict[str, str]
    """Of each endpoint that it was trained for, by name."""
    models: dict[str, EndpointModel]
    unfitted: dict[str, str] = {}
    """Why a task has no model."""
    notes: list[str] = []

    @classmethod
    def _upgraded(cls, stored: dict[str, Any]) -> dict[str, Any]:
        return migrations.upgraded_arm(stored)


class ModelCard(Document):
    """`model.json`: what a new cohort has to match, and how its slides are to be measured."""

    format_version: int = 3
    version: str
    parameters: dict[str, JsonValue]
    kinds: dict[str, str]
    """Of each endpoint, by name."""
    columns: Columns
    """Those that it learned from. Version 1 did not record them."""
    covariates: dict[str, Kind]
    time_unit: str | None
    horizons: list[float]
    """Rounded to two digits, unless the user chose them."""
    annotated: bool
    """Whether most slides that it learned from were cut down to annotated regions."""
    review: ClusterReview = ClusterReview()
    """Of the model's atlas. Its artefact tiles are dropped before any arm sees a slide."""
    origin: Origin | None = None
    fewest_tiles: int = 1
    fingerprints: list[str] = []
    """Hashes of the training slides' content, which tell a slide that is not new."""

    @classmethod
    def _upgraded(cls, stored: dict[str, Any]) -> dict[str, Any]:
        return migrations.upgraded_card(stored)
