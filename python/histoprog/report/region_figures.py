"""Pictures of what sets the relevant regions and their cells apart."""

from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Drawing
from matplotlib.ticker import PercentFormatter

from histoprog.formats.arrays import Floats
from histoprog.formats.cells import EVERY, Paired, PairedTest, RipleyPoint
from histoprog.formats.cohort import ClusterReview
from histoprog.formats.regions import FeatureValues, HotAndCold, PhenotypeShare
from histoprog.report.atlas_figures import name_bars
from histoprog.report.figure import GREY, HIGH, LOW, SERIES, Figure, chart
from histoprog.report.palette import cluster_colour
from histoprog.report.wording import p_value


def features_by_outcome(panels: list[FeatureValues]) -> Figure:
    features = list(dict.fromkeys(panel.feature for panel in panels))
    choices = list(dict.fromkeys(panel.tiles for panel in panels))
    drawing = Drawing((3 * len(choices), 0.3 + 2.1 * len(features)))
    drawing.suptitle(f"{panels[0].cohort} cohort")
    grid = drawing.subplots(len(features), len(choices), sharey="row", squeeze=False)
    for panel in panels:
        _violins(grid[features.index(panel.feature), choices.index(panel.tiles)], panel)
    for axes, measure in zip(grid[:, 0], dict.fromkeys(p.measure for p in panels), strict=True):
        axes.set_ylabel(fill(measure, 26), parse_math=False)
    numbers = [
        {"cohort": p.cohort, "tiles": p.tiles, "feature": p.feature, "outcome": name, "value": v}
        for p in panels
        for name, values in (("early event", p.early_event), ("survived", p.survived))
        for v in values
    ]
    return Figure(drawing, numbers)


def _violins(axes: Axes, panel: FeatureValues) -> None:
    groups = (("Survived", panel.survived, LOW), ("Early event", panel.early_event, HIGH))
    for place, (_, values, colour) in enumerate(groups):
        axes.violinplot([values], [place], widths=0.8, showextrema=False, facecolor=(colour, 0.25))
        spread = np.random.default_rng(0).uniform(-0.12, 0.12, len(values))
        axes.plot(place + spread, values, ".", color=colour, markersize=3)
        axes.hlines(np.median(values), place - 0.25, place + 0.25, "black", lw=1)
    axes.set_xticks([0, 1], [f"{name} ({len(values)})" for name, values, _ in groups])
    axes.set_title(f"{panel.tiles.capitalize()} tiles: q = {p_value(panel.fdr_q)}")


def hot_and_cold(compared: HotAndCold) -> Figure:
    drawing, axes = chart(5, 4)
    x, y, hot = compared.umap_x, compared.umap_y, compared.umap_hot
    axes.scatter(x, y, 7, [HIGH if each else LOW for each in hot], linewidths=0, rasterized=True)
    for label, colour in (("Hot tiles", HIGH), ("Cold tiles", LOW)):
        axes.plot([], [], "o", color=colour, label=label)
    drawing.legend(loc="outside upper center", ncols=2)
    axes.set(xticks=[], yticks=[], xlabel="UMAP 1", ylabel="UMAP 2")
    rows = zip(x, y, hot, strict=True)
    return Figure(drawing, [{"x": a, "y": b, "tiles": "hot" if h else "cold"} for a, b, h in rows])


