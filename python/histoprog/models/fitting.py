"""Freeze a regression arm from training patients."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from histoprog.cohort.endpoint import Known, Unit
from histoprog.formats.arrays import Floats
from histoprog.formats.atlas import Atlas
from histoprog.formats.model import Arm, EndpointModel, FrozenArm, Linear
from histoprog.formats.regions import RegionFit
from histoprog.formats.study import Training
from histoprog.formats.summaries import TileSummaries, View
from histoprog.models.covariates import encode, learn_codings
from histoprog.models.description import (
    EVERY_TILE,
    describe_units,
    modelled_clusters,
    pooled,
    usable_by,
)
from histoprog.models.endpoint import Fittable
from histoprog.models.summaries import viewpoint
from histoprog.models.tuning import TooLittleDataError

NOBODY = "Too few patients: none has both an outcome and a usable tile."
_FEWEST_TO_CHOOSE_FROM = 3


def regress(
    endpoint: Fittable[Known], arm: Arm, x: Floats, truth: Known, seed: int, free: int = 0
) -> Linear:
    if not x.shape[1]:
        raise TooLittleDataError("No covariate varies among the training patients.")
    return endpoint.fit(arm, x, truth, seed, free)


def fit_arm(
    name: str,
    arm: Arm,
    endpoints: Sequence[Fittable[Any]],
    job: Training,
    summaries: TileSummaries,
    atlas: Atlas | None,
    regions: RegionFit | None,
) -> FrozenArm:
    settings, seen = job.settings, viewpoint(arm, atlas, regions)
    view = summaries[seen.name] if seen else {}
    clusters = []
    if seen and seen.atlas:
        every_tile = summaries[EVERY_TILE.view(seen.atlas.digest, None)]
        clusters = modelled_clusters(every_tile, job.admitted, job.artefacts)
    covariates = job.covariates if arm.covariates else {}
    suited = [endpoint for endpoint in endpoints if endpoint.suits(arm)]
    models, unfitted, notes = {}, {}, []
    for endpoint in suited:
        task = endpoint.name
        units, truth = endpoint.known(endpoint.units(usable_by(arm, view, job.admitted)))
        patients = [unit.patient_id for unit in units]
        try:
            _check(arm, view, units, regions)
            codings = learn_codings(covariates, patients, endpoint, truth)
            clinical = encode(codings, covariates, patients)
            x = np.hstack([clinical, describe_units(arm, view, units, settings, clusters)])
            linear = regress(endpoint, arm, x, truth, settings.seed, clinical.shape[1])
        except TooLittleDataError as error:
            unfitted[task] = str(error)
            continue
        calibration = endpoint.calibrate(endpoint.linear_outputs(linear(x)), truth, settings)
        models[task] = EndpointModel(
            classes=truth.classes, covariates=codings, linear=linear, calibration=calibration
        )
        notes += [
            f'"{dropped}" is dropped from the {task} model, since it is '
            + (f"the {task} itself" if dropped in endpoint.columns else "constant")
            for dropped in sorted(covariates.keys() - {coding.name for coding in codings})
        ]
    return FrozenArm(
        arm=name,
        row=arm,
        origin=next((view[s.key].origin for s in job.specimens if s.key in view), None),
        atlas=seen.atlas.digest if seen and seen.atlas else None,
        network=seen.network if seen else None,
        clusters=clusters,
        settings=settings,
        kinds={endpoint.name: endpoint.kind for endpoint in suited},
        models=models,
        unfitted=unfitted,
        notes=notes,
    )


def _check(arm: Arm, view: View, units: list[Unit], regions: RegionFit | None) -> None:
    if arm.network and regions and regions.unfitted:
        raise TooLittleDataError(regions.unfitted)
    if not units:
        raise TooLittleDataError(NOBODY)
    if arm.network and np.median([p.tiles for p in pooled(view, units)]) < _FEWEST_TO_CHOOSE_FROM:
        remedy = " Pass a smaller --tile_mpp." if arm.grid == "embeddings" else ""
        raise TooLittleDataError(f"Most patients have too few tiles to tell hot from cold.{remedy}")
