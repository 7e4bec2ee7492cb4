"""Pictures of what sets the relevant regions apart."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Drawing
from matplotlib.ticker import PercentFormatter

from histoprog.artefacts.relevance import Contrast, FeatureValues, PhenotypeShare
from histoprog.artefacts.review import ClusterReview
from histoprog.report.atlas_figures import name_bars
from histoprog.report.figure import Figure
from histoprog.report.palette import GREY, HIGH, LOW, cluster_colour
from histoprog.report.wording import p_value


def features_by_outcome(panels: list[FeatureValues]) -> Figure:
    features = list(dict.fromkeys(panel.feature for panel in panels))
    choices = list(dict.fromkeys(panel.tiles for panel in panels))
    drawing = Drawing((3 * len(choices), 0.3 + 2.1 * len(features)))
    drawing.suptitle(f"{panels[0].cohort} cohort")
    grid = drawing.subplots(len(features), len(choices), sharey="row", squeeze=False)
    for panel in panels:
        _violins(grid[features.index(panel.feature), choices.index(panel.tiles)], panel)
    for axes, feature in zip(grid[:, 0], features, strict=True):
        axes.set_ylabel(feature.replace(".", "\n", 1))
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
    axes.set_title(f"{panel.tiles.capitalize()} tiles: q = {p_value(panel.fdr_q)}", size=9)


def hot_and_cold(contrast: Contrast) -> Figure:
    drawing = Drawing((5, 4))
    axes = drawing.subplots()
    x, y, hot = contrast.umap_x, contrast.umap_y, contrast.umap_hot
    axes.scatter(x, y, 7, [HIGH if each else LOW for each in hot], linewidths=0, rasterized=True)
    for label, colour in (("Hot tiles", HIGH), ("Cold tiles", LOW)):
        axes.plot([], [], "o", color=colour, label=label)
    drawing.legend(loc="outside upper center", ncols=2)
    axes.set(xticks=[], yticks=[], xlabel="UMAP 1", ylabel="UMAP 2")
    rows = zip(x, y, hot, strict=True)
    return Figure(drawing, [{"x": a, "y": b, "tiles": "hot" if h else "cold"} for a, b, h in rows])


def phenotypes(shares: list[PhenotypeShare], review: ClusterReview) -> Figure:
    drawing = Drawing((9, 2.6))
    axes = drawing.subplots()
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
