"""Pictures of how well held-out patients were predicted."""

from functools import partial
from itertools import cycle, groupby
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from histoprog.formats.evaluation import SIGNIFICANT, Calibration, Comparison, KaplanMeier, Roc
from histoprog.report.figure import (
    COLUMN,
    GREY,
    HIGH,
    LOW,
    PAGE,
    SERIES,
    Figure,
    Sheet,
    fixed,
    inset,
)
from histoprog.report.wording import count

_GROUP_COLOURS = {"low": LOW, "high": HIGH}
_QUARTERS = (0, 0.25, 0.5, 0.75, 1)


def kaplan_meier(curves: list[KaplanMeier], unit: str, note: str = "") -> Figure:
    def draw(on: Sheet) -> None:
        axes = inset(on, 0.62, 0.83, top=0.55 + 0.12 * bool(note))
        end = max(curve.time[-1] for curve in curves) or 1
        ticks = [
            t for t in MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(0, end) if 0 <= t <= end
        ]
        below = partial(axes.annotate, textcoords="offset points", annotation_clip=False)
        below("Number at risk", (0, 0), (-42, -35), xycoords="axes fraction")
        for row, curve in enumerate(curves):
            colour, down = _GROUP_COLOURS[curve.risk_group], -45 - 10 * row
            _draw_curve(axes, curve, colour)
            name = curve.risk_group.capitalize()
            below(name, (0, 0), (-42, down), xycoords="axes fraction", color=colour)
            for tick in ticks:
                at_risk = [*curve.at_risk, 0][np.searchsorted(curve.time, tick)]
                below(str(at_risk), (tick, 0), (0, down), ha="center", color=colour)
        competes = curves[0].competes
        axes.set(ylim=(0, 1.02), xlim=(-0.02 * end, 1.02 * end), xticks=ticks)
        axes.set_xlabel(f"Time, in {unit}")
        axes.set_title(f"{_title(curves[0], curves[0].subgroup)}\n{note}".strip(), pad=16)
        axes.set_ylabel("Cumulative incidence (%)" if competes else "Survival (%)")
        axes.set_yticks(_QUARTERS, [f"{100 * each:g}" for each in _QUARTERS])
        axes.legend(loc=(0, 1.01), ncols=2, handlelength=1.4, borderpad=0, columnspacing=1.2)

    numbers = [row for curve in curves for row in _long_form(_as_drawn(curve))]
    return fixed(draw, numbers, COLUMN, 3)


def _as_drawn(curve: KaplanMeier) -> dict[str, Any]:
    fields = curve.model_dump(exclude={"competes"})
    if not curve.competes:
        return fields
    turned = (1 - np.array([fields.pop("survival"), curve.ci_high, curve.ci_low])).tolist()
    return fields | dict(zip(["incidence", "ci_low", "ci_high"], turned, strict=True))


def _draw_curve(axes: Axes, curve: KaplanMeier, colour: str) -> None:
    label = f"{curve.risk_group.capitalize()} risk, {count(sum(curve.events), 'event')}"
    lines = np.array([[1, *each] for each in (curve.survival, curve.ci_low, curve.ci_high)])
    time, (value, low, high) = np.append(0, curve.time), 1 - lines if curve.competes else lines
    axes.step(time, value, where="post", color=colour, label=label)
    axes.fill_between(time, low, high, step="post", color=colour, alpha=0.13, lw=0)
    censored = np.flatnonzero(curve.censored) + 1
    axes.plot(time[censored], value[censored], "|", color=colour, markersize=3, markeredgewidth=0.4)


