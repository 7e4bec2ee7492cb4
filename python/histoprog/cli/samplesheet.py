"""The command that drafts a samplesheet."""

import os
import re
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import typer

from histoprog.cli.options import fail
from histoprog.cohort.sources import ColumnSettings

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
    competing_value: Annotated[str | None, _column("competing_value")] = None,
) -> None:
    """Draft a samplesheet from a folder of slides."""
    from histoprog.cohort.draft import add_outcomes, draft_sheet
    from histoprog.cohort.sources import Source
    from histoprog.formats.files import write_table

    columns = ColumnSettings(
        patient_column=patient_column,
        time_column=time_column,
        event_column=event_column,
        label_column=label_column,
        start_column=start_column,
        end_column=end_column,
        event_value=event_value,
        competing_value=competing_value,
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
        files, skipped = _find(folder)
        beside = PurePosixPath(os.path.relpath(folder.resolve(), out.parent.resolve()))
        draft = draft_sheet(files, beside, finder)
        if not any(row["patient_id"] for row in draft.rows) and finder:
            fail(f"--pattern matches none of the {len(files):,} files, such as {min(files)}.")
        if clinical:
            add_outcomes(draft, Source(clinical), columns)
        if draft.problems:
            hint = [] if pattern else ["Without --pattern, a file's name is its patient's ID."]
            fail("\n".join(draft.problems + hint))
        if os.path.lexists(out):
            fail(f"{out} has appeared meanwhile. Give --out another name.")
        write_table(out, draft.columns, draft.rows)
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}.")
    except UnicodeEncodeError as error:
        fail(f"A file's name is not UTF-8 text. Rename it: {error.object.strip()!a}")
    _print(skipped | draft.lists)
    if len(set(files.values())) > 1:
        typer.echo(
            "The sheet has both slides and feature files. One study takes both only if histoprog "
            "made the features with the same settings; otherwise delete the rows of one kind."
        )
    for note in draft.notes:
        typer.echo(note)
    patients = len({row["patient_id"] for row in draft.rows} - {None})
    whose = f"of {patients:,} patients" if finder else 'with "patient_id" left to fill in'
    typer.echo(f"Wrote {out}: {len(files):,} files {whose}.")


def _find(folder: Path) -> tuple[dict[PurePosixPath, str], dict[str, list[str]]]:
    """Each file of the sheet with its column, and the files that are skipped, under the cause."""
    from histoprog.cohort.rows import FEATURE_SUFFIXES
    from histoprog.slides.finding import list_folder
    from histoprog.slides.formats import TO_CONVERT

    found = list_folder(folder)
    stems = {path.stem for path in found.slides}
    features = {path for path in found.others if path.name.lower().endswith(FEATURE_SUFFIXES)}
    columns = dict.fromkeys(found.slides, "slide")
    columns |= {path: "features" for path in sorted(features) if path.stem not in stems}
    skipped = {
        "the features of a slide that is listed": sorted(features - columns.keys()),
        "a slide's label or thumbnail": found.labels,
        "links to a file that is here under another name": found.repeats,
    }
    for path in sorted(set(found.others) - features):
        advice = TO_CONVERT.get(path.suffix.lower(), "neither slides nor features that can be read")
        skipped.setdefault(advice.removesuffix("."), []).append(path)
    lists = {
        f"Skipped, as {cause}": [str(path.relative_to(folder)) for path in paths]
        for cause, paths in skipped.items()
        if paths
    }
    if not columns:
        _print(lists)
        fail(f"There are no slides or feature files in {folder}, or in the folders below it.")
    return {PurePosixPath(path.relative_to(folder)): c for path, c in columns.items()}, lists


def _print(lists: dict[str, list[str]]) -> None:
    for heading, names in lists.items():
        shown = (name.encode(errors="replace").decode() for name in names)
        typer.echo("\n  ".join([f"{heading} ({len(names):,}):", *shown]))
