import glob
import os
import re
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import typer

from histoprog.cli.options import fail
from histoprog.cohort.columns import ColumnSettings

_PATTERN = (
    "Regular expression that finds the patient's ID, or whose first group does, in a file's name; "
    "with a / in it, in the file's path below the folder"
)


def _column(name: str) -> Any:
    text = ColumnSettings.model_fields[name].description
    flags = (f"--{name}", f"--{name.replace('_', '-')}")
    return typer.Option(*flags, help=text, rich_help_panel="Columns of the clinical table")


def samplesheet(
    folder: Annotated[
        Path, typer.Argument(exists=True, file_okay=False, help="Folder of slides or feature files")
    ],
    out: Annotated[Path, typer.Option(help="The sheet to write")] = Path("samplesheet.csv"),
    pattern: Annotated[str | None, typer.Option(help=_PATTERN)] = None,
    clinical: Annotated[Path | None, typer.Option(help="Table to take the outcomes from")] = None,
    patient_column: Annotated[str | None, _column("patient_column")] = None,
    time_column: Annotated[str | None, _column("time_column")] = None,
    event_column: Annotated[str | None, _column("event_column")] = None,
    label_column: Annotated[str | None, _column("label_column")] = None,
    start_column: Annotated[str | None, _column("start_column")] = None,
    end_column: Annotated[str | None, _column("end_column")] = None,
    event_value: Annotated[str | None, _column("event_value")] = None,
) -> None:
    """Draft a samplesheet from a folder of slides."""
    from histoprog.artefacts.tables import write_table
    from histoprog.cohort.draft import add_outcomes, draft_sheet
    from histoprog.cohort.sources import Source

    columns = ColumnSettings(
        patient_column=patient_column,
        time_column=time_column,
        event_column=event_column,
        label_column=label_column,
        start_column=start_column,
        end_column=end_column,
        event_value=event_value,
    )
    if columns != ColumnSettings() and not clinical:
        fail("The column options describe a clinical table. Pass it with --clinical.")
    if os.path.lexists(out):
        fail(f"{out} exists, and is never overwritten. Move it, or give --out another name.")
    if out.suffix.lower() != ".csv":
        fail(f"--out is {out}, but the sheet is written as CSV. End its name in .csv.")
    try:
        # A file that is named exactly as a patient of the clinical table needs no pattern.
        finder = re.compile(pattern or r"(.+)\.") if pattern or clinical else None
    except re.error as error:
        fail(f"--pattern is no regular expression: {error}.")
    try:
        column, files, others = _find(folder)
        beside = PurePosixPath(os.path.relpath(folder.resolve(), out.parent.resolve()))
        draft = draft_sheet(files, beside, column, finder)
        if not any(row["patient_id"] for row in draft.rows) and finder:
            fail(f"--pattern matches none of the {len(files):,} files, such as {files[0]}.")
        if clinical:
            add_outcomes(draft, Source(clinical), columns)
        if draft.problems:
            hint = [] if pattern else ["Without --pattern, a file's name is its patient's ID."]
            fail("\n".join(draft.problems + hint))
        if os.path.lexists(out):
            fail(f"{out} has appeared meanwhile. Give --out another name.")
        write_table(out, draft.columns, draft.cells)
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}.")
    except UnicodeEncodeError as error:
        fail(f"A file's name is not UTF-8 text. Rename it: {error.object.strip()!a}")
    lists = draft.lists | (
        {"Feature files left out, as there are slides": others} if others else {}
    )
    for heading, names in lists.items():
        typer.echo("\n  ".join([f"{heading} ({len(names):,}):", *names]))
    for note in draft.notes:
        typer.echo(note)
    patients = len({row["patient_id"] for row in draft.rows} - {None})
    whose = f"of {patients:,} patients" if finder else 'with "patient_id" left to fill in'
    typer.echo(f"Wrote {out}: {len(files):,} files {whose}.")


def _find(folder: Path) -> tuple[str, list[PurePosixPath], list[str]]:
    """The sheet's column, its files, and the feature files that it leaves out."""
    from histoprog.cohort.rows import FEATURE_SUFFIXES
    from histoprog.slides.finding import find_slides

    slides = [PurePosixPath(path.relative_to(folder)) for path in find_slides(folder)]
    real: dict[Path, str] = {}
    # Path.rglob would not follow links to folders.
    for name in sorted(glob.iglob("**", root_dir=folder, recursive=True)):  # noqa: PTH207
        if name.lower().endswith(FEATURE_SUFFIXES):
            real.setdefault((folder / name).resolve(), name)
    features = list(real.values())
    if not slides and not features:
        fail(f"There are no slides or feature files in {folder}, or in the folders below it.")
    if slides:
        return "slide", slides, features
    return "features", list(map(PurePosixPath, features)), []
