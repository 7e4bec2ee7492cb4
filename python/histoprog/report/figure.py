"""A drawing at a journal's width, with the numbers behind it and its place inside a page."""

import atexit
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fontTools import subset
from matplotlib import get_data_path, rc_context, rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Drawing
from matplotlib.figure import SubFigure
from matplotlib.font_manager import FontEntry, fontManager

from histoprog.formats.files import atomically, write_table

LOW, HIGH, GREY = "#0072b2", "#d55e00", "#777777"
SERIES = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
COLUMN, PAGE = 89 / 25.4, 183 / 25.4
"""The widths of one column and of two, in inches."""

_LAID_OUT: Any = "figure.constrained_layout.use"
STYLE: Any = {
    # The second draws whatever letters the first lacks.
    "font.family": ["sans-serif", "DejaVu Sans"],
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 7,
    "axes.titlesize": 7,
    "axes.titlelocation": "left",
    "axes.titley": 1,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    **{f"{axis}tick.major.width": 0.6 for axis in "xy"},
    **{f"{axis}tick.major.size": 2.5 for axis in "xy"},
    "lines.linewidth": 1.1,
    "legend.frameon": False,
    _LAID_OUT: True,
    "savefig.dpi": 300,
    # Both keep text as text, which can be edited.
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "svg.hashsalt": "histoprog",
    # A label with dollar signs is text, not mathematics.
    "text.parse_math": False,
}
Numbers = Sequence[Mapping[str, object]]
Sheet = Drawing | SubFigure
Panel = Callable[[Sheet], None]


@dataclass(frozen=True)
class Figure:
    drawing: Drawing
    numbers: Numbers
    panel: Panel | None = None
    """Draws it again, as a part of a larger figure."""

    def write(self, stem: Path) -> bytes:
        """Write the SVG, the PDF and the CSV, and return the first."""
        columns = list(dict.fromkeys(name for row in self.numbers for name in row))
        write_table(stem.with_suffix(".csv"), columns, self.numbers)
        width, height = self.drawing.get_size_inches()
        fitted = min(COLUMN, PAGE, key=lambda each: abs(each - width))
        self.drawing.set_size_inches(fitted, height * min(1, fitted / width))
        with rc_context({_LAID_OUT: False}):
            with atomically(stem.with_suffix(".svg")) as draft:
                self.drawing.savefig(draft, metadata={"Date": None, "Creator": None})
            # The layout is slow, and once is enough.
            self.drawing.set_layout_engine(None)
            rcParams["font.sans-serif"] = [_latin_font()]
            with atomically(stem.with_suffix(".pdf")) as draft:
                self.drawing.savefig(draft, metadata={"CreationDate": None, "Creator": None})
        return stem.with_suffix(".svg").read_bytes()


@cache
def _latin_font() -> str:
    """A PDF embeds a part of its font. Cutting that from all of DejaVu would double the time."""
    name, folder = "DejaVu Sans, Latin", TemporaryDirectory()
    atexit.register(folder.cleanup)
    options = subset.Options(hinting=False, glyph_names=True, notdef_outline=True)
    options.drop_tables += ["FFTM", "GDEF", "GPOS", "GSUB", "MATH"]
    with subset.load_font(Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf"), options) as font:
        cutter = subset.Subsetter(options)
        cutter.populate(text="".join(map(chr, range(32, 127))) + "²µ×–…←→−")
        cutter.subset(font)
        font.save(path := f"{folder.name}/latin.ttf")
    fontManager.ttflist.append(FontEntry(path, name=name, size="scalable"))
    return name


@dataclass(frozen=True)
class PlacedFigure:
    slot: str
    """Where the page shows it."""
    subject: tuple[str, ...]
    figure: Figure
    task: str = ""
    judges: tuple[str, ...] = ()
    """Its subject without the task, such as a cohort and an arm."""

    @property
    def name(self) -> str:
        words = (re.sub(r"[^a-z0-9]+", "-", part.lower())[:40] for part in self.subject)
        return "_".join([self.slot, *words])


def chart(width: float, height: float) -> tuple[Drawing, Axes]:
    """Its margins fit its labels, whatever they are."""
    drawing = Drawing((width, height), layout="constrained")
    return drawing, drawing.subplots()


# Figures with fixed margins. They line up side by side, and are drawn three times as fast.


def blank(width: float, height: float) -> Drawing:
    with rc_context({_LAID_OUT: False}):
        return Drawing((width, height))


def fixed(panel: Panel, numbers: Numbers, width: float, height: float) -> Figure:
    panel(drawing := blank(width, height))
    return Figure(drawing, numbers, panel)


def inches(on: Sheet) -> tuple[float, float]:
    return on.bbox.width / on.dpi, on.bbox.height / on.dpi


def inset(
    on: Sheet, left: float = 0.5, bottom: float = 0.4, right: float = 0.15, top: float = 0.4
) -> Axes:
    """Axes within these margins, in inches."""
    whole_width, whole_height = inches(on)
    width, height = whole_width - left - right, whole_height - bottom - top
    box = left / whole_width, bottom / whole_height, width / whole_width, height / whole_height
    axes: Axes = on.add_axes(box)
    axes.xaxis.set_label_coords(0.5, -0.22 / height)
    axes.yaxis.set_label_coords(-0.39 / width, 0.5)
    return axes
