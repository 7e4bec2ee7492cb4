"""The strongest clusters' ratios, each beside its tiles."""

import io
from math import log

from matplotlib.axes import Axes
from matplotlib.figure import Figure as Drawing
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from PIL import Image

from histoprog.artefacts.crops import Crop
from histoprog.artefacts.evaluation import SIGNIFICANT, Effect
from histoprog.artefacts.review import ClusterReview
from histoprog.report.figure import Figure
from histoprog.report.palette import GREY, HIGH, LOW
from histoprog.report.wording import interval, p_value, short_title

_EACH_WAY = 4
_TILES = 4


def strongest(effects: list[Effect]) -> list[Effect]:
    """The surest few in each direction, from the highest ratio down."""
    tested = sorted((e for e in effects if e.ratio), key=lambda e: e.wald_p or 0)
    up = [e for e in tested if (e.ratio or 1) > 1][:_EACH_WAY]
    down = [e for e in tested if (e.ratio or 1) <= 1][:_EACH_WAY]
    return sorted(up + down, key=lambda e: -(e.ratio or 1))


def forest(
    effects: list[Effect], gallery: dict[int, list[Crop]], measure: str, review: ClusterReview
) -> Figure:
    drawing = Drawing((9, 0.8 + (0.78 if gallery else 0.3) * len(effects)))
    widths = [3.1, 2.3, 3.1 if gallery else 0.01]
    axes, numbers, tiles = drawing.subplots(1, 3, sharey=True, width_ratios=widths)
    for row, effect in enumerate(effects):
        ratio, sure = effect.ratio or 1, (effect.fdr_q or 0) <= SIGNIFICANT
        colour = GREY if not sure else HIGH if ratio > 1 else LOW
        axes.hlines(row, effect.ci_low or 1, effect.ci_high or 1, colour)
        axes.plot(ratio, row, "o", color=colour, markerfacecolor=colour if sure else "white")
        text = f"{ratio:.2f} ({interval(effect.ci_low, effect.ci_high)})"
        numbers.text(0, row, text, va="center")
        numbers.text(1, row, p_value(effect.fdr_q), va="center", ha="right")
        _draw_tiles(tiles, row, gallery.get(effect.cluster, []))
    axes.axvline(1, color=GREY, linestyle=":")
    axes.set(xscale="log", xlabel=f"{measure} per SD of CLR", ylim=(len(effects) - 0.5, -0.5))
    axes.set_yticks(
        range(len(effects)), [short_title(review, effect.cluster) for effect in effects]
    )
    _plain_ticks(axes)
    numbers.set_title("Ratio (95% CI)", loc="left", size=9)
    numbers.set_title("q", loc="right", size=9)
    tiles.set_xlim(0, _TILES)
    numbers.set_axis_off()
    tiles.set_axis_off()
    return Figure(drawing, [dict(effect) for effect in effects])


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
