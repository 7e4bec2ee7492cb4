"""What one row of a samplesheet or clinical table may say."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Self, get_args

from pydantic import BaseModel, ValidationInfo, field_validator, model_validator

from histoprog.cohort.splits import part_named
from histoprog.cohort.values import parse_number
from histoprog.formats.cohort import DEVELOPMENT, FINAL
from histoprog.formats.tma import LARGEST_UM, SMALLEST_UM, Orientation

FEATURE_SUFFIXES = (".h5", ".hdf5", ".pt", ".npy")
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "<na>", "-", "--", "'--", "–", "—", ".", "?"}
_MISSING |= {"unknown", "not reported", "[not available]", "[unknown]", "[discrepancy]"}
_MISSING |= {"[not applicable]", "[not evaluated]", "[not reported]", "not available", "missing"}
_MISSING |= {"not applicable", "n.a.", "#na", "#null!", "<null>", "(blank)", "\\n", "---"}
DAYS_IN = {"days": 1, "weeks": 7, "months": 365.25 / 12, "years": 365.25}
_VERBATIM = {"slide_id", "patient_id", "cohort"}
FILES = (
    "slide",
    "features",
    "vector",
    "annotation",
    "qc_mask",
    "segmentation",
    "tma_map",
    "tma_cores",
    "if_image",
    "cells",
    "landmarks",
)
LENGTHS = ("mpp", "if_mpp", "core_um")
_NEVER_A_CLASS = {"time", "time_unit", "event", "kind", "tma_orientation", *FILES, *LENGTHS}


def is_missing(column: str, text: str) -> bool:
    """`NA` is a legal ID, but no time or label. `None` is a legal label, but no time."""
    if column in _VERBATIM:
        return not text
    word = text.casefold()
    return word in _MISSING or (word in ("none", "nat") and column in _NEVER_A_CLASS)


class PatientRow(BaseModel):
    """The columns that either table may hold."""

    where: str
    patient_id: str | None = None
    cohort: str | None = None
    fold: str | None = None
    time: float | None = None
    time_unit: str | None = None
    event: bool | None = None
    competing: bool | None = None
    """Whether the event's column holds a competing one. It has no column of its own."""
    label: str | None = None

    @field_validator("cohort")
    @classmethod
    def _spell_development(cls, cohort: str) -> str:
        if cohort.casefold() in _MISSING:
            raise ValueError(
                f'is "{cohort}", which may be a name or a missing value. '
                f"Write {DEVELOPMENT}, or a longer name for an external cohort."
            )
        return DEVELOPMENT if cohort.casefold() == DEVELOPMENT else cohort

    @field_validator("fold")
    @classmethod
    def _spell_fold(cls, fold: str) -> str:
        if fold == FINAL:
            raise ValueError(f'is "{FINAL}", the name of the model of all patients. Rename it.')
        return part_named(fold) or fold

    @field_validator("time_unit")
    @classmethod
    def _known_unit(cls, text: str) -> str:
        unit = next((unit for unit in DAYS_IN if unit.startswith(text.casefold())), None)
        if unit is None:
            raise ValueError(f'is "{text}". Use {", ".join(DAYS_IN)}.')
        return unit

    @field_validator("event", mode="before")
    @classmethod
    def _decode_event(cls, text: str, info: ValidationInfo) -> bool | None:
        event: bool | None = (info.context or {})["event"].is_event(text)
        return event


