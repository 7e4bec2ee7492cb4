"""The flow of slides and patients, and the main figures of HPL's and DOVER's papers."""

import textwrap
from collections.abc import Iterator, Sequence
from functools import partial
from string import ascii_lowercase
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from histoprog.report import atlas_figures
from histoprog.report.cohort import cohort_flow, selection_flow
from histoprog.report.figure import COLUMN, PAGE, Figure, Panel, Sheet, fixed, inset
from histoprog.report.findings import Drawable, Findings
from histoprog.report.patterns import surest
from histoprog.report.wording import count

_MOST_COHORTS = 4
_LINE, _PAD, _GAP = 0.135, 0.07, 0.22
"""In inches."""


def flow(findings: Findings) -> Figure:
    table, names = cohort_flow(findings), [f"{name} cohort" for name in findings.cohorts]
    numbers: list[dict[str, object]] = [
        {"step": step} | dict(zip(findings.cohorts, counts, strict=True)) for step, counts in table
    ]
    numbers[:0] = [{"step": step, "all": number} for step, number in selection_flow(findings)]
    if len(names) > _MOST_COHORTS:
        kept = _MOST_COHORTS - 1
        names[kept:] = [f"{len(names) - kept} other cohorts"]
        table = [(step, [*counts[:kept], sum(counts[kept:])]) for step, counts in table]
    columns = [
        _boxes(name, [(step, counts[n]) for step, counts in table]) for n, name in enumerate(names)
    ]
    (_, patients), (_, slides), *_ = table
    dropped, top = findings.job.dropped, []
    if where := findings.job.parameters.get("where"):
        everyone = _both(sum(patients) + dropped.patients, sum(slides) + dropped.slides)
        top = [f"In the samplesheet: {everyone}", f"Chosen by {where}"]
    top += [_both(sum(patients), sum(slides))] if top or names[1:] else []
    width = PAGE if names[1:] else COLUMN
    wrap = partial(_wrapped, letters=int(17 * (min(width / len(names), COLUMN) - 0.3)))
    columns = [list(map(wrap, column)) for column in columns]
    rows = zip(*columns, strict=True)
    top = _wrapped(top, 50)
    heights = [_height(top), *(max(map(_height, row)) for row in rows)]
    panel = partial(_draw_flow, top=top, columns=columns, heights=heights, width=width)
    return fixed(panel, numbers, width, sum(each + _GAP for each in heights if each) - _GAP + 0.1)


def _both(patients: int, slides: int) -> str:
    return f"{count(patients, 'patient')}, {count(slides, 'slide')}"


def _boxes(name: str, steps: list[tuple[str, int]]) -> list[list[str]]:
    """The lines of what was given, left out, used and analysed."""
    order, known = [step for step, _ in steps], dict(steps)
    used, last = order.index("Slides used"), order.index("Patients with a used slide")
    patients, slides = known[order[last]], known[order[used]]
    lost = _both(known[order[0]] - patients, known[order[1]] - slides)

    def lines(rows: list[tuple[str, int]]) -> list[str]:
        return [f"{step.removeprefix('– ')}: {number:,}" for step, number in rows]

    reasons = [(f"Slides {step[2:]}", number) for step, number in steps[2:used] if number]
    outcomes = [(step.replace("– ", "Patients ", 1), number) for step, number in steps[last + 1 :]]
    return [
        [name[0].upper() + name[1:], _both(known[order[0]], known[order[1]])],
        [f"Left out: {lost}", *lines(reasons)] if reasons else ["No slide was left out"],
        [f"Used: {_both(patients, slides)}", *lines(steps[used + 1 : last])],
        lines(outcomes),
    ]


def _wrapped(lines: list[str], letters: int) -> list[str]:
    return [part for line in lines for part in textwrap.wrap(line, letters)]


def _height(lines: list[str]) -> float:
    return _LINE * len(lines) + 2 * _PAD if lines else 0


