"""The cells of a section, the markers that phenotype them, and their summaries."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from histoprog.formats.arrays import Floats
from histoprog.formats.files import write_table

OTHER = "other"
"""The phenotype of a cell that has none."""


class CellsError(Exception):
    """The message names the file or the parameter, the cause and the remedy."""


@dataclass(frozen=True)
class Cells:
    points: Floats
    """N × 2: x and y in the section's level-0 pixels."""
    phenotypes: NDArray[np.object_]
    """N strings. A cell without a phenotype has `OTHER`."""
    on_stage: bool = False
    """The points count from a corner of the scanner's stage, for want of an image to place them."""


# The parameter `--markers`: which channel makes which phenotype, and from what intensity.

_MARKER = re.compile(r"(?P<name>[^@=:<>]+)(?:@(?P<channel>[^@=<>]+))?[=:>](?P<threshold>[^=:>]+)")
_TAKEN = (OTHER, "x", "y", "phenotype")
_FORM = (
    "Write each as NAME=THRESHOLD or NAME@CHANNEL=THRESHOLD, with a point for decimals and commas "
    "between them, as in CD8=12,PanCK@Cy5=0.5. `histoprog cells IMAGE` lists the intensities."
)


@dataclass(frozen=True)
class Marker:
    name: str
    channel: str
    threshold: float
    """A cell is positive if its mean intensity, in the file's own units, is above this."""


def parse_markers(text: str) -> list[Marker]:
    """In the order given, which is their precedence for a cell that passes several."""
    markers = [_marker(item.strip()) for item in re.split("[,;]", text) if item.strip()]
    if not markers:
        raise ValueError(f"--markers names no marker. {_FORM}")
    names = [marker.name.casefold() for marker in markers]
    for marker, name in zip(markers, names, strict=True):
        if names.count(name) > 1:
            raise ValueError(f'--markers has "{marker.name}" more than once. Keep one.')
        if name in _TAKEN:
            raise ValueError(
                f'--markers has "{marker.name}", which has another meaning in the results. '
                f"Rename it, as in NAME@{marker.channel}={marker.threshold:g}."
            )
    return markers


def _marker(item: str) -> Marker:
    match = _MARKER.fullmatch(item)
    if not match or not (channel := (match["channel"] or match["name"]).strip()):
        raise ValueError(f'--markers has "{item}", which is no marker with a threshold. {_FORM}')
    try:
        threshold = float(match["threshold"])
    except ValueError:
        threshold = math.nan
    if not math.isfinite(threshold):
        raise ValueError(f'--markers has "{item}", whose threshold is no number. {_FORM}')
    return Marker(match["name"].strip(), channel, threshold)


# Cells as people read them: a CSV, their counts, and the intensities to choose thresholds by.

_PERCENTILES = (5, 25, 50, 75, 90, 95, 99)


def write_cells(path: Path, cells: Cells, means: Mapping[str, Floats]) -> None:
    columns = ["x", "y", "phenotype", *(f"{name} mean" for name in means)]
    rounded = (map(_significant, values) for values in means.values())
    rows = zip(*cells.points.round(2).T, cells.phenotypes, *rounded, strict=True)
    write_table(path, columns, (dict(zip(columns, row, strict=True)) for row in rows))


def counts_text(cells: Cells) -> str:
    counts, total = Counter(cells.phenotypes), len(cells.phenotypes)
    ranked = sorted(counts, key=lambda name: (-counts[name], name))
    lines = [f"{counts[name]:>11,}  {counts[name] / total:6.1%}  {name}" for name in ranked]
    return "\n".join([f"{total:>11,}  cells", *lines])


def channel_means(channels: list[str], means: Floats) -> dict[str, Floats]:
    """Numbered, since two channels may share a name."""
    return {f"{n + 1} {name}": means[:, n] for n, name in enumerate(channels)}


def quantiles_text(means: Mapping[str, Floats]) -> str:
    rows = {"Channel": [f"{percent}%" for percent in _PERCENTILES]}
    for name, values in means.items():
        rows[name] = [
            f"{_significant(value, 3):g}" for value in np.percentile(values, _PERCENTILES)
        ]
    width = max(map(len, rows))
    lines = [name.ljust(width) + "".join(f" {c:>9}" for c in row) for name, row in rows.items()]
    advice = "Choose thresholds, and give them as --markers NAME@CHANNEL=THRESHOLD,…\n"
    return "\n".join(["Percentiles of the cells' mean intensities:", *lines, advice])


def _significant(value: float, digits: int = 6) -> float:
    return float(f"{value:.{digits}g}")
