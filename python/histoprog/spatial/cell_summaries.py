"""Cells as people read them: a CSV, their counts, and the intensities to choose thresholds by."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from histoprog.artefacts.arrays import Floats
from histoprog.artefacts.tables import write_table
from histoprog.spatial.cells import Cells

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
