"""Train and freeze an attention arm on one fold's training patients."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from histoprog.formats.embeddings import embeddings_of
from histoprog.formats.model import Arm, MilSettings
from histoprog.formats.study import Training
from histoprog.pipeline.stage import KEPT_FEATURES, FromEvery, Job, Stage, Tasks
from histoprog.progress import working

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class TrainMilJob(Job, Training):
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
            own = {"arm": arm, "row": row, "mil": mil, "device": device}
            own |= {"covariates": study.covariates_of(fold.training) if row.covariates else {}}
            yield fold.id, TrainMilJob(**study.training(fold) | own)


def run(job: TrainMilJob, features: Annotated[Path, FromEvery(KEPT_FEATURES)], out: Path) -> None:
    from histoprog.devices import choose_device
    from histoprog.endpoints import endpoints_of
    from histoprog.models.attention import train_arm

    files, arms = embeddings_of(job.admitted, features), out / "model/arms"
    endpoints, device = endpoints_of(job.outcomes), choose_device(job.device)
    with working(f"Training {job.arm}"):
        frozen = train_arm(job.arm, job.row, endpoints, job, job.mil, files, device, arms)
    frozen.write(arms / f"{job.arm}.json")


STAGE = Stage(plan, run, outputs=("model",), frozen="")
