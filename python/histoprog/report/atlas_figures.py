"""Pictures of the atlas, of its clusters' effects, and of the encoder behind it."""

import io
from functools import partial
from math import log

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Drawing
from matplotlib.patheffects import withStroke
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter
from PIL import Image

from histoprog.formats.atlas import ClusterSize, SiteMix, Umap
from histoprog.formats.cohort import ClusterReview
from histoprog.formats.evaluation import NOT_ESTIMABLE, SIGNIFICANT, Effect
from histoprog.formats.pictures import Crop
from histoprog.formats.pretraining import LossCurve
from histoprog.report.figure import GREY, HIGH, LOW, Figure, chart, cluster_colour
from histoprog.report.wording import interval, p_value, short_title

_MOST_SITES = 25
_MOST_NAMED_BARS = 60


def umap(layout: Umap, review: ClusterReview) -> Figure:
    drawing, axes = chart(7, 5.2)
    colours = [cluster_colour(cluster) for cluster in layout.cluster]
    size = np.clip(20_000 / len(colours), 3, 30)
    axes.scatter(layout.x, layout.y, size, colours, linewidths=0, rasterized=True)
    points, clusters = np.column_stack([layout.x, layout.y]), np.array(layout.cluster)
    outline = [withStroke(linewidth=2.5, foreground="white")]
    for cluster in np.unique(clusters):
        x, y = np.median(points[clusters == cluster], axis=0)
        label = short_title(review, cluster).removeprefix("Cluster ")
        axes.text(x, y, label, ha="center", va="center", size=8, path_effects=outline)
    axes.set(xticks=[], yticks=[], xlabel="UMAP 1", ylabel="UMAP 2")
    rows = zip(layout.x, layout.y, layout.cluster, strict=True)
    return Figure(drawing, [{"x": x, "y": y, "cluster": cluster} for x, y, cluster in rows])


