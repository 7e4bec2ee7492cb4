from pathlib import Path
from typing import Annotated

import typer

from histoprog.cli.options import JobText, Out, working


def compare_cells(
    job: JobText,
    counted: Annotated[Path, typer.Option(help="Folder of every batch's output of `count-cells`")],
    out: Out = Path(),
) -> None:
    """Compare the cells of hot and cold regions, in cells.json and tables/."""
    from histoprog.artefacts.cells import Paired, PairedTest, RipleyPoint, TiledCells
    from histoprog.artefacts.section_jobs import CompareCellsJob
    from histoprog.artefacts.tables import write_records
    from histoprog.spatial import comparison

    task = CompareCellsJob.model_validate_json(job.read())
    files = {path.stem: path for path in counted.glob("*/*.h5")}
    specimens = [specimen for specimen in task.admitted if specimen.key in files]
    with working("Comparing"):
        found = comparison.compare_cells(
            specimens, task.subtypes, lambda it: TiledCells.read(files[it.key]), task.settings
        )
    found.write(out / "cells.json")
    write_records(out / "tables/patients.csv", Paired, found.pairs)
    write_records(out / "tables/tests.csv", PairedTest, found.tests)
    write_records(out / "tables/ripley.csv", RipleyPoint, found.ripley)
