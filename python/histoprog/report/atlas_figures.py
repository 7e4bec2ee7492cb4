"""Pictures of the atlas, and of the encoder behind it."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Drawing
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from histoprog.artefacts.atlas import Umap
from histoprog.artefacts.pretraining import LossCurve
from histoprog.artefacts.review import ClusterReview
from histoprog.artefacts.tally import ClusterSize, SiteMix
from histoprog.report.figure import Figure
from histoprog.report.palette import LOW, cluster_colour
from histoprog.report.wording import short_title

_MOST_SITES = 25
_MOST_NAMED_BARS = 60


def umap(layout: Umap, review: ClusterReview) -> Figure:
    drawing = Drawing((7, 5.2))
    axes = drawing.subplots()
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
    drawing = Drawing((6, 2.6))
    axes = drawing.subplots()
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
    drawing = Drawing((9, 2.2))
    axes = drawing.subplots()
    clusters = [size.cluster for size in sizes]
    axes.bar(clusters, [size.tiles for size in sizes], color=list(map(cluster_colour, clusters)))
    axes.set(xlabel="Cluster", ylabel="Tiles", xticks=clusters[:: 1 + len(clusters) // 40])
    axes.margins(x=0.01)
    name_bars(axes, review)
    return Figure(drawing, [dict(size) for size in sizes])


def clusters_by_site(sites: list[SiteMix]) -> Figure:
    shown = sites[:_MOST_SITES]
    drawing = Drawing((9, 1 + 0.22 * len(shown)))
    axes = drawing.subplots()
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
