"""How numbers and verdicts are written."""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

from histoprog.formats.cells import PairedTest
from histoprog.formats.cohort import DEVELOPMENT, ClusterReview
from histoprog.formats.evaluation import NOT_ESTIMABLE, Metric
from histoprog.formats.pictures import scale_bar_length

_CELL_MEASURES = {
    "density": ("density of {}", ", per mm²"),
    "share": ("share of {}", ", %"),
    "shannon": ("Shannon diversity", ""),
    "simpson": ("Simpson diversity", ""),
    "clustering": ("clustering around {}", ", µm"),
}


@dataclass(frozen=True)
class Verdict:
    kind: Literal["signal", "none", "untested"]
    headline: str
    evidence: str
    role: Literal["result", "gain", "warning"] = "warning"
    """A gain says whether the image adds to the covariates."""
    task: str = ""
    cohort: str = ""

    def adding(self, sentence: str) -> Self:
        return replace(self, evidence=f"{self.evidence} {sentence}")


def where(cohort: str) -> str:
    if cohort == DEVELOPMENT:
        return "on held-out patients"
    # These may be the parts of a fixed split, from the very hospitals that trained the model.
    kind = "held-out" if cohort in ("validation", "test") else "external"
    return f'in the {kind} cohort "{cohort}"'


def interval(low: float | None, high: float | None, digits: int = 2) -> str:
    return NOT_ESTIMABLE if low is None else f"{low:.{digits}f} to {high:.{digits}f}"


def with_interval(metric: Metric | None, lacking: str = "–", digits: int = 2) -> str:
    if metric is None or metric.note:
        return NOT_ESTIMABLE if metric else lacking
    return f"{metric.value:.{digits}f} ({interval(metric.ci_low, metric.ci_high, digits)})"


def or_why(metric: Metric | None) -> str:
    """The estimate, or the reason why there is none."""
    return (metric and metric.note) or with_interval(metric, NOT_ESTIMABLE)


def with_sd(metric: Metric | None) -> str:
    if metric is None:
        return "–"
    return f"{metric.value:.2f}" + ("" if metric.sd is None else f" ± {metric.sd:.2f}")


def p_value(p: Metric | float | None) -> str:
    if p is None:
        return "–"
    value = p.value if isinstance(p, Metric) else p
    return f"{value:.1e}" if value < 0.001 else f"{value:.3f}" if value < 0.1 else f"{value:.2f}"


def short_p(p: Metric | float | None, floor: float = 0.001) -> str:
    """At or below the floor, only a bound is known or of use."""
    value = p.value if isinstance(p, Metric) else p
    if value is None or not value <= floor * (1 + 1e-9):
        return p_value(p)
    return f"< {max(math.ceil(1000 * value - 1e-6), 1) / 1000:.3f}"


def stated(p: str, name: str = "p") -> str:
    return f"{name} {p}" if p.startswith("<") else f"{name} = {p}"


def ratio(value: float | None, low: float | None, high: float | None) -> str:
    return f"{value:.2f} ({interval(low, high)})" if value else NOT_ESTIMABLE


def listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def share(count: int, total: int) -> str:
    return f"{count:,} ({100 * count / total:.0f})" if total else "–"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def short_title(review: ClusterReview, cluster: int, letters: int = 26) -> str:
    """Of a cluster, to fit beside a chart."""
    title = review.title(cluster)
    return title if len(title) <= letters else f"{title[: letters - 1]}…"


def bar_um(side_um: float) -> float:
    """The scale bar on a tile's picture."""
    return scale_bar_length(side_um / 2)


def cell_measure(test: PairedTest, unit: bool = False) -> str:
    name, measured_in = _CELL_MEASURES[test.measure]
    text = name.format(test.phenotype)
    return text[0].upper() + text[1:] + measured_in if unit else text


def percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.01 else f"{share:.0%}"