class SheetRow(PatientRow):
    slide_id: str = ""
    slide: str | None = None
    features: str | None = None
    vector: str | None = None
    mpp: float | None = None
    kind: str = "wsi"
    annotation: str | None = None
    qc_mask: str | None = None
    segmentation: str | None = None
    tma_map: str | None = None
    tma_cores: str | None = None
    tma_orientation: Orientation | None = None
    core_um: float | None = None
    if_image: str | None = None
    if_mpp: float | None = None
    cells: str | None = None
    landmarks: str | None = None

    @property
    def has_section(self) -> bool:
        return bool(self.if_image or self.cells)

    @property
    def has_tiles(self) -> bool:
        return bool(self.features or self.slide)

    @property
    def is_embedded_here(self) -> bool:
        return bool(self.slide and not self.features)

    @property
    def path(self) -> str:
        return self.features or self.slide or self.vector or ""

    @field_validator("features", "vector")
    @classmethod
    def _known_format(cls, path: str) -> str:
        if not path.lower().endswith(FEATURE_SUFFIXES):
            raise ValueError(f'is "{path}". Give a file ending in {", ".join(FEATURE_SUFFIXES)}.')
        return path

    @field_validator("core_um", mode="before")
    @classmethod
    def _plausible_core(cls, text: str, info: ValidationInfo) -> float:
        diameter = parse_number(text, (info.context or {})["core_um"])
        if not SMALLEST_UM <= diameter <= LARGEST_UM:
            raise ValueError(f"is {diameter:g}. Give a core's diameter in µm, such as 600.")
        return diameter

    @field_validator("tma_orientation", mode="before")
    @classmethod
    def _known_orientation(cls, text: str) -> str:
        if (plain := text.casefold().removesuffix(".0")) not in get_args(Orientation):
            raise ValueError(f'is "{text}". Use {", ".join(get_args(Orientation))}.')
        return plain

    @field_validator("mpp", "if_mpp", mode="before")
    @classmethod
    def _plausible_scale(cls, text: str, info: ValidationInfo) -> float:
        mpp = parse_number(text, (info.context or {})[info.field_name])
        if not 0.05 <= mpp <= 16:
            raise ValueError(f"is {mpp:g}. Give µm per pixel, such as 0.25 or 0.5.")
        return mpp

    @field_validator("kind")
    @classmethod
    def _known_kind(cls, kind: str) -> str:
        if kind.casefold() not in ("wsi", "core", "tma"):
            raise ValueError(f'is "{kind}". Use wsi, tma for a whole array, or core for one core.')
        return kind.casefold()

    @model_validator(mode="after")
    def _name_the_slide(self) -> Self:
        if not self.path:
            raise ValueError('"slide" and "features" are both empty. Give a path in one.')
        if conflict := next(self._conflicts(), None):
            raise ValueError(conflict)
        self.slide_id = self.slide_id or PurePosixPath(self.path).stem
        return self

    def _conflicts(self) -> Iterator[str]:
        def given(*columns: str) -> list[str]:
            return [column for column in columns if getattr(self, column) is not None]

        for column in given("annotation", "tma_map", "if_image", "cells") if self.features else ():
            yield f'"{column}" needs the slide\'s own tiles, but "features" is given. Empty one.'
        for column in given("annotation", "if_image", "cells") if not self.has_tiles else ():
            yield f'"{column}" needs a "slide". Give one, or empty it.'
        if self.qc_mask and (not self.is_embedded_here or self.kind == "tma"):
            yield '"qc_mask" is for a "slide" that has no "features" and is no array. Empty it.'
        if self.kind != "tma":
            for column in given("tma_map", "tma_cores", "tma_orientation"):
                yield f'"{column}" is given, but "kind" is {self.kind}. Write tma, or empty it.'
        else:
            if not self.tma_map:
                yield '"kind" is tma, but "tma_map" is empty. Give the table of its patients.'
            for column in given("patient_id", "time", "event", "vector"):
                yield (
                    f'"{column}" is given, but an array holds many patients. Empty it: '
                    '"tma_map" names them, and --clinical gives their outcomes.'
                )
        if self.cells and not (self.if_image or self.landmarks):
            yield '"cells" cannot be placed on the slide. Give their "if_image", or "landmarks".'
        if self.landmarks and not self.has_section:
            yield '"landmarks" is given, but neither "if_image" nor "cells". Give one of them.'
