import os
from pathlib import Path
from typing import Annotated

import typer

from histoprog.cli.options import fail


def samplesheet(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="Folder of slides")],
    out: Annotated[Path, typer.Option(help="The sheet to write")] = Path("samplesheet.csv"),
) -> None:
    """Draft a samplesheet from a folder of slides."""
    from histoprog.artefacts.tables import write_table
    from histoprog.slides.finding import find_slides

    if out.exists():
        fail(f"{out} exists. Remove it, or give --out another name.")
    slides = [{"slide": os.path.relpath(path, out.parent)} for path in find_slides(folder)]
    write_table(out, ["slide"], slides)
    typer.echo(f"{len(slides):,} slides in {out}")
