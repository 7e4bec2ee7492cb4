"""The pipeline's parameters: every stage's settings, and those that shape the run."""

import difflib
import math
from collections.abc import Iterator
from typing import Any, Literal, TypeVar

from pydantic import ConfigDict, Field, JsonValue, ValidationError, ValidationInfo, field_validator

from histoprog.cohort.selection import parse_conditions
from histoprog.cohort.sources import ColumnSettings
from histoprog.encoders.table import LOCAL, recommended_scale
from histoprog.endpoints import parse_endpoints
from histoprog.formats.embeddings import EncoderSettings
from histoprog.formats.files import Record
from histoprog.formats.masks import QcSettings
from histoprog.formats.model import Arm, MilSettings
from histoprog.formats.pretraining import PretrainSettings
from histoprog.formats.regions import LearnerSettings, NucleiSettings, RegionSettings
from histoprog.formats.settings import (
    AtlasSettings,
    CapSettings,
    EvaluationSettings,
    ModelSettings,
    OutcomeSettings,
    SectionSettings,
    TileSettings,
    UmapSettings,
)
from histoprog.models.arms import ARMS, GROUPS, PLAIN_ARMS
from histoprog.pipeline.default_encoder import ON_A_GPU
from histoprog.spatial.cells import parse_markers

Settings = TypeVar("Settings", bound=Record)


class Locations(Record):
    input: str | None = Field(None, description="Samplesheet, one row per slide (required)")
    clinical: str | None = Field(None, description="Table of outcomes, joined by patient_id")
    outdir: str = Field("results", description="Folder for the results")
    # Before `arms`, whose check depends on it: a frozen model has a table of arms of its own.
    model: str | None = Field(None, description="Apply this frozen model, and refit nothing")
    atlas: str | None = Field(None, description="Reuse only these clusters, and refit the arms")


class StudySettings(Record):
    endpoints: str = Field(
        "",
        description="Outcomes to predict, the primary first, "
        "such as os,pfi,grade:ordinal,tmb:number; otherwise time with event, and label",
    )
    arms: str = Field("clusters,mean", description="Arms to run; the first is the primary analysis")
    where: str = Field("", description="Keep only these rows, such as cancer=KIRC|KIRP,age>=18")
    holdout: str = Field(
        "", description="Rows whose patients become the external cohort holdout, such as site=A3|B0"
    )
    folds: int = Field(5, ge=0, le=20, description="Cross-validation folds; 0 skips it")
    repeats: int = Field(1, ge=1, le=20, description="Repeats of cross-validation, with new folds")
    fold_by: Literal["patient", "site"] = Field("patient", description="What a fold keeps whole")
    covariates: str = Field("", description="Clinical columns to adjust for, such as age,stage")
    reference: str = Field(
        "", description="Levels that ratios are given against, such as stage=II; else the first"
    )
    subgroups: str = Field("", description="Patients to report apart: stage, stage=I|II or age<65")
    strata: str = Field("", description="Columns within whose groups survival is compared")
    horizons: str = Field(
        "", description="Times for Uno's C, AUC, Brier score and calibration, such as 12,36,60"
    )
    until: Literal["qc", "features", "atlas"] | None = Field(
        None, description="Stop after this stage"
    )


class ArraySettings(Record):
    tma_controls: str = Field("", description="Names in a tma_map that are controls, not patients")


class ComputeSettings(Record):
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="Where networks run")
    batch_slides: int = Field(16, ge=1, description="Most slides that one task opens")
    feature_files: Literal["link", "copy"] = Field(
        "link", description="Read another tool's features where they are, or copy them first"
    )


class ReviewSettings(Record):
    annotation_classes: str = Field(
        "", description="Classes of annotation to keep, or with a minus to cut out; all by default"
    )
    qc_review: str | None = Field(None, description="Table of slides to keep or exclude")
    cluster_review: str | None = Field(
        None, description="Table of cluster names, artefacts and merges"
    )
    title: str = Field("", description="The study's name in the report; else the samplesheet's")
    show_count: int = Field(20, ge=0, le=200, description="Slides in the report's viewer")
    show_slides: str = Field("", description="IDs of the slides to put there instead")
    zoom_mpp: float = Field(2, ge=0.2, le=8, description="Finest scale of the viewer, in µm/px")
    anndata: Literal["compositions", "tiles"] = Field(
        "compositions", description="With tiles, every embedding is exported as AnnData too"
    )


class Deployment(Record):
    """Only Nextflow acts on these."""

    container: str | None = Field(None, description="Image or SIF file that tasks run in")
    gpu_container: str | None = Field(None, description="The same for GPU tasks, where it differs")
    weights: str | None = Field(None, description="Folder with the encoder's weights, if offline")
    texture_weights: str | None = Field(
        None, description="The same for resnet18-texture, which regions are learned through"
    )
    queue: str | None = Field(None, description="Slurm partition or AWS Batch queue")
    gpu_queue: str | None = Field(None, description="The same for GPU tasks, where it differs")
    account: str | None = Field(None, description="Slurm account to charge")