def _draw_flow(
    on: Sheet,
    top: list[str],
    columns: list[list[list[str]]],
    heights: list[float],
    width: float,
) -> None:
    axes = inset(on, 0, 0, 0, 0)
    axes.set(xlim=(0, width), ylim=(on.bbox.height / on.dpi - 0.05, -0.05))
    axes.set_axis_off()
    tops = np.cumsum([0, *(each + _GAP * bool(each) for each in heights)]).tolist()
    wide = min(width / len(columns), COLUMN) - 0.14
    if top:
        _box(axes, width / 2, 0, 3.3, heights[0], top, "white")
    for number, column in enumerate(columns):
        x = (number + 0.5) * width / len(columns)
        if top:
            fork = tops[1] - _GAP / 2
            ends = [heights[0], fork, fork, tops[1]]
            axes.plot([width / 2, width / 2, x, x], ends, color="black", lw=0.6)
        for row, lines in enumerate(filter(None, column), 1):
            _box(axes, x, tops[row], wide, heights[row], lines, "#f0f0f0" if row == 2 else "white")
            if row > 1:
                axes.plot([x, x], [tops[row] - _GAP, tops[row] - 0.03], color="black", lw=0.6)
                axes.plot(x, tops[row] - 0.04, "v", color="black", markersize=3)


def _box(
    axes: Axes, x: float, y: float, width: float, height: float, lines: list[str], fill: str
) -> None:
    axes.add_patch(Rectangle((x - width / 2, y), width, height, fc=fill, ec="black", lw=0.6))
    start = y + (height - _LINE * (len(lines) - 1)) / 2
    for number, line in enumerate(lines):
        axes.text(x, start + number * _LINE, line, ha="center", va="center_baseline")


# Figures of several panels.

_EFFECTS = 6


def atlas(findings: Findings) -> Figure:
    """The clusters in two dimensions, their tiles and their sizes, as in HPL's first figure."""
    review, sizes, layout = findings.job.review, findings.patterns, findings.umap
    numbers: list[dict[str, object]] = [dict(size) for size in sizes]
    upper: list[Panel] = []
    if layout and layout.x:
        clusters = review.merged(np.array(layout.cluster))
        upper += [partial(atlas_figures.draw_umap, layout=layout, clusters=clusters)]
        points = zip(layout.x, layout.y, clusters.tolist(), strict=True)
        numbers += [{"cluster": cluster, "x": x, "y": y} for x, y, cluster in points]
    if pictured := {
        s.cluster: findings.gallery[s.cluster] for s in sizes if s.cluster in findings.gallery
    }:
        upper += [partial(atlas_figures.draw_tile_sets, gallery=pictured, review=review)]
    bars = partial(atlas_figures.draw_sizes, sizes=sizes, review=review)
    rows = [(upper, 3.2)] * bool(upper) + [([bars], 1.5)]
    return _composed(rows, numbers)


def outcome(findings: Findings, endpoint: Drawable[Any], headline: Figure) -> Iterator[Figure]:
    """How well it is predicted, beside the patterns that go with it, as in HPL's second figure."""
    effects = surest(findings, endpoint, _EFFECTS)
    if effects and headline.panel:
        effects.sort(key=lambda effect: -effect.shown)
        forest = partial(atlas_figures.draw_forest, effects=effects, findings=findings, brief=True)
        numbers = [*headline.numbers, *map(dict, effects)]
        yield _composed([([headline.panel, forest], 3)], numbers)


def regions(
    findings: Findings, arm: str, curves: dict[tuple[str, ...], Figure]
) -> Iterator[Figure]:
    """Risk groups from the hot regions beside those from the cold ones, as in DOVER's paper."""
    rows = findings.job.arm_rows
    own = rows[arm]
    cold = (n for n in rows if (rows[n].tiles, rows[n].described_by) == ("cold", own.described_by))
    other = next((name for name in cold if name in findings.job.arms), own.rival)
    pairs = [
        [curves[cohort, arm], curves[cohort, str(other)]]
        for cohort in findings.cohorts
        if {(cohort, arm), (cohort, other)} <= curves.keys()
    ][: _MOST_COHORTS - 1]
    if own.network and pairs:
        numbers = [row for pair in pairs for figure in pair for row in figure.numbers]
        yield _composed([([f.panel for f in pair if f.panel], 3) for pair in pairs], numbers)


def _composed(rows: Sequence[tuple[Sequence[Panel], float]], numbers: Sequence[Any]) -> Figure:
    """Each row has its panels, of equal width, and its height."""
    heights = [height for _, height in rows]

    def draw(on: Sheet) -> None:
        letters = iter(ascii_lowercase)
        bands = on.subfigures(len(rows), squeeze=False, height_ratios=heights, facecolor="none")
        for band, (panels, height) in zip(bands[:, 0], rows, strict=True):
            parts = band.subfigures(1, len(panels), squeeze=False, facecolor="none")[0]
            for part, panel in zip(parts, panels, strict=True):
                panel(part)
                if rows[1:] or panels[1:]:
                    part.text(0.01, 1 - 0.33 / height, next(letters), size=10)

    return fixed(draw, numbers, PAGE, sum(heights))
