from pathlib import Path
from typing import Annotated

import typer

from histoprog.cli.options import JobText, Out, device_or_fail, working


def regions(
    job: JobText,
    patches: Annotated[Path, typer.Option(help="Folder of every batch's patches/ from `nuclei`")],
    out: Out = Path("regions"),
) -> None:
    """Train one fold's weak labeller and region networks."""
    from histoprog.artefacts.jobs import RegionsJob
    from histoprog.dover.learning import learn_regions

    task = RegionsJob.model_validate_json(job.read())
    files = {path.stem: path for path in patches.glob("*/*.h5")}
    with working("Training"):
        learn_regions(task, files, device_or_fail(task.device), out).write(out / "regions.json")