class Parameters(
    Deployment,
    ComputeSettings,
    ReviewSettings,
    ArraySettings,
    SectionSettings,
    NucleiSettings,
    RegionSettings,
    LearnerSettings,
    MilSettings,
    EvaluationSettings,
    UmapSettings,
    AtlasSettings,
    PretrainSettings,
    EncoderSettings,
    CapSettings,
    TileSettings,
    QcSettings,
    ColumnSettings,
    StudySettings,
    Locations,
):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)

    @property
    def arm_names(self) -> list[str]:
        return self.arms.split(",")

    @property
    def named_endpoints(self) -> dict[str, str]:
        """With the kind of each, unless the tables are to show it."""
        return parse_endpoints(self.endpoints)

    @property
    def chosen_horizons(self) -> list[float]:
        listed = sorted({float(time) for time in self.horizons.split(",") if time})
        return listed or list(filter(None, [self.horizon]))

    @property
    def frozen(self) -> dict[str, JsonValue]:
        return self.model_dump(include=FROZEN)

    @property
    def reported(self) -> dict[str, JsonValue]:
        return self.model_dump(exclude=LOCATIONS)

    def only(self, kind: type[Settings]) -> Settings:
        return kind(**{name: getattr(self, name) for name in kind.model_fields})

    @field_validator("arms")
    @classmethod
    def _known_arms(cls, arms: str, info: ValidationInfo) -> str:
        given = [name.strip() for name in arms.split(",")]
        names = [name for each in given for name in GROUPS.get(each, [each])]
        if info.data.get("model") is not None:
            return ",".join(dict.fromkeys(names))
        if unknown := [name for name in names if name not in ARMS]:
            choices = ", ".join([*PLAIN_ARMS, *GROUPS])
            choices += ". Add -clinical to an arm of the image to give it the covariates"
            raise ValueError(f'there is no arm "{unknown[0]}". Choose from {choices}')
        return with_rivals(names, ARMS)

    @field_validator(
        "covariates", "strata", "horizons", "annotation_classes", "show_slides", "tma_controls"
    )
    @classmethod
    def _tidy_list(cls, listed: str) -> str:
        return ",".join(dict.fromkeys(filter(None, map(str.strip, listed.split(",")))))

    @field_validator("where", "holdout", "reference")
    @classmethod
    def _conditions(cls, written: str, info: ValidationInfo) -> str:
        conditions = parse_conditions(written)
        one_each = len({c.column for c in conditions if c.sign == "=" and len(c.values) == 1})
        if info.field_name == "reference" and one_each < len(conditions):
            raise ValueError("give one level for each covariate, as in stage=I,sex=female")
        return written.strip()

    @field_validator("endpoints")
    @classmethod
    def _endpoints(cls, written: str) -> str:
        return ",".join(":".join(filter(None, each)) for each in parse_endpoints(written).items())

    @field_validator("horizons")
    @classmethod
    def _times(cls, horizons: str) -> str:
        for time in filter(None, horizons.split(",")):
            if not time.replace(".", "", 1).isdecimal() or not 0 < float(time) < math.inf:
                raise ValueError("give times above 0, with commas between them")
        return horizons

    @field_validator("encoder")
    @classmethod
    def _known_encoder(cls, encoder: str) -> str:
        recommended_scale(encoder)
        return encoder

    @field_validator("markers")
    @classmethod
    def _thresholds(cls, markers: str) -> str:
        if markers:
            parse_markers(markers)
        return markers

    @field_validator("folds")
    @classmethod
    def _not_one(cls, folds: int) -> int:
        if folds == 1:
            raise ValueError("give 2 or more, or 0 to skip cross-validation")
        return folds


LOCATIONS = {*Locations.model_fields, *Deployment.model_fields, "qc_review", "cluster_review"}
FROZEN = {"arms", "covariates", "encoder", "stain", "embedding_norm"}.union(
    *(kind.model_fields for kind in (QcSettings, TileSettings, CapSettings, AtlasSettings)),
    *(kind.model_fields for kind in (ModelSettings, MilSettings, RegionSettings)),
    *(kind.model_fields for kind in (LearnerSettings, NucleiSettings)),
)
"""The parameters that a model is stored with."""


def with_rivals(names: list[str], table: dict[str, Arm]) -> str:
    rivals = [table[name].rival or name for name in names if name in table]
    return ",".join(dict.fromkeys(names + rivals))


def read_parameters(given: dict[str, JsonValue]) -> tuple[Parameters, list[str]]:
    """Return the parameters, with defaults in place of mistakes, and the mistakes."""
    problems, values = [], {}
    for name, written in given.items():
        value = _as_typed(written)
        if name not in Parameters.model_fields:
            near = difflib.get_close_matches(name, Parameters.model_fields, n=1)
            hint = f"Did you mean --{near[0]}?" if near else "--help lists them."
            problems.append(f"--{name} is not a parameter. {hint}")
        elif value is True:
            problems.append(f"--{name} has no value. Give one after it.")
        elif value not in (None, ""):
            values[name] = value
    try:
        Parameters.model_validate(values)
    except ValidationError as error:
        for mistake in error.errors():
            name, reason = str(mistake["loc"][0]), mistake["msg"].removeprefix("Value error, ")
            problems.append(f"--{name} is {values.pop(name)}: {reason[0].lower()}{reason[1:]}.")
    parameters = Parameters.model_validate(values)
    problems += _contradictions(parameters)
    return Parameters.model_validate(values | _implied(parameters)), problems


