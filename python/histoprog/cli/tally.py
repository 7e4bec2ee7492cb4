from collections import ChainMap
from pathlib import Path
from typing import Annotated

import typer

from histoprog.cli.options import JobText, Out


def tally(
    job: JobText,
    statuses: Annotated[Path, typer.Option(help="Folder of every batch's statuses/")],
    samples: Annotated[Path | None, typer.Option(help="Folder of outputs of `sample`")] = None,
    nuclei: Annotated[Path, typer.Option(help="Folder of every batch's counts.json")] = Path(
        "nuclei"
    ),
    out: Out = Path(),
) -> None:
    """Account for every slide, in slides.csv and tally.json."""
    from histoprog.artefacts.jobs import TallyJob
    from histoprog.artefacts.samples import read_samples
    from histoprog.artefacts.status import SlideStatus
    from histoprog.artefacts.tally import TileCounts
    from histoprog.cohort.tally import tally_slides, write_slides_table

    task = TallyJob.model_validate_json(job.read())
    found = {path.stem: SlideStatus.read(path) for path in statuses.glob("*/*.json")}
    counts = (TileCounts.read(path).tiles for path in nuclei.glob("*.json"))
    counted = tally_slides(
        task, found, read_samples(samples) if samples else {}, dict(ChainMap(*counts))
    )
    counted.write(out / "tally.json")
    write_slides_table(out / "slides.csv", task.specimens, counted)
