"""What one row of a samplesheet or clinical table may say."""

import math
import re
from pathlib import PurePosixPath
from typing import Annotated, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from histoprog.artefacts.cohort import DEVELOPMENT, FINAL
from histoprog.cohort.table import Line

FEATURE_SUFFIXES = (".h5", ".hdf5", ".pt", ".npy")
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "<na>", "-", "--", "'--", "–", "—", ".", "?"}
_MISSING |= {"unknown", "not reported", "[not available]", "[unknown]", "[discrepancy]"}
_MISSING |= {"[not applicable]", "[not evaluated]"}
DAYS_IN = {"days": 1, "weeks": 7, "months": 365.25 / 12, "years": 365.25}
_VERBATIM = {"slide_id", "patient_id", "cohort"}
_EVENTS = dict.fromkeys(("1", "true", "yes", "dead", "deceased", "1:deceased"), True)
_EVENTS |= dict.fromkeys(("0", "false", "no", "alive", "living", "0:living", "censored"), False)


def is_missing(column: str, text: str) -> bool:
    """`NA` is a legal ID, but no time or label."""
    return not text if column in _VERBATIM else text.casefold() in _MISSING


def event_code(text: str) -> str:
    """Spell `1.0` and `1`, or `Dead` and `dead`, in one way."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", text.casefold())


def _number(text: str, info: ValidationInfo) -> float:
    return parse_number(text, (info.context or {})["unsure_marks"][info.field_name])


def parse_number(text: str, unsure: set[str]) -> float:
    """`unsure` holds the marks that could separate thousands in this column."""
    if grouped := re.fullmatch(r"[1-9]\d{0,2}([.,])\d{3}", text):
        mark = grouped[1]
        if mark in unsure:
            raise ValueError(
                f'is {text}, where "{mark}" may mark thousands or decimals. '
                f"Write {text.replace(mark, '')} or {text.replace(mark, '.')}0."
            )
    try:
        number = float(_without_thousands(text).replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f'is "{text}", which is no number. Write a plain one, or leave it empty.')
    return number


def _without_thousands(text: str) -> str:
    """Spaces can only group digits, and so can a mark that is repeated or precedes another."""
    grouped = re.fullmatch(r"[1-9]\d{0,2}([\s.,'])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?", text)
    if grouped and (grouped[1] not in ".," or grouped[2] or grouped[3]):
        return text.replace(grouped[1], "")
    return text


Number = Annotated[float | None, BeforeValidator(_number)]
NUMBERS = ("time", "mpp")


class PatientRow(BaseModel):
    """The columns that either table may hold."""

    where: str
    patient_id: str | None = None
    cohort: str | None = None
    fold: str | None = None
    time: Number = None
    time_unit: str | None = None
    event: bool | None = None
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
    def _reserve_final(cls, fold: str) -> str:
        if fold == FINAL:
            raise ValueError(f'is "{FINAL}", the name of the model of all patients. Rename it.')
        return fold

    @field_validator("time")
    @classmethod
    def _not_negative(cls, time: float) -> float:
        if time < 0:
            raise ValueError(f"is {time:g}, but a time cannot be negative. Correct or empty it.")
        return time

    @field_validator("time_unit")
    @classmethod
    def _known_unit(cls, text: str) -> str:
        unit = next((unit for unit in DAYS_IN if unit.startswith(text.casefold())), None)
        if unit is None:
            raise ValueError(f'is "{text}". Use {", ".join(DAYS_IN)}.')
        return unit

    @field_validator("event", mode="before")
    @classmethod
    def _decode_event(cls, text: str, info: ValidationInfo) -> bool:
        code, declared = event_code(text), (info.context or {})["event_value"]
        if declared is not None:
            return code == event_code(declared)
        if code not in _EVENTS:
            raise ValueError(
                f"is {text}, but only 0 and 1 are understood. "
                f"If {text} means death, pass --event_value {text}."
            )
        return _EVENTS[code]


class SheetRow(PatientRow):
    slide_id: str = ""
    slide: str | None = None
    features: str | None = None
    mpp: Number = None
    kind: str = "wsi"
    annotation: str | None = None

    @property
    def path(self) -> str:
        return self.features or self.slide or ""

    @field_validator("features")
    @classmethod
    def _known_format(cls, path: str) -> str:
        if not path.lower().endswith(FEATURE_SUFFIXES):
            raise ValueError(f'is "{path}". Give a file ending in {", ".join(FEATURE_SUFFIXES)}.')
        return path

    @field_validator("mpp")
    @classmethod
    def _plausible_scale(cls, mpp: float) -> float:
        if not 0.05 <= mpp <= 16:
            raise ValueError(f"is {mpp:g}. Give µm per pixel, such as 0.25 or 0.5.")
        return mpp

    @field_validator("kind")
    @classmethod
    def _known_kind(cls, kind: str) -> str:
        if kind.casefold() not in ("wsi", "core"):
            raise ValueError(f'is "{kind}". Use wsi, or core for one cut-out TMA core.')
        return kind.casefold()

    @model_validator(mode="after")
    def _name_the_slide(self) -> Self:
        if not self.path:
            raise ValueError('"slide" and "features" are both empty. Give a path in one.')
        if self.annotation and self.features:
            raise ValueError(
                '"annotation" chooses tiles of a slide, but "features" are embedded already. '
                "Empty one of the two."
            )
        self.slide_id = self.slide_id or PurePosixPath(self.path).stem
        return self


def explain(line: Line, error: ValidationError) -> list[str]:
    return [
        f"{line.where}: "
        + "".join(f'"{column}" ' for column in mistake["loc"])
        + mistake["msg"].removeprefix("Value error, ")
        for mistake in error.errors()
    ]