def _as_typed(value: JsonValue, between: str = ",") -> JsonValue:
    """A params file may hold [a, b] for a,b, and {stage: [I, II]} for stage=I|II."""
    if isinstance(value, dict):
        return ",".join(f"{name}={_as_typed(each, '|')}" for name, each in value.items())
    if isinstance(value, list):
        return between.join(str(_as_typed(each)) for each in value)
    return value


def _contradictions(parameters: Parameters) -> Iterator[str]:
    fitted = parameters.arm_names if parameters.model is None else []
    adjusted = [name for name in fitted if ARMS[name].covariates]
    if adjusted and not parameters.covariates:
        yield f"--arms has {adjusted[0]}. Name its columns, as in --covariates age,stage."
    if parameters.repeats > 1 and not parameters.folds:
        yield "--repeats repeats the cross-validation that --folds 0 skips. Leave one out."
    if parameters.nuclear_types and parameters.segmenter != "sheet" and parameters.model is None:
        yield "--nuclear_types are those of another tool's nuclei. Add --segmenter sheet."
    plain = [name for name in fitted if ARMS[name].network == "plain"]
    if (
        plain
        and "region_model" in parameters.model_fields_set
        and parameters.region_model != "paper"
    ):
        yield f"--arms has {plain[0]}, which is of --region_model paper. Leave one out."
    rivals = parameters.model_fields_set & {"encoder", "weights", "model", "atlas"}
    for name in sorted(rivals) if parameters.pretrain else ():
        yield f"--pretrain makes a new encoder, so it cannot go with --{name}. Leave one out."


def _implied(parameters: Parameters) -> dict[str, JsonValue]:
    """The values that follow from others."""
    implied: dict[str, JsonValue] = {"encoder": LOCAL} if parameters.pretrain else {}
    if parameters.model is None and parameters.atlas is None:
        scale = recommended_scale(parameters.encoder).items()
        implied |= {name: size for name, size in scale if name not in parameters.model_fields_set}
    arms, given = parameters.arm_names, parameters.model_fields_set
    if parameters.model is None and "region_model" not in given:
        tuned = given & (RegionSettings.model_fields.keys() - OutcomeSettings.model_fields.keys())
        if tuned or any(ARMS[name].network == "plain" for name in arms):
            implied["region_model"] = "paper"
    if (
        parameters.model is None
        and parameters.covariates
        and not any(ARMS[a].covariates for a in arms)
    ):
        more = ["clinical", "clusters-clinical"] if "clusters" in arms else ["clinical"]
        implied["arms"] = ",".join(arms + more)
    return implied


HEADINGS: dict[str, tuple[type[Record], ...]] = {
    "Input and output": (Locations,),
    "The study": (StudySettings, OutcomeSettings),
    "Columns of the tables": (ColumnSettings,),
    "Slides and tiles": (QcSettings, TileSettings, CapSettings),
    "Embedding": (EncoderSettings,),
    "Training an encoder": (PretrainSettings,),
    "Tissue patterns": (AtlasSettings, UmapSettings),
    "Models and statistics": (EvaluationSettings,),
    "Attention arms": (MilSettings,),
    "Relevant regions": (LearnerSettings, NucleiSettings, RegionSettings),
    "Arrays and stained sections": (ArraySettings, SectionSettings),
    "Review and report": (ReviewSettings,),
    "Where it runs": (ComputeSettings, Deployment),
}
"""A parameter is listed under the first that has it."""


def schema() -> dict[str, Any]:
    """Describe the parameters as `nextflow_schema.json` does.

    A launch form sends each `default` as if the user had chosen it, which would override a profile,
    an encoder or a model. So defaults are only described.
    """
    properties = {}
    for name, entry in Parameters.model_json_schema()["properties"].items():
        entry |= entry.pop("anyOf", [{}])[0]
        if (usual := entry.pop("default", None)) not in (None, ""):
            own = "the encoder's own, or " if name in ("tile_mpp", "tile_px") else ""
            own = f"{ON_A_GPU} on a GPU, or " if name == "encoder" else own
            entry["description"] += f" [{own}{usual}]"
        properties[name] = {key: value for key, value in entry.items() if key != "title"}
    groups = {}
    for title, kinds in HEADINGS.items():
        names = [name for kind in kinds for name in kind.model_fields]
        listed = {name: properties.pop(name) for name in names if name in properties}
        required = {"required": ["input"]} if "input" in listed else {}
        group = {"title": title, "type": "object", **required, "properties": listed}
        groups[title.lower().replace(" ", "_")] = group
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "histoprog parameters",
        "type": "object",
        "$defs": groups,
        "allOf": [{"$ref": f"#/$defs/{name}"} for name in groups],
    }
