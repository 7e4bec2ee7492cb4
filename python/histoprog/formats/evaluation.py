"""The numbers that a study reports."""

from collections.abc import Mapping
from typing import Any, Literal, Self, TypeVar

from histoprog.formats.files import Document, Record
from histoprog.formats.predictions import Prediction, Split, Unscored

SIGNIFICANT = 0.05
NOT_ESTIMABLE = "not estimable"
Row = TypeVar("Row", bound=Record)


def with_task(row: Mapping[str, object], task: str, time_unit: str | None) -> dict[str, object]:
    """A row of an endpoint's own table or figure, which names it and the unit of any time."""
    unit = {"time_unit": time_unit} if row.keys() & {"time", "horizon"} else {}
    return {**row, "task": task, **unit}


class Metric(Record):
    cohort: str
    split: Split
    task: str
    arm: str
    metric: str
    value: float
    sd: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    n: int
    note: str = ""
    """Why the value is NaN."""


class SubgroupMetric(Metric):
    subgroup: str


class Calibration(Record):
    """Patients of like predictions, beside what was seen of them."""

    cohort: str
    arm: str
    horizon: float
    n: int
    predicted: float
    observed: float
    ci_low: float
    ci_high: float
    competes: bool = False
    """Whether the figures are cumulative incidences, and not chances of survival."""


class Miscalibration(Calibration):
    """The widest gap of an arm whose calibration has failed."""

    p: float
    """Allows for the number of times and groups."""
    of_everyone: bool


class Adjusted(Record):
    """One term of a Cox model of the covariates and the held-out image score."""

    cohort: str
    term: str
    n: int
    events: int
    ratio: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    wald_p: float | None = None
    proportional_hazards_p: float | None = None
    unadjusted_ratio: float | None = None
    """Of the image score, in the same patients."""
    note: str = ""


class Comparison(Record):
    cohort: str
    task: str
    metric: str
    arm: str
    reference: str
    difference: float
    ci_low: float | None
    ci_high: float | None
    p: float
    p_holm: float
    n: int

    def reversed(self) -> Self:
        low, high = (None if limit is None else -limit for limit in (self.ci_high, self.ci_low))
        swapped = {"arm": self.reference, "reference": self.arm, "difference": -self.difference}
        return self.model_copy(update=swapped | {"ci_low": low, "ci_high": high})


class Control(Record):
    """A cross-validated check on whether an arm has only learned the specimens' sizes."""

    task: str
    control: Literal["tile_count_alone", "equal_tile_counts"]
    arm: str
    metric: str
    value: float
    n: int
    tiles: int | None = None


class Refits(Document):
    """What refitting one arm on altered data showed."""

    task: str
    arm: str
    observed: dict[str, float] = {}
    null: dict[str, list[float]] = {}
    p: dict[str, float] = {}
    controls: list[Control] = []


class KaplanMeier(Record):
    cohort: str
    arm: str
    subgroup: str = ""
    risk_group: str
    time: list[float]
    survival: list[float]
    ci_low: list[float]
    ci_high: list[float]
    at_risk: list[int]
    events: list[int]
    censored: list[int]
    competes: bool = False
    """Whether one less `survival` is a cumulative incidence, and is drawn in its place."""


class Roc(Record):
    cohort: str
    arm: str
    label: str
    fold: str
    false_positive_rate: list[float]
    true_positive_rate: list[float]


class Evaluation(Document):
    metrics: list[Metric] = []
    subgroups: list[SubgroupMetric] = []
    comparisons: list[Comparison] = []
    refits: list[Refits] = []
    tables: dict[str, dict[str, list[dict[str, Any]]]] = {}
    """What each endpoint adds of its own, such as curves: by task, and then by type of row."""
    scores: list[Prediction] = []
    """The primary arm's, from the first fold that held each patient out and the final model."""
    calibrations: dict[str, dict[str, dict[str, Any]]] = {}
    """Those of the final model, by arm and then by task."""
    unscored: list[Unscored] = []
    far: list[str] = []
    time_unit: str | None = None
    notes: list[str] = []

    def add(self, task: str, row: Record) -> None:
        if type(row) is Metric:
            self.metrics.append(row)
        else:
            self.tables.setdefault(task, {}).setdefault(type(row).__name__, []).append(dict(row))

    def rows(self, task: str, kind: type[Row]) -> list[Row]:
        return [kind(**row) for row in self.tables.get(task, {}).get(kind.__name__, [])]


class Effect(Record):
    """One cluster's hazard or odds ratio, per standard deviation of its CLR value.

    The ratio is within sites and strata, and adjusted for the covariates. The crude one is not.
    """

    task: str
    label: str | None
    cluster: int
    ratio: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    wald_p: float | None = None
    fdr_q: float | None = None
    crude_ratio: float | None = None
    crude_ci_low: float | None = None
    crude_ci_high: float | None = None
    penalised_ratio: float
    penalised_ci_low: float
    penalised_ci_high: float
    name: str = ""
    note: str = ""
    """Why there is no ratio."""

    @property
    def shown(self) -> float:
        """The ratio, or the crude one if there is no other."""
        return self.ratio or self.crude_ratio or 1

    @property
    def limits(self) -> tuple[float, float]:
        """Of that one."""
        return self.ci_low or self.crude_ci_low or 1, self.ci_high or self.crude_ci_high or 1

    @property
    def sure(self) -> bool:
        return self.fdr_q is not None and self.fdr_q <= SIGNIFICANT


class Effects(Document):
    rows: list[Effect]
