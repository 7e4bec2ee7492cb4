"""The command that sets two finished studies against each other."""

from pathlib import Path
from typing import Annotated

import typer

from histoprog.cli.tables import show_table


def compare(
    first: Annotated[Path, typer.Argument(help="The --outdir of one study")],
    second: Annotated[Path, typer.Argument(help="That of another, of the same patients")],
    sheet: Annotated[
        Path | None, typer.Option("--input", help="Their samplesheet, if it has moved")
    ] = None,
    clinical: Annotated[Path | None, typer.Option(help="Their clinical table, likewise")] = None,
    out: Annotated[
        Path | None, typer.Option(dir_okay=False, help="CSV file to write the table to")
    ] = None,
) -> None:
    """Give the paired differences between two studies of the same patients."""
    from histoprog.api.comparison import compare_studies
    from histoprog.api.results import read_results
    from histoprog.evaluation.two_studies import Difference
    from histoprog.formats.files import write_records
    from histoprog.report.wording import interval, p_value

    found = compare_studies(read_results(first), read_results(second), sheet, clinical)
    typer.echo(f"The second study ({second}) less the first ({first}):\n")
    headings = ["Cohort", "Task", "Metric", "Arm", "First", "Second", "Difference", "95% CI"]
    rows = (
        [
            *(row.cohort, row.task, row.metric, row.arm, f"{row.first:.3f}", f"{row.second:.3f}"),
            *(f"{row.difference:+.3f}", interval(row.ci_low, row.ci_high, 3)),
            *(p_value(row.p), p_value(row.p_holm), row.n),
        ]
        for row in found.rows
    )
    show_table([*headings, "p", "p (Holm)", "n"], rows, 4)
    for line in (*found.verdicts, *found.about_sites, *found.notes):
        typer.echo(line)
    if out:
        write_records(out, Difference, found.rows)
