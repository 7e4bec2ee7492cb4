"""The pipeline's parameters: every stage's settings, and those that shape the run."""

import difflib
from typing import Literal, TypeVar

from pydantic import ConfigDict, Field, JsonValue, ValidationError, field_validator

from histoprog.artefacts.files import Record
from histoprog.artefacts.mask import QcSettings
from histoprog.artefacts.regions import RegionSettings
from histoprog.artefacts.settings import (
    AtlasSettings,
    EncoderSettings,
    EvaluationSettings,
    TileSettings,
    UmapSettings,
)
from histoprog.encoders.table import ENCODERS
from histoprog.models.arms import ARMS, GROUPS

Settings = TypeVar("Settings", bound=Record)
LOCATIONS = ("input", "clinical", "outdir", "model", "atlas", "weights", "container")
LOCATIONS += ("queue", "gpu_queue", "account")


class RunSettings(Record):
    input: str | None = Field(None, description="Samplesheet, one row per slide (required)")
    clinical: str | None = Field(None, description="Table of outcomes, joined by patient_id")
    outdir: str = Field("results", description="Folder for the results")
    event_value: str | None = Field(None, description="What the event column holds for an event")
    arms: str = Field("clusters,mean", description="Arms to run; the first is the primary analysis")
    folds: int = Field(5, ge=0, le=20, description="Cross-validation folds; 0 skips it")
    model: str | None = Field(None, description="Apply this frozen model, and refit nothing")
    atlas: str | None = Field(None, description="Reuse only these clusters, and refit the arms")
    until: Literal["qc", "features", "atlas"] | None = Field(
        None, description="Stop after this stage"
    )
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="Where networks run")
    batch_slides: int = Field(16, ge=1, description="Most slides that one task opens")


class Deployment(Record):
    """Only Nextflow acts on these."""

    container: str | None = Field(None, description="Image or SIF file that every task runs in")
    weights: str | None = Field(None, description="Folder with the encoder's weights, if offline")
    queue: str | None = Field(None, description="Slurm partition or AWS Batch queue")
    gpu_queue: str | None = Field(None, description="The same for GPU tasks, where it differs")
    account: str | None = Field(None, description="Slurm account to charge")


class Parameters(
    Deployment,
    RegionSettings,
    EvaluationSettings,
    UmapSettings,
    AtlasSettings,
    EncoderSettings,
    TileSettings,
    QcSettings,
    RunSettings,
):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)

    @property
    def arm_names(self) -> list[str]:
        return self.arms.split(",")

    def only(self, kind: type[Settings]) -> Settings:
        return kind(**{name: getattr(self, name) for name in kind.model_fields})

    @field_validator("arms")
    @classmethod
    def _known_arms(cls, arms: str) -> str:
        given = [name.strip() for name in arms.split(",")]
        names = [name for each in given for name in GROUPS.get(each, [each])]
        if unknown := [name for name in names if name not in ARMS]:
            choices = ", ".join([*ARMS, *GROUPS])
            raise ValueError(f'there is no arm "{unknown[0]}". Choose from {choices}')
        rivals = [ARMS[name].all_tiles or name for name in names]
        return ",".join(dict.fromkeys(names + rivals))

    @field_validator("encoder")
    @classmethod
    def _known_encoder(cls, encoder: str) -> str:
        if encoder not in ENCODERS:
            raise ValueError(f"choose from {', '.join(ENCODERS)}")
        return encoder

    @field_validator("folds")
    @classmethod
    def _not_one(cls, folds: int) -> int:
        if folds == 1:
            raise ValueError("give 2 or more, or 0 to skip cross-validation")
        return folds


def read_parameters(given: dict[str, JsonValue]) -> tuple[Parameters, list[str]]:
    """Return the parameters, with defaults in place of mistakes, and the mistakes."""
    problems, values = [], {}
    for name, value in given.items():
        if name not in Parameters.model_fields:
            near = difflib.get_close_matches(name, Parameters.model_fields, n=1)
            hint = f"Did you mean --{near[0]}?" if near else "--help lists them."
            problems.append(f"--{name} is not a parameter. {hint}")
        elif value is True:
            problems.append(f"--{name} has no value. Give one after it.")
        elif value is not None:
            values[name] = value
    try:
        return Parameters.model_validate(values), problems
    except ValidationError as error:
        for mistake in error.errors():
            name, reason = str(mistake["loc"][0]), mistake["msg"].removeprefix("Value error, ")
            problems.append(f"--{name} is {values.pop(name)}: {reason[0].lower()}{reason[1:]}.")
    return Parameters.model_validate(values), problems


def schema() -> dict[str, JsonValue]:
    """Describe the parameters as `nextflow_schema.json` does."""
    properties: dict[str, JsonValue] = {}
    for name, entry in Parameters.model_json_schema()["properties"].items():
        entry |= entry.pop("anyOf", [{}])[0]
        properties[name] = {k: v for k, v in entry.items() if k != "title" and v is not None}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "histoprog parameters",
        "type": "object",
        "required": ["input"],
        "properties": properties,
    }
