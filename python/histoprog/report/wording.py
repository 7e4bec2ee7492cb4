"""How numbers are written."""

from histoprog.artefacts.evaluation import Metric

METRIC_NAMES = {"c_index": "C-index", "auc": "AUC"}


def interval(low: float | None, high: float | None, digits: int = 2) -> str:
    return "not estimable" if low is None else f"{low:.{digits}f} to {high:.{digits}f}"


def with_interval(metric: Metric | None, lacking: str = "–") -> str:
    return f"{metric.value:.2f} ({interval(metric.ci_low, metric.ci_high)})" if metric else lacking


def with_sd(metric: Metric | None) -> str:
    if metric is None:
        return "–"
    return f"{metric.value:.2f}" + ("" if metric.sd is None else f" ± {metric.sd:.2f}")


def p_value(p: Metric | float | None) -> str:
    if p is None:
        return "–"
    value = p.value if isinstance(p, Metric) else p
    return f"{value:.1e}" if value < 0.001 else f"{value:.3f}" if value < 0.1 else f"{value:.2f}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def percent(share: float) -> str:
    return f"{share:.0%}"
