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
    """Apply one fold's frozen regressions. It is given no outcomes."""
    from histoprog.artefacts.atlas import Atlas
    from histoprog.artefacts.jobs import ScoreJob
    from histoprog.artefacts.model import FrozenArm
    from histoprog.artefacts.profiles import Profiles
    from histoprog.models.ledger import collect
    from histoprog.models.scoring import far_specimens, score_arm

    task, described = ScoreJob.model_validate_json(job.read()), Profiles(profiles)
    arms = [FrozenArm.read(model / "arms" / f"{name}.json") for name in task.arms]
    entries = (entry for arm in arms for entry in score_arm(arm, task, described))
    atlas = model / "atlas.h5"
    far = far_specimens(described, Atlas.read(atlas).digest) if atlas.exists() else ()
    collect(task, arms, entries, far).write(out)
