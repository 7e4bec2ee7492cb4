"""The arms that a clinic would weigh against each other, and their decision curves."""

import textwrap
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from matplotlib.figure import Figure as Drawing
from matplotlib.ticker import PercentFormatter

from histoprog.formats.decisions import NetBenefit
from histoprog.report.figure import GREY, SERIES, Figure, PlacedFigure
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
    drawing, lines = Drawing((max(4.6, 3.1 * across), 0.8 + 2.6 * down)), {}
    for number, own in enumerate(panels, 1):
        axes, first = drawing.add_subplot(down, across, number), own[0]
        for arm, points in groupby(own, lambda row: row.arm):
            curve = list(points)
            x, colour = [row.threshold for row in curve], SERIES[arms.index(arm)]
            (lines[arm],) = axes.plot(x, [row.net_benefit for row in curve], color=colour, lw=1.3)
        (lines["Treat all"],) = axes.plot(x, [r.treat_all for r in curve], "--", color=GREY, lw=1)
        lines["Treat none"] = axes.axhline(0, color="black", lw=0.8)
        top = max(0.01, *(row.net_benefit for row in own))
        last = max((row.threshold for row in own if row.net_benefit > top / 50), default=0)
        when = first.label or f"By {'' if unit else 'time '}{first.horizon:g} {unit or ''}".strip()
        axes.set(xlim=(0, min(1, last + 0.1)), ylim=(-0.2 * top, 1.1 * top))
        axes.set(xlabel="Risk at which to treat", ylabel="Net benefit")
        # Matplotlib's own wrapping reads a label's dollar signs as mathematics.
        axes.set_title(textwrap.fill(f"{when}, {first.cohort} cohort", 38), size=9)
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    drawing.legend(list(lines.values()), list(lines), loc="outside lower center", ncols=2 + across)
    return Figure(drawing, [dict(row) for own in panels for row in own])
