from pathlib import Path
from typing import Annotated

import typer

from histoprog.cli.options import AllFeatures, JobText, Out, device_or_fail, working


def attend(
    job: JobText,
    models: Annotated[Path, typer.Option(help="Folder of the fold's outputs of `train`")],
    features: AllFeatures,
    out: Out = Path(),
) -> None:
    """Apply one fold's attention arms, into predictions.json and attention/. It sees no outcome."""
    from histoprog.artefacts.embeddings import embeddings_in
    from histoprog.artefacts.jobs import AttendJob
    from histoprog.artefacts.model import FrozenArm
    from histoprog.models import attention
    from histoprog.models.ledger import collect

    task = AttendJob.model_validate_json(job.read())
    files = {key: e for key, e in embeddings_in(features, "*/*.h5") if key not in task.left_out}
    paths = [next(models.glob(f"*/arms/{arm}.json")) for arm in task.arms]
    arms = {path: FrozenArm.read(path) for path in paths}
    (out / "attention").mkdir(parents=True, exist_ok=True)
    with working("Scoring"):
        entries = attention.attend(
            task, arms, files, device_or_fail(task.device), out / "attention"
        )
        collect(task, list(arms.values()), entries).write(out / "predictions.json")
