"""Freeze an arm from training patients."""

from histoprog.artefacts.arrays import Floats
from histoprog.artefacts.atlas import Atlas
from histoprog.artefacts.cohort import Task
from histoprog.artefacts.jobs import FitJob
from histoprog.artefacts.model import FrozenArm, SubtypeModel, SurvivalModel
from histoprog.artefacts.profiles import Profile
from histoprog.cohort.units import Survival, Truth, units_of, with_truth
from histoprog.models.arms import ARMS, pooled
from histoprog.models.cox import fit_cox
from histoprog.models.logistic import fit_logistic
from histoprog.models.tuning import TooLittleDataError


def fit_task(x: Floats, truth: Truth, seed: int, *, sparse: bool) -> SurvivalModel | SubtypeModel:
    if isinstance(truth, Survival):
        return fit_cox(x, truth, seed)
    return fit_logistic(x, truth, seed, sparse=sparse)


def fit_arm(name: str, job: FitJob, profiles: dict[str, Profile], atlas: Atlas | None) -> FrozenArm:
    arm, settings = ARMS[name], job.settings
    digest = atlas.digest if atlas and arm.needs_atlas else None
    specimens = [specimen for specimen in job.specimens if specimen.key in profiles]
    models, unfitted = {}, dict[Task, str]()
    for task in job.tasks:
        units, truth = with_truth(task, units_of(task, specimens), job.outcomes)
        if not units:
            unfitted[task] = "too few patients to train on (none has an outcome and a usable slide)"
            continue
        x = arm.describe(pooled(units, profiles), digest, settings)
        try:
            models[task] = fit_task(x, truth, settings.seed, sparse=arm.sparse)
        except TooLittleDataError as error:
            unfitted[task] = str(error)
    origin = profiles[specimens[0].key].origin
    return FrozenArm(
        arm=name, origin=origin, atlas=digest, settings=settings, unfitted=unfitted, **models
    )
