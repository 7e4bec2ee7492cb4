"""Freeze a regression arm from training patients."""

from typing import Any

import numpy as np

from histoprog.cohort.units import Survival, Truth, Unit, with_truth
from histoprog.formats.arrays import Floats
from histoprog.formats.atlas import Atlas
from histoprog.formats.cohort import Task
from histoprog.formats.model import Arm, Coding, FrozenArm, SubtypeModel, SurvivalModel
from histoprog.formats.regions import RegionFit
from histoprog.formats.study import Training
from histoprog.formats.summaries import TileSummaries, View
from histoprog.models.arms import ARMS
from histoprog.models.baseline import fit_outlook
from histoprog.models.covariates import encode, learn_codings
from histoprog.models.cox import fit_cox, fit_lasso_cox
from histoprog.models.description import describe_units, modelled_clusters, pooled, units_for
from histoprog.models.logistic import fit_logistic
from histoprog.models.summaries import viewpoint
from histoprog.models.tuning import TooLittleDataError

NOBODY = "Too few patients: none has both an outcome and a usable tile."
_FEWEST_TO_CHOOSE_FROM = 3


def fit_task(
    arm: Arm, x: Floats, truth: Truth, seed: int, free: int = 0
) -> SurvivalModel | SubtypeModel:
    """The first `free` columns are covariates."""
    if not x.shape[1]:
        raise TooLittleDataError("No covariate varies among the training patients.")
    one_unit, sparse = arm.described_by == "embeddings", arm.logistic == "lasso"
    if not isinstance(truth, Survival):
        return fit_logistic(x, truth, seed, sparse=sparse, free=free, one_unit=one_unit)
    if arm.cox == "lasso":
        return fit_lasso_cox(x, truth, seed)
    return fit_cox(x, truth, seed, free, one_unit=one_unit)


def fit_arm(
    name: str,
    job: Training,
    summaries: TileSummaries,
    atlas: Atlas | None,
    regions: RegionFit | None,
) -> FrozenArm:
    arm, settings = ARMS[name], job.settings
    seen = viewpoint(arm, atlas, regions)
    view = summaries[seen.name] if seen else {}
    clusters = []
    if seen and seen.atlas:
        every_tile = summaries[ARMS["clusters"].view(seen.atlas.digest, None)]
        clusters = modelled_clusters(every_tile, job.admitted, job.artefacts)
    covariates = job.covariates if arm.covariates else {}
    fitted: dict[str, Any] = {}
    codings, unfitted, notes = dict[Task, list[Coding]](), dict[Task, str](), []
    for task in (task for task in job.tasks if task in arm.tasks):
        units, truth = with_truth(task, units_for(arm, view, task, job.admitted), job.outcomes)
        patients = [unit.patient_id for unit in units]
        try:
            _check(arm, view, units, regions)
            codings[task] = learn_codings(covariates, patients, truth)
            clinical = encode(codings[task], covariates, patients)
            x = np.hstack([clinical, describe_units(arm, view, units, settings, clusters)])
            fitted[task] = model = fit_task(arm, x, truth, settings.seed, clinical.shape[1])
        except TooLittleDataError as error:
            unfitted[task] = str(error)
            continue
        if isinstance(model, SurvivalModel) and isinstance(truth, Survival):
            fitted["outlook"] = fit_outlook(model.log_hazard(x)[:, 0], truth, settings.horizon)
        notes += [
            f'"{dropped}" is dropped from the {task} model, since it is '
            + ("the subtype itself" if (task, dropped) == ("subtype", "label") else "constant")
            for dropped in sorted(covariates.keys() - {coding.name for coding in codings[task]})
        ]
    return FrozenArm(
        arm=name,
        row=arm,
        origin=next((view[s.key].origin for s in job.specimens if s.key in view), None),
        atlas=seen.atlas.digest if seen and seen.atlas else None,
        network=seen.network if seen else None,
        clusters=clusters,
        settings=settings,
        covariates=codings if arm.covariates else {},
        unfitted=unfitted,
        notes=notes,
        **fitted,
    )


def _check(arm: Arm, view: View, units: list[Unit], regions: RegionFit | None) -> None:
    if arm.network and regions and regions.unfitted:
        raise TooLittleDataError(regions.unfitted)
    if not units:
        raise TooLittleDataError(NOBODY)
    if arm.network and np.median([p.tiles for p in pooled(view, units)]) < _FEWEST_TO_CHOOSE_FROM:
        remedy = " Pass a smaller --tile_mpp." if arm.grid == "embeddings" else ""
        raise TooLittleDataError(f"Most patients have too few tiles to tell hot from cold.{remedy}")
