"""Train and freeze an attention arm on one fold's training patients, and score those."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from histoprog.formats.embeddings import embeddings_of
from histoprog.formats.model import Arm, MilSettings
from histoprog.formats.predictions import Prediction, Predictions
from histoprog.formats.study import Training
from histoprog.pipeline.stage import KEPT_FEATURES, FromEvery, Job, Stage, Tasks
from histoprog.progress import working

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class TrainMilJob(Job, Training):
    fold: str
    arm: str
    row: Arm
    mil: MilSettings
    device: str

    @property
    def tag(self) -> str:
        return self.arm


def plan(study: "Study") -> Tasks:
    mil, device = study.parameters.only(MilSettings), study.parameters.device
    for fold in study.folds if study.has_models else ():
        for arm in study.given.attention_arms:
            row = study.given.arms[arm]
            own = {"fold": fold.name, "arm": arm, "row": row, "mil": mil, "device": device}
            own |= {"covariates": study.covariates_of(fold.training) if row.covariates else {}}
            yield fold.id, TrainMilJob(**study.training(fold) | own)


def run(
    job: TrainMilJob,
    features: Annotated[Path, FromEvery(KEPT_FEATURES)],
    out: Path,
    checkpoints: str | None = None,
    save_every: float = 300,
) -> None:
    """`checkpoints` is a folder or a bucket's address, and gets one every `save_every` seconds."""
    from histoprog.devices import choose_device
    from histoprog.endpoints import endpoints_of
    from histoprog.models.attention import ArmTraining
    from histoprog.models.training import Checkpoints

    files, arms = embeddings_of(job.admitted, features), out / "model/arms"
    endpoints, device = endpoints_of(job.outcomes), choose_device(job.device)
    kept = Checkpoints(checkpoints, job.model_dump_json(), save_every) if checkpoints else None
    with working(f"Training {job.arm}"):
        training = ArmTraining(job.row, job, job.mil, files, device, kept)
        frozen = training.freeze(job.arm, endpoints, arms)
    frozen.write(arms / f"{job.arm}.json")
    entries = training.entries(frozen, endpoints, job.fold)
    rows = [entry for entry in entries if isinstance(entry, Prediction)]
    Predictions(fold=job.fold, rows=rows, unfitted={}).write(out / "predictions.json")
    if kept:
        kept.delete()


STAGE = Stage(plan, run, outputs=("model", "predictions.json"), frozen="")
