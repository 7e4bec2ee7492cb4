"""Pictures of the atlas, of its clusters' effects, and of the encoder behind it."""

import io
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator
from matplotlib.transforms import Affine2D, Transform, blended_transform_factory
from PIL import Image

from histoprog.formats.arrays import Integers
from histoprog.formats.atlas import ClusterSize, SiteMix, Umap
from histoprog.formats.cohort import ClusterReview
from histoprog.formats.evaluation import Effect
from histoprog.formats.pictures import Crop
from histoprog.formats.pretraining import LossCurve
from histoprog.report.figure import (
    COLUMN,
    GREY,
    HIGH,
    LOW,
    PAGE,
    Figure,
    Sheet,
    chart,
    fixed,
    inches,
    inset,
)
from histoprog.report.findings import Findings
from histoprog.report.palette import cluster_colour
from histoprog.report.wording import ratio, short_p, short_title

_MOST_SITES = 25
_MOST_NAMED_BARS = 60
_TILE_SETS = 6
_TILES = 4
_TILE_PX = 112


def draw_umap(on: Sheet, layout: Umap, clusters: Integers) -> None:
    axes, points = inset(on, 0.35, 0.25, top=0.25), np.column_stack([layout.x, layout.y])
    size = np.sqrt(np.clip(8000 / len(points), 1.5, 12))
    for cluster in np.unique(clusters).tolist():
        own, colour = points[clusters == cluster], cluster_colour(cluster)
        axes.plot(*own.T, "o", color=colour, markersize=size, markeredgewidth=0)
        box = {"boxstyle": "round,pad=0.15", "fc": "white", "lw": 0, "alpha": 0.8}
        x, y = np.median(own, axis=0)
        axes.text(x, y, str(cluster), ha="center", va="center", size=6, bbox=box)
    axes.set(xticks=[], yticks=[], xlabel="UMAP 1", ylabel="UMAP 2")
    axes.xaxis.set_label_coords(0.5, -0.02)
    axes.yaxis.set_label_coords(-0.02, 0.5)


def draw_tile_sets(on: Sheet, gallery: dict[int, list[Crop]], review: ClusterReview) -> None:
    """Of the largest clusters."""
    shown = [cluster for cluster in gallery if cluster not in review.artefacts][:_TILE_SETS]
    (width, height), side = inches(on), 0.44
    left = (width - _TILE_SETS * side + 0.85) / 2
    bottom, right = height - 0.3 - side * len(shown), width - left - _TILE_SETS * side
    axes = inset(on, left, bottom, right, 0.3)
    _draw_tiles(axes, [gallery[cluster] for cluster in shown], _TILE_SETS)
    for row, cluster in enumerate(shown):
        name = short_title(review, cluster, 24).replace(": ", "\n", 1)
        axes.text(-0.12, row + 0.5, name, ha="right", va="center")


