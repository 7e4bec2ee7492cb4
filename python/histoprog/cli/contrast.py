from pathlib import Path
from typing import Annotated

import typer

from histoprog.cli.options import Atlases, JobText, Out, ProfileFiles, Regions, working


def contrast(
    job: JobText,
    profiles: ProfileFiles,
    regions: Regions,
    atlases: Atlases,
    mapped: Annotated[Path, typer.Option(help="Folder of every batch's mapped.json from `maps`")],
    out: Out = Path(),
) -> None:
    """Compare relevant regions with the rest, in contrast.json and tables/."""
    from histoprog.artefacts.atlas import read_atlases
    from histoprog.artefacts.cohort import FINAL
    from histoprog.artefacts.jobs import ContrastJob
    from histoprog.artefacts.profiles import Profiles
    from histoprog.artefacts.relevance import MappedSlides, fits_by_fold
    from histoprog.dover import contrast as study
    from histoprog.dover.tables import write_tables

    task = ContrastJob.model_validate_json(job.read())
    fits, atlas = fits_by_fold(regions), read_atlases(atlases).get(FINAL)
    with working("Comparing"):
        found, tests = study.contrast(study.HeldOut(task, Profiles(profiles), fits, atlas))
    found.write(out / "contrast.json")
    slides = [row for path in mapped.glob("*.json") for row in MappedSlides.read(path).rows]
    write_tables(out / "tables", task.specimens, slides, tests, found.phenotypes)
