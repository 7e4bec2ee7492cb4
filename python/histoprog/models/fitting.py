"""Freeze an arm from training patients."""

import numpy as np

from histoprog.artefacts.arrays import Floats
from histoprog.artefacts.atlas import Atlas
from histoprog.artefacts.cohort import Task
from histoprog.artefacts.jobs import FitJob
from histoprog.artefacts.model import FrozenArm, SubtypeModel, SurvivalModel
from histoprog.artefacts.profiles import Profiles, View
from histoprog.artefacts.relevance import RegionFit
from histoprog.cohort.units import Survival, Truth, with_truth
from histoprog.models.arms import ARMS, Arm
from histoprog.models.cox import fit_cox
from histoprog.models.description import describe, pooled, units_in
from histoprog.models.lasso import fit_lasso_cox
from histoprog.models.logistic import fit_logistic
from histoprog.models.profiling import viewpoint
from histoprog.models.tuning import TooLittleDataError

_FEWEST_TO_CHOOSE_FROM = 3
_COX = {"ridge": fit_cox, "lasso": fit_lasso_cox}


def fit_task(arm: Arm, x: Floats, truth: Truth, seed: int) -> SurvivalModel | SubtypeModel:
    if isinstance(truth, Survival):
        return _COX[arm.cox](x, truth, seed)
    return fit_logistic(x, truth, seed, sparse=arm.logistic == "lasso")


def fit_arm(
    name: str, job: FitJob, profiles: Profiles, atlas: Atlas | None, regions: RegionFit | None
) -> FrozenArm:
    arm = ARMS[name]
    seen = viewpoint(arm, atlas, regions)
    view = profiles[seen.name] if seen else {}
    models, unfitted = {}, dict[Task, str]()
    for task in (task for task in job.tasks if task in arm.tasks):
        try:
            if arm.network and regions and regions.unfitted:
                raise TooLittleDataError(regions.unfitted)
            models[task] = _fit(arm, task, job, view)
        except TooLittleDataError as error:
            unfitted[task] = str(error)
    return FrozenArm(
        arm=name,
        origin=next((view[s.key].origin for s in job.specimens if s.key in view), None),
        atlas=seen.atlas.digest if seen and seen.atlas else None,
        network=seen.network if seen else None,
        settings=job.settings,
        unfitted=unfitted,
        **models,
    )


def _fit(arm: Arm, task: Task, job: FitJob, view: View) -> SurvivalModel | SubtypeModel:
    units, truth = with_truth(task, units_in(view, task, job.specimens), job.outcomes)
    if not units:
        raise TooLittleDataError("Too few patients: none has both an outcome and a usable tile.")
    rows = pooled(view, units)
    if arm.network and np.median([row.tiles for row in rows]) < _FEWEST_TO_CHOOSE_FROM:
        remedy = " Pass a smaller --tile_mpp." if arm.grid == "embeddings" else ""
        raise TooLittleDataError(f"Most patients have too few tiles to tell hot from cold.{remedy}")
    return fit_task(arm, describe(arm, rows, job.settings), truth, job.settings.seed)
