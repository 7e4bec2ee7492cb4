"""A drawing with the numbers behind it, its colours, and its place inside a page."""

import base64
import colorsys
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure as Drawing
from PIL import Image

from histoprog.formats.files import atomically, write_table

_GOLDEN = 0.618034
_SHADES = ((0.75, 0.85), (0.9, 0.6), (0.45, 0.95))

LOW, HIGH, GREY = "#0072b2", "#d55e00", "#777777"
SERIES = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")


def cluster_rgb(cluster: int) -> tuple[int, int, int]:
    """The same in every picture."""
    red, green, blue = colorsys.hsv_to_rgb((0.58 + cluster * _GOLDEN) % 1, *_SHADES[cluster % 3])
    return round(255 * red), round(255 * green), round(255 * blue)


def cluster_colour(cluster: int) -> str:
    return "#" + bytes(cluster_rgb(cluster)).hex()


STYLE: Any = {
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 150,
    "svg.fonttype": "none",
    "svg.hashsalt": "histoprog",
    # A label with dollar signs is text, not mathematics.
    "text.parse_math": False,
}


@dataclass(frozen=True)
class Figure:
    drawing: Drawing
    numbers: Sequence[Mapping[str, object]]

    def write(self, stem: Path) -> bytes:
        """Write the SVG and the CSV, and return the former."""
        write_table(stem.with_suffix(".csv"), list(self.numbers[0]), self.numbers)
        with atomically(stem.with_suffix(".svg")) as draft:
            self.drawing.savefig(draft, metadata={"Date": None, "Creator": None})
        return stem.with_suffix(".svg").read_bytes()


@dataclass(frozen=True)
class PlacedFigure:
    slot: str
    """Where the page shows it."""
    subject: tuple[str, ...]
    figure: Figure
    task: str = ""

    @property
    def name(self) -> str:
        words = (re.sub(r"[^a-z0-9]+", "-", part.lower())[:40] for part in self.subject)
        return "_".join([self.slot, *words])


def chart(width: float, height: float) -> tuple[Drawing, Axes]:
    drawing = Drawing((width, height))
    return drawing, drawing.subplots()


def picture(source: Path | bytes, longest_px: int) -> str:
    """To go inside a page, so that it needs no other file."""
    smaller = io.BytesIO()
    with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as image:
        image.thumbnail((longest_px, longest_px))
        image.save(smaller, "JPEG", quality=80)
    return data_url("jpeg", smaller.getvalue())


def data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
