"""A drawing together with the numbers behind it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure as Drawing

from histoprog.artefacts.files import atomically
from histoprog.artefacts.tables import write_table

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
