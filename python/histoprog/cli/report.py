from pathlib import Path
from typing import Annotated

import typer

from histoprog.cli.options import JobText, Out, working


def report(
    job: JobText,
    parts: Annotated[Path, typer.Option(help="Folder of whatever the other stages wrote")],
    out: Out = Path(),
) -> None:
    """Write report.html, figures/, further pages/ and the few lines of summary.txt."""
    from histoprog.artefacts.jobs import ReportJob
    from histoprog.report.findings import Findings
    from histoprog.report.page import write_report

    with working("Drawing"):
        write_report(Findings.read(ReportJob.model_validate_json(job.read()), parts), out)
