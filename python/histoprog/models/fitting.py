"""Freeze a regression arm from training patients."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from histoprog.cohort.endpoint import Known, Unit
from histoprog.formats.arrays import Floats
from histoprog.formats.atlas import Atlas
from histoprog.formats.model import Arm, EndpointModel, FrozenArm, Linear
from histoprog.formats.regions import RegionFit
from histoprog.formats.study import Training
from histoprog.formats.summaries import TileSummaries, View
from histoprog.models.covariates import clinical_columns, code_sites, learn_codings
from histoprog.models.description import (
    EVERY_TILE,
    describe_units,
    modelled_clusters,
    pooled,
    present,
    shares_of,
    usable_by,
)
from histoprog.models.endpoint import Fittable
from histoprog.models.summaries import viewpoint
from histoprog.models.tuning import TooLittleDataError

NOBODY = "Too few patients: none has both an outcome and a usable tile."
_FEWEST_TO_CHOOSE_FROM = 3


def regress(
    endpoint: Fittable[Known],
    arm: Arm,
    x: Floats,
    truth: Known,
    seed: int,
    free: int = 0,
    clusters: int = 0,
) -> Linear:
    """The first `free` columns are covariates, and the last `clusters` are log-ratios."""
    if not x.shape[1]:
        raise TooLittleDataError("No covariate varies among the training patients.")
    embedded = arm.with_mean or arm.described_by == "embeddings"
    return endpoint.fit(arm, x, truth, seed, free, (x.shape[1] - free - clusters) * embedded)


def fit_linear(
    endpoint: Fittable[Known],
    arm: Arm,
    job: Training,
    units: list[Unit],
    truth: Known,
    described: Floats,
    clusters: int = 0,
) -> EndpointModel:
    """Regress on the arm's clinical columns, and then on what it makes of the image."""
    patients, settings = [unit.patient_id for unit in units], job.settings
    codings = learn_codings(job.covariates, patients, endpoint, truth) if arm.covariates else []
    codings += [code_sites(job.sites, patients)] if arm.site else []
    clinical = clinical_columns(arm, codings, job, patients)
    x, free = np.hstack([clinical, described]), clinical.shape[1] * arm.covariates
    linear = regress(endpoint, arm, x, truth, settings.seed, free, clusters)
    calibration = endpoint.calibrate(endpoint.linear_outputs(linear(x)), truth, settings)
    return EndpointModel(
        classes=truth.classes, covariates=codings, linear=linear, calibration=calibration
    )


def dropped_covariates(
    arm: Arm, endpoints: Sequence[Fittable[Any]], job: Training, models: dict[str, EndpointModel]
) -> Iterator[str]:
    for endpoint in (each for each in endpoints if arm.covariates and each.name in models):
        task = endpoint.name
        for name in sorted(job.covariates.keys() - {c.name for c in models[task].covariates}):
            cause = f"the {task} itself" if name in endpoint.columns else "constant"
            yield f'"{name}" is dropped from the {task} model, since it is {cause}'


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
    averaged = present(view, job.admitted) if arm.with_mean else []
    shares = [shares_of(view[specimen.key], settings)[clusters] for specimen in averaged]
    suited = [endpoint for endpoint in endpoints if endpoint.suits(arm)]
    models, unfitted = {}, {}
    for endpoint in suited:
        units, truth = endpoint.known(endpoint.units(usable_by(arm, view, job.admitted)))
        try:
            _check(arm, view, units, regions)
            described = describe_units(arm, view, units, settings, clusters)
            models[endpoint.name] = fit_linear(
                endpoint, arm, job, units, truth, described, len(clusters)
            )
        except TooLittleDataError as error:
            unfitted[endpoint.name] = str(error)
    return FrozenArm(
        arm=name,
        row=arm,
        origin=next((view[s.key].origin for s in job.specimens if s.key in view), None),
        atlas=seen.atlas.digest if seen and seen.atlas else None,
        network=seen.network if seen else None,
        clusters=clusters,
        usual_shares=np.mean(shares, axis=0).tolist() if shares else [],
        settings=settings,
        kinds={endpoint.name: endpoint.kind for endpoint in suited},
        models=models,
        unfitted=unfitted,
        notes=list(dropped_covariates(arm, suited, job, models)),
    )


def _check(arm: Arm, view: View, units: list[Unit], regions: RegionFit | None) -> None:
    if arm.network and regions and regions.unfitted:
        raise TooLittleDataError(regions.unfitted)
    if not units:
        raise TooLittleDataError(NOBODY)
    if arm.network and np.median([p.tiles for p in pooled(view, units)]) < _FEWEST_TO_CHOOSE_FROM:
        remedy = " Pass a smaller --tile_mpp." if arm.grid == "embeddings" else ""
        raise TooLittleDataError(f"Most patients have too few tiles to tell hot from cold.{remedy}")
