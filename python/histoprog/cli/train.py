from pathlib import Path

from histoprog.cli.options import AllFeatures, JobText, Out, device_or_fail, working


def train(job: JobText, features: AllFeatures, out: Out = Path("model")) -> None:
    """Train and freeze an attention arm on one fold's training patients."""
    from histoprog.artefacts.embeddings import embeddings_in
    from histoprog.artefacts.jobs import TrainJob
    from histoprog.models.attention import train_arm

    task = TrainJob.model_validate_json(job.read())
    files = {key: e for key, e in embeddings_in(features, "*/*.h5") if key not in task.left_out}
    for arm in task.arms:
        with working(f"Training {arm}"):
            frozen = train_arm(arm, task, files, device_or_fail(task.device), out / "arms")
        frozen.write(out / "arms" / f"{arm}.json")
