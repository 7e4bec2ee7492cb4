"""The frozen model or atlas of an earlier study, and the parameters that come with it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import JsonValue, ValidationError

from histoprog.cohort.rows import DAYS_IN
from histoprog.encoders.slide_level import slide_encoders
from histoprog.endpoints import endpoints_named
from histoprog.endpoints.survival import SurvivalEndpoint
from histoprog.formats import migrations
from histoprog.formats.atlas import Atlas
from histoprog.formats.cohort import ClusterReview
from histoprog.formats.embeddings import Origin
from histoprog.formats.files import NewerFormatError
from histoprog.formats.model import Arm, FrozenArm, ModelCard
from histoprog.formats.regions import RegionFit
from histoprog.formats.settings import EVERY
from histoprog.models.arms import ARMS
from histoprog.models.covariates import runaway_levels
from histoprog.pipeline.parameters import FROZEN, Parameters, read_parameters, with_rivals


@dataclass
class Given:
    parameters: Parameters
    problems: list[str] = field(default_factory=list)
    folder: Path | None = None
    card: ModelCard | None = None
    origin: Origin | None = None
    vector_origin: Origin | None = None
    review: ClusterReview = field(default_factory=ClusterReview)
    has_atlas: bool = False
    classes_known: list[str] = field(default_factory=list)
    """Fingerprints of the slides whose classes shaped the atlas of `--atlas`."""
    runaway_levels: set[str] = field(default_factory=set)
    frozen_arms: dict[str, Arm] = field(default_factory=dict)

    @property
    def arms(self) -> dict[str, Arm]:
        """Those that run, the primary first. A frozen model brings its own rows."""
        table = self.frozen_arms or ARMS
        return {name: table[name] for name in self.parameters.arm_names if name in table}

    def holds(self, name: str) -> bool:
        """Whether this part of a frozen model was given, so that it is not learned again."""
        return self.card is not None or (name == "atlas.h5" and self.has_atlas)

    @property
    def attention_arms(self) -> list[str]:
        return [name for name, arm in self.arms.items() if arm.attention]

    @property
    def uses_covariates(self) -> bool:
        return bool(self.parameters.covariates) and (
            self.card is None or any(arm.covariates for arm in self.arms.values())
        )


def read_given(asked: dict[str, JsonValue], folder: Path | None) -> Given:
    """Read the parameters. Those that the user left out are taken from what was given."""
    given = Given(*read_parameters(asked), folder)
    model, atlas = given.parameters.model, given.parameters.atlas
    if model is None and atlas is None:
        return given
    if model is not None and atlas is not None:
        given.problems.append("--model holds its own atlas. Give either it or --atlas.")
        return given
    flag, name = ("--model", "model.json") if model is not None else ("--atlas", "atlas.h5")
    if folder is None or not (folder / name).is_file():
        given.problems.append(
            f"{flag} is {model or atlas}, but there is no {name} there. "
            "Give the model/ folder of an earlier study's results."
        )
        return given
    try:
        stored = _read_model(given, folder) if model is not None else _read_atlas(given, folder)
    except NewerFormatError as error:
        given.problems.append(f"{flag} is {model or atlas}, but {error}.")
        return given
    except (OSError, KeyError, ValidationError) as error:
        cause = str(error).splitlines()[0]
        given.problems.append(
            f"{flag} is {model or atlas}, which is not whole ({cause}). Copy it again."
        )
        return given
    given.has_atlas = (folder / "atlas.h5").is_file()
    chosen = {name: getattr(given.parameters, name) for name in given.parameters.model_fields_set}
    if given.card and "arms" in chosen:
        chosen["arms"] = with_rivals(given.parameters.arm_names, given.frozen_arms)
    given.problems += _conflicts(flag, chosen, stored)
    given.parameters = Parameters.model_validate(stored | chosen)
    return given


def _read_model(given: Given, folder: Path) -> dict[str, JsonValue]:
    card = ModelCard.read(folder / "model.json")
    endpoints = {endpoint.name: endpoint for endpoint in endpoints_named(card.kinds)}
    given.card = card
    if given.card.time_unit not in (None, *DAYS_IN):
        given.problems.append(
            f'The "time_unit" of model.json is "{given.card.time_unit}". '
            f"Write one of {', '.join(DAYS_IN)}."
        )
        given.card = given.card.model_copy(update={"time_unit": None})
    given.origin, given.review = given.card.origin, given.card.review
    for name in str(given.card.parameters["arms"]).split(","):
        arm = FrozenArm.read(folder / "arms" / f"{name}.json")
        given.frozen_arms[name] = arm.row
        if arm.row.takes_vectors:
            given.vector_origin = arm.origin
        elif arm.row.slide_encoder not in slide_encoders():
            given.problems.append(
                f"The model's arm {name} needs the slide-level encoder {arm.row.slide_encoder}, "
                f"which this histoprog lacks. Install version {given.card.version}."
            )
        for task, model in arm.models.items():
            if isinstance(endpoints[task], SurvivalEndpoint):
                given.runaway_levels.update(runaway_levels(model))
            if model.attention:
                (folder / "arms" / f"{name}.{task}.safetensors").stat()
        if arm.atlas and Atlas.read(folder / "atlas.h5").digest != arm.atlas:
            raise KeyError("atlas.h5 is another study's")
        for file in RegionFit.read(folder / "regions/regions.json").files if arm.network else ():
            (folder / "regions" / file).stat()
    return {"max_tiles": EVERY, **migrations.UNSTORED} | given.card.parameters


def _read_atlas(given: Given, folder: Path) -> dict[str, JsonValue]:
    atlas = Atlas.read(folder / "atlas.h5")
    if (folder / "model.json").is_file():
        review = ModelCard.read(folder / "model.json").review
        given.review = review if review.atlas == atlas.name else given.review
    header = atlas.header
    given.origin, given.classes_known = header.origin, header.fingerprints * header.labelled
    return header.settings.model_dump(exclude={"seed"}) | header.origin.parameters


def _conflicts(
    flag: str, chosen: dict[str, JsonValue], stored: dict[str, JsonValue]
) -> Iterator[str]:
    for name in sorted(chosen.keys() & stored.keys() & FROZEN):
        # Fewer arms than the model holds may be applied.
        fewer = name == "arms" and {*str(chosen[name]).split(",")} <= {
            *str(stored[name]).split(",")
        }
        if chosen[name] != stored[name] and not fewer:
            made = "without it" if stored[name] is None else f"with {stored[name]}"
            yield f"--{name} is {chosen[name]}, but the {flag} was made {made}. Leave it out."
