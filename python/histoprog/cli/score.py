from pathlib import Path
from typing import Annotated

import typer

from histoprog.cli.options import JobText, Out, ProfileFiles


def score(
    job: JobText,
    model: Annotated[Path, typer.Option(help="The output of `fit`")],
    profiles: ProfileFiles,
    out: Out = Path("predictions.json"),
) -> None:
    """Apply one fold's frozen model. It is given no outcomes."""
    from histoprog.artefacts.jobs import ScoreJob
    from histoprog.artefacts.model import FrozenArm
    from histoprog.artefacts.predictions import Predictions
    from histoprog.artefacts.profiles import Profiles
    from histoprog.models.scoring import score_arm

    task, described = ScoreJob.model_validate_json(job.read()), Profiles(profiles)
    arms = [FrozenArm.read(path) for path in sorted(model.glob("arms/*.json"))]
    Predictions(
        fold=task.fold,
        rows=[row for arm in arms for row in score_arm(arm, task.fold, task.specimens, described)],
        unfitted={arm.arm: arm.unfitted for arm in arms},
    ).write(out)