def calibration(points: list[Calibration], unit: str | None) -> Figure:
    def draw(on: Sheet) -> None:
        axes, measure = _square(on), "incidence" if points[0].competes else "survival"
        for (horizon, group), colour in zip(groupby(points, lambda p: p.horizon), cycle(SERIES)):
            x, y, low, high = np.transpose(
                [(p.predicted, p.observed, p.ci_low, p.ci_high) for p in group]
            )
            axes.vlines(x, low, high, colour, alpha=0.4)
            label = f"At {horizon:g} {unit or ''}"
            axes.plot(x, y, "o-", color=colour, markersize=2.5, label=label)
        axes.set(xlabel=f"Predicted {measure}", ylabel=f"Observed {measure}")
        axes.set_title(_title(points[0]))
        axes.legend(loc="lower right")

    return fixed(draw, [dict(point) for point in points], COLUMN, 3)


def roc(curves: list[Roc]) -> Figure:
    def draw(on: Sheet) -> None:
        axes, labels, lines = _square(on), list(dict.fromkeys(c.label for c in curves)), {}
        for curve in curves:
            colour = SERIES[labels.index(curve.label) % len(SERIES)]
            rates = curve.false_positive_rate, curve.true_positive_rate
            (lines[curve.label],) = axes.plot(*rates, color=colour, alpha=0.7, lw=0.9)
        axes.legend(list(lines.values()), list(lines), loc="lower right", handlelength=1.4)
        axes.set(xlabel="1 − specificity", ylabel="Sensitivity", title=_title(curves[0]))

    return fixed(draw, [row for curve in curves for row in _long_form(dict(curve))], COLUMN, 3)


def _square(on: Sheet) -> Axes:
    axes = inset(on, 0.62, right=0.68)
    axes.plot([0, 1], [0, 1], ":", color=GREY, lw=0.7)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xticks=_QUARTERS, yticks=_QUARTERS)
    return axes


def permutation_null(null: list[float], observed: float, name: str, title: str) -> Figure:
    def draw(on: Sheet) -> None:
        axes = inset(on)
        axes.stairs(*np.histogram(null, np.linspace(0, 1, 101)), fill=True, color=GREY)
        axes.axvline(observed, color=HIGH)
        axes.set(xlabel=f"Held-out {name}", ylabel="Shuffles")
        axes.set_title(f"{title} model: {len(null)} shuffles, and the truth in orange")
        axes.set_xlim(min(0.2, observed, *null), 1.01)
        axes.yaxis.set_major_locator(MaxNLocator(3, integer=True))
        axes.xaxis.set_major_locator(MaxNLocator(5))

    shuffled = [{"outcomes": "shuffled", "value": value} for value in null]
    return fixed(draw, [{"outcomes": "observed", "value": observed}, *shuffled], COLUMN, 1.7)


def differences(comparisons: list[Comparison], name: str) -> Figure:
    def draw(on: Sheet) -> None:
        axes = inset(on, 3.2, top=0.25)
        for row, comparison in enumerate(comparisons):
            sure = comparison.p_holm <= SIGNIFICANT
            colour = GREY if not sure else HIGH if comparison.difference > 0 else LOW
            if comparison.ci_low is not None and comparison.ci_high is not None:
                axes.plot([comparison.ci_low, comparison.ci_high], [row, row], color=colour)
            axes.plot(comparison.difference, row, "o", color=colour, markersize=4)
        axes.axvline(0, color=GREY, linestyle=":", lw=0.7)
        labels = [f"{c.arm} − {c.reference}, {c.cohort[:16]}" for c in comparisons]
        axes.set_yticks(range(len(comparisons)), labels)
        axes.set(ylim=(len(comparisons) - 0.5, -0.5), xlabel=f"Difference in {name}")
        axes.xaxis.set_major_locator(MaxNLocator(5))

    return fixed(draw, list(map(dict, comparisons)), PAGE, 0.7 + 0.2 * len(comparisons))


def _long_form(fields: dict[str, Any]) -> list[dict[str, object]]:
    columns = {name: values for name, values in fields.items() if isinstance(values, list)}
    rows = zip(*columns.values(), strict=True)
    return [fields | dict(zip(columns, row, strict=True)) for row in rows]


def _title(row: KaplanMeier | Calibration | Roc, subgroup: str = "") -> str:
    return f"{row.arm} model, {row.cohort} cohort" + f", {subgroup}" * bool(subgroup)