def draw_sizes(on: Sheet, sizes: list[ClusterSize], review: ClusterReview) -> None:
    axes, clusters = inset(on, 0.7, top=0.15), [size.cluster for size in sizes]
    axes.bar(clusters, [size.tiles for size in sizes], color=list(map(cluster_colour, clusters)))
    axes.set(xlabel="Cluster", ylabel="Tiles", xticks=clusters[:: 1 + len(clusters) // 40])
    axes.yaxis.set_major_locator(MaxNLocator(3, integer=True))
    axes.yaxis.set_label_coords(-0.07, 0.5)
    axes.margins(x=0.01)
    name_bars(axes, review)


def _draw_tiles(axes: Axes, rows: list[list[Crop]], across: int) -> None:
    """As one picture, with a unit square for each tile."""
    step = _TILE_PX + 4
    mosaic = Image.new("RGB", (across * step, max(len(rows), 1) * step), "white")
    for down, crops in enumerate(rows):
        for column, crop in enumerate(crops[:across]):
            with Image.open(io.BytesIO(crop.jpeg)) as tile:
                tile.draft("RGB", (_TILE_PX,) * 2)
                mosaic.paste(tile.resize((_TILE_PX,) * 2), (column * step + 2, down * step + 2))
    extent = 0, across, max(len(rows), 1), 0
    axes.imshow(np.asarray(mosaic), extent=extent, interpolation="none", gid="tiles")
    axes.set_axis_off()
    if first := next((crop for crops in rows for crop in crops), None):
        said = f"Each tile is {first.caption.side_um:.0f} µm wide"
        axes.text(across, len(rows) + 0.1, said, ha="right", va="top", size=6, color=GREY)


def loss_curve(curve: LossCurve) -> Figure:
    drawing, axes = chart(COLUMN, 2)
    epochs = [each.epoch for each in curve.epochs]
    axes.plot(epochs, [each.loss for each in curve.epochs], "o-", color=LOW, markersize=3)
    axes.set(xlabel="Epoch", ylabel="Barlow Twins loss", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return Figure(drawing, [dict(each) for each in curve.epochs])


def name_bars(axes: Axes, review: ClusterReview) -> None:
    box = {"boxstyle": "square,pad=0", "fc": "white", "lw": 0, "alpha": 0.7}
    for cluster, name in review.names.items() if len(axes.patches) <= _MOST_NAMED_BARS else ():
        axes.text(
            cluster,
            0,
            f" {name[:24]}",
            rotation=90,
            ha="center",
            va="bottom",
            size=6,
            bbox=box,
        )


def clusters_by_site(sites: list[SiteMix]) -> Figure:
    shown = sites[:_MOST_SITES]
    shares = 100 * np.array([site.shares for site in shown])

    def draw(on: Sheet) -> None:
        axes = inset(on, 1.5, right=0.8, top=0.1)
        image = axes.imshow(shares, "Blues", aspect="auto", vmin=0, interpolation="none")
        names = [f"{site.site[:16]} (n = {site.patients})" for site in shown]
        axes.set_yticks(range(len(shown)), names)
        axes.set(xlabel="Cluster", xticks=range(0, shares.shape[1], 1 + shares.shape[1] // 30))
        bar = on.colorbar(image, inset(on, PAGE - 0.7, right=0.6, top=0.1), label="% of tiles")
        bar.ax.yaxis.set_label_coords(4, 0.5)

    rows = [
        {"site": site.site, "cluster": cluster, "share": share}
        for site in shown
        for cluster, share in enumerate(site.shares)
    ]
    return fixed(draw, rows, PAGE, 0.5 + max(0.7, 0.15 * len(shown)))


# The strongest clusters' ratios, each beside its tiles. Lengths are in inches.

_ROW, _NUMBERS, _Q = 0.38, 1.15, 0.5


def forest(effects: list[Effect], findings: Findings) -> Figure:
    panel = partial(draw_forest, effects=effects, findings=findings)
    height = 0.8 + (_ROW if findings.gallery else 0.22) * len(effects)
    return fixed(panel, list(map(dict, effects)), PAGE, height)


def draw_forest(
    on: Sheet, effects: list[Effect], findings: Findings, *, brief: bool = False
) -> None:
    """A brief one has no columns of numbers, and its rows may be of different classes."""
    endpoint = next(each for each in findings.endpoints if each.name == effects[0].task)
    (width, height), labels = inches(on), {effect.label for effect in effects}
    crude = not brief and any(effect.ratio != effect.crude_ratio for effect in effects)
    across = (3 if brief else _TILES) * bool(findings.gallery)
    row_height = min(_ROW, (height - 0.8) / len(effects))
    tiles, bottom = across * row_height, height - 0.4 - row_height * len(effects)
    numbers = 0 if brief else _NUMBERS * (1 + crude) + _Q
    axes = inset(on, 1.25 if brief else 1.5, bottom, 0.15 + numbers + tiles)
    write = partial(axes.text, va="center", transform=_inches_and_rows(on, axes))
    start = width - 0.05 - tiles - numbers
    for row, effect in enumerate(effects):
        colour = GREY if not effect.sure else HIGH if effect.shown > 1 else LOW
        axes.plot(effect.limits, [row, row], color=colour)
        face = colour if effect.sure else "white"
        axes.plot(effect.shown, row, "o", color=colour, markerfacecolor=face, markersize=4)
        name = short_title(findings.job.review, effect.cluster, 20 if brief else 26)
        if brief:
            whose = f"\n{str(effect.label)[:20]}" * (len(labels) > 1)
            write(0.1, row, f"{name}{whose}\n{ratio(effect.shown, *effect.limits)}", size=6)
            continue
        write(0.06, row, name)
        write(start, row, ratio(effect.ratio, effect.ci_low, effect.ci_high))
        write(start + _NUMBERS, row, short_p(effect.fdr_q))
        if crude:
            written = ratio(effect.crude_ratio, effect.crude_ci_low, effect.crude_ci_high)
            write(start + _NUMBERS + _Q, row, written, color=GREY)
    headings = ["Adjusted (95% CI)", "q", "Crude (95% CI)"] if crude else ["Ratio (95% CI)", "q"]
    for x, heading in zip((0, _NUMBERS, _NUMBERS + _Q), () if brief else headings, strict=False):
        write(start + x, -0.55, heading, va="bottom")
    label = effects[0].label if len(labels) == 1 else "the class"
    unadjusted = "" if effects[0].ratio else ", crude"
    _ratio_axis(axes, effects, f"{endpoint.effect_name(label)} per SD{unadjusted}")
    above = partial(axes.text, y=1.01, transform=axes.transAxes, va="bottom", size=6)
    above(0.46, s=f"← {endpoint.direction(None, up=False)}", ha="right")
    above(0.54, s=f"{endpoint.direction(None, up=True)} →")
    if across:
        pictures = inset(on, width - 0.05 - tiles, bottom, 0.05)
        _draw_tiles(pictures, [findings.gallery.get(e.cluster, []) for e in effects], across)


def _inches_and_rows(on: Sheet, axes: Axes) -> Transform:
    from_the_left = Affine2D().scale(1 / inches(on)[0]) + on.transSubfigure
    return blended_transform_factory(from_the_left, axes.transData)


def _ratio_axis(axes: Axes, effects: list[Effect], label: str) -> None:
    reach = 1.1 * max(max(high, 1 / low) for low, high in (effect.limits for effect in effects))
    axes.axvline(1, color=GREY, linestyle=":", lw=0.7)
    axes.set(xscale="log", xlim=(1 / reach, reach), xlabel=label)
    axes.set(ylim=(len(effects) - 0.5, -0.5), yticks=[])
    end = max((each for each in (1.25, 1.5, 2, 4, 10, 100) if each < reach), default=reach)
    axes.set_xticks([1 / end, 1, end], [f"{1 / end:.2g}", "1", f"{end:.3g}"])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.spines.left.set_visible(False)
