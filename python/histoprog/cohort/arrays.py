"""Turn the row of a whole array into a row for each of its patients' cores."""

import math
from collections.abc import Iterator

from histoprog.artefacts.mask import Disc
from histoprog.artefacts.tma import Array, Core
from histoprog.cohort.rows import SheetRow, is_missing
from histoprog.cohort.table import Table

_MARGIN = 1.15
"""A disc is this much wider than its core, unless it would meet a neighbour's."""


class CoreRow(SheetRow):
    array: str
    """The `slide_id` of the whole."""
    disc: Disc


def core_rows(row: SheetRow, array: Array) -> Iterator[CoreRow]:
    """A lost core keeps its row, so that slides.csv accounts for it."""
    cores = {core.name: core for core in array.cores if core.present}
    for name, patient in array.patients.items():
        disc = Disc(x=0, y=0, radius=0, reach=0, glass=array.glass, present=False)
        if core := cores.get(name):
            reach = _reach(core, list(cores.values()))
            disc = Disc(
                x=round(core.x), y=round(core.y), radius=core.radius, reach=reach, glass=array.glass
            )
        fields = dict(row)
        fields.update(slide_id=f"{row.slide_id}_{name}", patient_id=patient, kind="core")
        yield CoreRow.model_construct(**fields, array=row.slide_id, disc=disc)


def controls_with_outcomes(cut: list[tuple[SheetRow, Array]], clinical: Table) -> Iterator[str]:
    """`Lung 8` reads as a control tissue, and would be left out of the study unnoticed."""
    known = {
        line.cells.get("patient_id")
        for line in clinical.lines
        if any(not is_missing(column, line.cells.get(column, "")) for column in ("event", "label"))
    }
    for row, array in cut:
        for name in sorted(known.intersection(array.controls.values()), key=str):
            yield (
                f'{row.where}: "{name}" in {row.tma_map} is read as a control, but {clinical.name} '
                "has its outcome. Rename it in both if it is a patient, or remove that row."
            )


def _reach(core: Core, cores: list[Core]) -> int:
    gaps = (math.hypot(core.x - it.x, core.y - it.y) for it in cores if it is not core)
    return max(1, math.floor(min([_MARGIN * core.radius, *(gap / 2 for gap in gaps)])))
