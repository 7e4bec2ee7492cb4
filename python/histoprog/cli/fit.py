from pathlib import Path
from typing import Annotated

import typer

from histoprog.cli.options import JobText, Out, Profiles, progress


def fit(
    job: JobText,
    profiles: Profiles,
    atlas: Annotated[Path | None, typer.Option(help="The fold's output of `atlas`")] = None,
    out: Out = Path("model"),
) -> None:
    """Tune and freeze every arm on one fold's training patients."""
    from histoprog.artefacts.atlas import Atlas
    from histoprog.artefacts.jobs import FitJob
    from histoprog.artefacts.profiles import read_profiles
    from histoprog.models.fitting import fit_arm

    task, described = FitJob.model_validate_json(job.read()), read_profiles(profiles)
    clusters = Atlas.read(atlas) if atlas else None
    if clusters:
        clusters.write(out / "atlas.h5")
    for arm in progress(task.arms, "Fitting"):
        fit_arm(arm, task, described, clusters).write(out / f"{arm}.json")