def phenotypes(shares: list[PhenotypeShare], review: ClusterReview) -> Figure:
    drawing, axes = chart(9, 2.6)
    clusters = [share.cluster for share in shares]
    every, hot = np.array([(share.tiles, share.relevant_tiles) for share in shares]).T
    colours = list(map(cluster_colour, clusters))
    axes.bar(clusters, hot / max(hot.sum(), 1), color=colours, label="Of relevant tiles (bars)")
    axes.plot(clusters, every / every.sum(), "D", color=GREY, markersize=4, label="Of all tiles")
    axes.set(xlabel="Cluster", ylabel="Share", xticks=clusters[:: 1 + len(clusters) // 40])
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    name_bars(axes, review)
    drawing.legend(loc="outside upper center", ncols=2)
    return Figure(drawing, [dict(share) for share in shares])


# Pictures of the cells in hot and cold regions.

_MOST_PHENOTYPES = 5
_COLOURS = {"hot": HIGH, "cold": LOW}


def commonest(tests: list[PairedTest]) -> list[str]:
    shares = (test for test in tests if test.measure == "share" and not test.subtype)
    ranked = sorted(shares, key=lambda test: -test.mean_hot - test.mean_cold)
    return sorted(test.phenotype for test in ranked[:_MOST_PHENOTYPES])


def composition(tests: list[PairedTest]) -> Figure:
    """One cohort's mean shares, of everyone and then of each subtype."""
    shares, named = [test for test in tests if test.measure == "share"], commonest(tests)
    groups = list(dict.fromkeys(test.subtype for test in shares))
    drawing, axes = chart(8, 0.9 + 0.75 * len(groups))
    labels: list[tuple[float, str]] = []
    for group in groups:
        own = {test.phenotype: test for test in shares if test.subtype == group}
        patients = max(test.patients for test in own.values())
        for side in _COLOURS:
            widths = [getattr(own[name], f"mean_{side}") if name in own else 0 for name in named]
            place = len(labels) + 0.5 * groups.index(group)
            bars = axes.barh(
                place, widths, left=np.cumsum(widths) - widths, color=SERIES[2:] + SERIES
            )
            words = [f"{width:.0%}" if width > 0.04 else "" for width in widths]
            axes.bar_label(bars, words, label_type="center", color="white", weight="bold")
            labels.append((place, f"{group or 'Everyone'} ({patients}), {side}"))
    axes.set_yticks(*zip(*labels, strict=True))
    axes.set(xlim=(0, 1), xlabel="Mean share of a patient's cells")
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    drawing.legend(bars, named, loc="outside upper center", ncols=len(named))
    return Figure(drawing, [dict(test) for test in shares])


def counts(pairs: list[Paired], tests: list[PairedTest]) -> Figure:
    """One line for each patient."""
    named = [EVERY, *commonest(tests)]
    panels = [("density", name) for name in named] + [("shannon", EVERY)]
    known = {(test.measure, test.phenotype): test for test in tests if not test.subtype}
    shown = [known[panel] for panel in panels if panel in known]
    drawing = Drawing((0.4 + 1.45 * len(shown), 2.9))
    numbers: list[dict[str, object]] = []
    for axes, test in zip(drawing.subplots(1, len(shown), squeeze=False)[0], shown, strict=True):
        subject = None, test.measure, test.phenotype
        own = [pair for pair in pairs if (pair.subtype, pair.measure, pair.phenotype) == subject]
        _lines(axes, np.array([(pair.cold, pair.hot) for pair in own]).T)
        title = f"{test.phenotype[:16]}/mm²" if test.measure == "density" else "Shannon diversity"
        axes.set_title(f"{title}\nq = {p_value(test.fdr_q)}")
        numbers += map(dict, own)
    return Figure(drawing, numbers)


def _lines(axes: Axes, values: Floats) -> None:
    axes.plot([0, 1], values, color=GREY, alpha=0.35, lw=0.6)
    for place, side in enumerate(("cold", "hot")):
        axes.plot([place] * values.shape[1], values[place], ".", color=_COLOURS[side], markersize=4)
        axes.hlines(np.median(values[place]), place - 0.2, place + 0.2, "black", lw=1.2)
    axes.set_xticks([0, 1], ["cold", "hot"])


def ripley(points: list[RipleyPoint], tests: list[PairedTest]) -> Figure:
    named = [n for n in (EVERY, *commonest(tests)) if any(it.phenotype == n for it in points)]
    drawing = Drawing((0.8 + 1.75 * len(named), 2.9))
    grid = drawing.subplots(1, len(named), sharey=True, squeeze=False)[0]
    for axes, name in zip(grid, named, strict=True):
        axes.axhline(0, color=GREY, lw=0.6, ls=":")
        for side, colour in _COLOURS.items():
            if own := [it for it in points if (it.phenotype, it.region) == (name, side)]:
                r, seen, low, high = np.array(
                    [(it.r_um, it.l_minus_r, it.null_low, it.null_high) for it in own]
                ).T
                if side == "hot":
                    axes.fill_between(r, low, high, color=GREY, alpha=0.3, lw=0)
                axes.plot(r, seen, color=colour, label=f"From {side} regions")
        axes.set(title=name[:20], xlabel="r (µm)", xlim=(0, None))
    grid[0].set_ylabel("L(r) − r (µm)")
    drawing.legend(*grid[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return Figure(drawing, [dict(point) for point in points])