def loss_curve(curve: LossCurve) -> Figure:
    drawing, axes = chart(6, 2.6)
    epochs = [each.epoch for each in curve.epochs]
    axes.plot(epochs, [each.loss for each in curve.epochs], "o-", color=LOW, markersize=3)
    axes.set(xlabel="Epoch", ylabel="Barlow Twins loss", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return Figure(drawing, [dict(each) for each in curve.epochs])


def name_bars(axes: Axes, review: ClusterReview) -> None:
    outline = [withStroke(linewidth=2, foreground="white")]
    for cluster, name in review.names.items() if len(axes.patches) <= _MOST_NAMED_BARS else ():
        axes.text(
            cluster,
            0,
            f" {name[:24]}",
            rotation=90,
            ha="center",
            va="bottom",
            size=7,
            path_effects=outline,
        )


def cluster_sizes(sizes: list[ClusterSize], review: ClusterReview) -> Figure:
    drawing, axes = chart(9, 2.2)
    clusters = [size.cluster for size in sizes]
    axes.bar(clusters, [size.tiles for size in sizes], color=list(map(cluster_colour, clusters)))
    axes.set(xlabel="Cluster", ylabel="Tiles", xticks=clusters[:: 1 + len(clusters) // 40])
    axes.margins(x=0.01)
    name_bars(axes, review)
    return Figure(drawing, [dict(size) for size in sizes])


def clusters_by_site(sites: list[SiteMix]) -> Figure:
    shown = sites[:_MOST_SITES]
    drawing, axes = chart(9, 1 + 0.22 * len(shown))
    shares = 100 * np.array([site.shares for site in shown])
    image = axes.imshow(shares, "Blues", aspect="auto", vmin=0, interpolation="none")
    axes.set_yticks(range(len(shown)), [f"{site.site} (n = {site.patients})" for site in shown])
    axes.set(xlabel="Cluster", xticks=range(0, shares.shape[1], 1 + shares.shape[1] // 30))
    drawing.colorbar(image, label="% of tiles", pad=0.01)
    rows = [
        {"site": site.site, "cluster": cluster, "share": share}
        for site in shown
        for cluster, share in enumerate(site.shares)
    ]
    return Figure(drawing, rows)


# The strongest clusters' ratios, each beside its tiles.

_EACH_WAY = 4
_TILES = 4


def strongest(effects: list[Effect]) -> list[Effect]:
    """The surest few in each direction, from the highest ratio down; crude if there is no other."""
    tested = sorted((e for e in effects if e.ratio), key=lambda e: e.wald_p or 0)
    ranked = tested or sorted((e for e in effects if e.crude_ratio), key=_crude_doubt)
    up = [e for e in ranked if _shown(e) > 1][:_EACH_WAY]
    down = [e for e in ranked if _shown(e) <= 1][:_EACH_WAY]
    return sorted(up + down, key=lambda e: -_shown(e))


def _crude_doubt(effect: Effect) -> float:
    """Least for the ratio that lies most standard errors from 1."""
    return -abs(log(_shown(effect))) / log((effect.crude_ci_high or 1) / _shown(effect))


def _shown(effect: Effect) -> float:
    return effect.ratio or effect.crude_ratio or 1


def forest(
    effects: list[Effect], gallery: dict[int, list[Crop]], measure: str, review: ClusterReview
) -> Figure:
    adjusted = any(effect.ratio != effect.crude_ratio for effect in effects)
    drawing = Drawing((10, 0.8 + (0.78 if gallery else 0.36) * len(effects)))
    widths = [2.8, 4 if adjusted else 2.3, 3.1 if gallery else 0.01]
    axes, numbers, tiles = drawing.subplots(1, 3, sharey=True, width_ratios=widths)
    q_ends = 0.56 if adjusted else 1
    for row, effect in enumerate(effects):
        _draw_ratio(axes, row, effect)
        numbers.text(0, row, _written(effect.ratio, effect.ci_low, effect.ci_high), va="center")
        numbers.text(q_ends, row, p_value(effect.fdr_q), va="center", ha="right")
        if adjusted and effect.crude_ratio:
            crude = effect.crude_ratio, effect.crude_ci_low or 1, effect.crude_ci_high or 1
            axes.hlines(row + 0.25, *crude[1:], GREY, lw=0.6)
            axes.plot(crude[0], row + 0.25, "x", color=GREY, markersize=4)
            numbers.text(0.61, row, _written(*crude), va="center", color=GREY)
        _draw_tiles(tiles, row, gallery.get(effect.cluster, []))
    axes.axvline(1, color=GREY, linestyle=":")
    axes.set(xscale="log", xlabel=f"{measure} per SD of CLR", ylim=(len(effects) - 0.5, -0.5))
    axes.set_yticks(
        range(len(effects)), [short_title(review, effect.cluster) for effect in effects]
    )
    _plain_ticks(axes)
    heading = partial(numbers.text, y=-0.5, va="bottom")
    heading(0, s="Adjusted (95% CI)" if adjusted else "Ratio (95% CI)")
    heading(q_ends, s="q", ha="right")
    heading(0.61, s="\N{MULTIPLICATION SIGN} Crude (95% CI)" if adjusted else "", color=GREY)
    tiles.set_xlim(0, _TILES)
    numbers.set_axis_off()
    tiles.set_axis_off()
    return Figure(drawing, [dict(effect) for effect in effects])


def _draw_ratio(axes: Axes, row: int, effect: Effect) -> None:
    if effect.ratio:
        sure = (effect.fdr_q or 0) <= SIGNIFICANT
        colour = GREY if not sure else HIGH if effect.ratio > 1 else LOW
        axes.hlines(row, effect.ci_low or 1, effect.ci_high or 1, colour)
        axes.plot(effect.ratio, row, "o", color=colour, markerfacecolor=colour if sure else "white")


def _written(ratio: float | None, low: float | None, high: float | None) -> str:
    return f"{ratio:.2f} ({interval(low, high)})" if ratio else NOT_ESTIMABLE


def _plain_ticks(axes: Axes) -> None:
    low, high = axes.get_xlim()
    decades = log(high / low, 10)
    steps = (1,) if decades > 2.5 else (1, 2, 5) if decades > 0.9 else (1, 1.5, 2, 3, 5, 7)
    axes.xaxis.set_major_locator(LogLocator(subs=steps))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def _draw_tiles(axes: Axes, row: int, crops: list[Crop]) -> None:
    for column, crop in enumerate(crops[:_TILES]):
        inset = axes.inset_axes((column, row - 0.47, 0.96, 0.94), transform=axes.transData)
        inset.imshow(Image.open(io.BytesIO(crop.jpeg)))
        inset.set_axis_off()
