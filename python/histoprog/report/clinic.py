"""The arms that a clinic would weigh against each other, and their decision curves."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from matplotlib.ticker import PercentFormatter

from histoprog.formats.decisions import NetBenefit
from histoprog.report.figure import COLUMN, GREY, PAGE, SERIES, Figure, PlacedFigure, blank, inset
from histoprog.report.findings import Drawable, Findings

_MOST_PANELS, _ACROSS = 6, 3


def decision_figures(findings: Findings, endpoint: Drawable[Any]) -> Iterator[PlacedFigure]:
    arms, unit = findings.clinic_arms(endpoint), findings.job.time_unit
    rows = (r for r in findings.evaluation.rows(endpoint.name, NetBenefit) if r.arm in arms)
    for cohort, own in groupby(rows, lambda row: row.cohort):
        figure = decision_curves(list(own), arms, unit)
        yield PlacedFigure("decision_curves", (endpoint.name, cohort), figure)


def decision_curves(rows: list[NetBenefit], arms: list[str], unit: str | None) -> Figure:
    panels = [list(own) for _, own in groupby(rows, lambda r: (r.horizon, r.label))][:_MOST_PANELS]
    down, across = -(-len(panels) // _ACROSS), min(len(panels), _ACROSS)
    size = (PAGE, 0.65 + 2 * down) if across > 1 else (COLUMN, 3)
    drawing, lines = blank(*size), {}
    for number, own in enumerate(panels):
        (band, column), first = divmod(number, across), own[0]
        left, top = column * size[0] / across, 0.25 + 2 * band
        right, bottom = size[0] * (1 - 1 / across) - left, 0.4 + 2 * (down - 1 - band)
        axes = inset(drawing, left + 0.55, bottom + 0.4, right + 0.15, top + 0.2)
        for arm, points in groupby(own, lambda row: row.arm):
            curve = list(points)
            x, colour = [point.threshold for point in curve], SERIES[arms.index(arm)]
            (lines[arm],) = axes.plot(x, [row.net_benefit for row in curve], color=colour, lw=1.3)
        (lines["Treat all"],) = axes.plot(x, [r.treat_all for r in curve], "--", color=GREY, lw=1)
        lines["Treat none"] = axes.axhline(0, color="black", lw=0.8)
        top = max(0.01, *(row.net_benefit for row in own))
        last = max((row.threshold for row in own if row.net_benefit > top / 50), default=0)
        when = first.label or f"By {'' if unit else 'time '}{first.horizon:g} {unit or ''}".strip()
        axes.set(xlim=(0, min(1, last + 0.1)), ylim=(-0.2 * top, 1.1 * top))
        axes.set(xlabel="Risk at which to treat", ylabel="Net benefit")
        axes.set_title(f"{when[:20]}, {first.cohort[:14]} cohort")
        axes.locator_params(nbins=4)
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    drawing.legend(
        list(lines.values()), list(lines), loc="lower center", ncols=5 if across > 1 else 3
    )
    return Figure(drawing, [dict(row) for own in panels for row in own])
