"""Pictures of how well held-out patients were predicted."""

from itertools import cycle, groupby
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Drawing
from matplotlib.ticker import MaxNLocator

from histoprog.formats.evaluation import SIGNIFICANT, Calibration, Comparison, KaplanMeier, Roc
from histoprog.report.figure import GREY, HIGH, LOW, SERIES, Figure, chart

_GROUP_COLOURS = {"low": LOW, "high": HIGH}


def kaplan_meier(curves: list[KaplanMeier], unit: str) -> Figure:
    title = f"{_title(curves[0])}\n{curves[0].subgroup}".strip()
    drawing, competes = Drawing((4.8, 4.3)), curves[0].competes
    measure = "Cumulative incidence" if competes else "Survival"
    axes, table = drawing.subplots(2, sharex=True, height_ratios=[6, 1])
    end = max(curve.time[-1] for curve in curves) or 1
    ticks = [t for t in MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(0, end) if 0 <= t <= end]
    for row, curve in enumerate(curves):
        colour = _GROUP_COLOURS[curve.risk_group]
        _draw_curve(axes, curve, colour)
        for tick in ticks:
            at_risk = [*curve.at_risk, 0][np.searchsorted(curve.time, tick)]
            table.text(tick, row, str(at_risk), ha="center", va="center", color=colour)
    axes.set(ylim=(0, 1.02), xlim=(-0.05 * end, 1.04 * end), ylabel=measure, title=title)
    axes.set(xticks=ticks, xlabel=f"Time, in {unit}")
    axes.tick_params(labelbottom=True)
    axes.legend(loc="best")
    table.set(ylim=(len(curves) - 0.5, -0.5))
    table.set_yticks(range(len(curves)), [curve.risk_group.capitalize() for curve in curves])
    table.set_title("Number at risk", loc="left", size=9)
    table.tick_params(length=0, labelbottom=False)
    table.spines[:].set_visible(False)
    return Figure(drawing, [row for curve in curves for row in _long_form(_as_drawn(curve))])


def _as_drawn(curve: KaplanMeier) -> dict[str, Any]:
    fields = curve.model_dump(exclude={"competes"})
    if not curve.competes:
        return fields
    turned = (1 - np.array([fields.pop("survival"), curve.ci_high, curve.ci_low])).tolist()
    return fields | dict(zip(["incidence", "ci_low", "ci_high"], turned, strict=True))


def _draw_curve(axes: Axes, curve: KaplanMeier, colour: str) -> None:
    label = (
        f"{curve.risk_group.capitalize()} risk: n = {curve.at_risk[0]}, {sum(curve.events)} events"
    )
    lines = np.array([[1, *each] for each in (curve.survival, curve.ci_low, curve.ci_high)])
    time, (value, low, high) = np.append(0, curve.time), 1 - lines if curve.competes else lines
    axes.step(time, value, where="post", color=colour, label=label)
    axes.fill_between(time, low, high, step="post", color=colour, alpha=0.13, lw=0)
    censored = np.flatnonzero(curve.censored) + 1
    axes.plot(time[censored], value[censored], "|", color=colour, markersize=4, markeredgewidth=0.5)


def calibration(points: list[Calibration], unit: str | None) -> Figure:
    drawing, axes = chart(3.2, 3.4)
    measure = "incidence" if points[0].competes else "survival"
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    for (horizon, group), colour in zip(groupby(points, lambda p: p.horizon), cycle(SERIES)):
        x, y, low, high = np.transpose(
            [(p.predicted, p.observed, p.ci_low, p.ci_high) for p in group]
        )
        axes.vlines(x, low, high, colour, alpha=0.4)
        axes.plot(
            x, y, "o-", color=colour, markersize=3, lw=1, label=f"At {horizon:g} {unit or ''}"
        )
    axes.set(xlabel=f"Predicted {measure}", ylabel=f"Observed {measure}", aspect="equal")
    axes.set_title(_title(points[0]), size=9, wrap=True)
    axes.legend(loc="best")
    return Figure(drawing, [dict(point) for point in points])


def roc(curves: list[Roc]) -> Figure:
    drawing, axes = chart(4.4, 4.1)
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    labels, lines = list(dict.fromkeys(curve.label for curve in curves)), {}
    for curve in curves:
        colour = SERIES[labels.index(curve.label) % len(SERIES)]
        rates = curve.false_positive_rate, curve.true_positive_rate
        (lines[curve.label],) = axes.plot(*rates, color=colour, alpha=0.65, lw=1.2)
    axes.legend(list(lines.values()), list(lines), loc="lower right")
    axes.set(
        xlabel="1 − specificity", ylabel="Sensitivity", title=_title(curves[0]), aspect="equal"
    )
    return Figure(drawing, [row for curve in curves for row in _long_form(dict(curve))])


def permutation_null(null: list[float], observed: float, name: str, title: str) -> Figure:
    drawing, axes = chart(4.8, 2.1)
    edges = np.linspace(0, 1, 101).tolist()
    axes.hist(null, edges, color=GREY, label=f"{len(null)} shuffles")
    axes.axvline(observed, color=HIGH, label="Observed")
    axes.set(xlabel=f"Held-out {name}", ylabel="Shuffles", title=title)
    axes.set_xlim(min(0.2, observed, *null), 1.01)
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    drawing.legend(loc="outside right upper")
    shuffled = [{"outcomes": "shuffled", "value": value} for value in null]
    return Figure(drawing, [{"outcomes": "observed", "value": observed}, *shuffled])


def differences(comparisons: list[Comparison], name: str) -> Figure:
    drawing, axes = chart(8, 0.8 + 0.28 * len(comparisons))
    for row, comparison in enumerate(comparisons):
        sure = comparison.p_holm <= SIGNIFICANT
        colour = GREY if not sure else HIGH if comparison.difference > 0 else LOW
        if comparison.ci_low is not None and comparison.ci_high is not None:
            axes.hlines(row, comparison.ci_low, comparison.ci_high, colour)
        axes.plot(comparison.difference, row, "o", color=colour)
    axes.axvline(0, color=GREY, linestyle=":")
    axes.set_yticks(
        range(len(comparisons)), [f"{c.arm} − {c.reference}, {c.cohort}" for c in comparisons]
    )
    axes.set(ylim=(len(comparisons) - 0.5, -0.5))
    axes.set_xlabel(f"Difference in {name}")
    return Figure(drawing, [dict(comparison) for comparison in comparisons])


def _long_form(fields: dict[str, Any]) -> list[dict[str, object]]:
    columns = {name: values for name, values in fields.items() if isinstance(values, list)}
    rows = zip(*columns.values(), strict=True)
    return [fields | dict(zip(columns, row, strict=True)) for row in rows]


def _title(row: KaplanMeier | Calibration | Roc) -> str:
    return f"{row.arm}, {row.cohort} cohort"
