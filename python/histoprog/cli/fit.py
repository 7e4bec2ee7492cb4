import shutil
from pathlib import Path
from typing import Annotated

import typer

from histoprog.cli.options import JobText, Out, ProfileFiles, progress


def fit(
    job: JobText,
    profiles: ProfileFiles,
    atlas: Annotated[Path | None, typer.Option(help="The fold's output of `atlas`")] = None,
    regions: Annotated[Path | None, typer.Option(help="The fold's output of `regions`")] = None,
    out: Out = Path("model"),
) -> None:
    """Tune and freeze the regression arms on one fold's training patients."""
    from histoprog.artefacts.atlas import Atlas
    from histoprog.artefacts.jobs import FitJob
    from histoprog.artefacts.profiles import Profiles
    from histoprog.artefacts.relevance import RegionFit
    from histoprog.models.fitting import fit_arm

    task, described = FitJob.model_validate_json(job.read()), Profiles(profiles)
    clusters = Atlas.read(atlas) if atlas else None
    learned = RegionFit.read(regions / "regions.json") if regions else None
    out.mkdir(parents=True, exist_ok=True)
    for arm in progress(task.arms, "Fitting"):
        fit_arm(arm, task, described, clusters, learned).write(out / "arms" / f"{arm}.json")
    if clusters:
        clusters.write(out / "atlas.h5")
    if regions:
        shutil.copytree(regions, out / "regions", dirs_exist_ok=True)
