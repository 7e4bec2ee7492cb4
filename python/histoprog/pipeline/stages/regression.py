"""Fit one fold's regression arms on its training patients, and score its patients with them.

Under `--model` nothing is fitted. In neither case does the job hold a held-out outcome.
"""

import shutil
from importlib import metadata
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np

from histoprog.formats.atlas import Atlas
from histoprog.formats.cohort import FINAL
from histoprog.formats.model import Arm, FrozenArm, ModelCard
from histoprog.formats.regions import RegionFit
from histoprog.formats.study import Scoring, Training
from histoprog.formats.summaries import TileSummaries
from histoprog.pipeline.stage import From, FromUser, Job, Stage, Summaries, Tasks
from histoprog.progress import progress

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class RegressionJob(Job):
    arms: dict[str, Arm]
    training: Training | None
    scoring: Scoring
    card: ModelCard | None
    """Of the final model."""


def plan(study: "Study") -> Tasks:
    for fold in study.folds if study.has_models else ():
        reviewed = fold.name == FINAL or study.given.has_atlas
        training = Training(
            **study.training(fold),
            covariates=study.covariates_of(fold.training),
            sites=study.sites_of(fold.training),
            artefacts=study.reviews.clusters.artefacts if reviewed else [],
        )
        job = RegressionJob(
            arms={name: arm for name, arm in study.given.arms.items() if not arm.attention},
            training=training if study.learns else None,
            scoring=Scoring(
                **study.cohort(fold.specimens),
                fold=fold.name,
                covariates=study.clinical.covariates,
                sites=study.sites_of(study.specimens),
            ),
            card=_card(study) if study.learns and fold.name == FINAL else None,
        )
        yield fold.id, job


def _card(study: "Study") -> ModelCard:
    """What a new cohort has to match, and which slides are not new."""
    measured = study.qc_summary
    assert measured
    rows = [study.rows[specimen.key] for specimen in study.development]
    used = [s for s in study.development if s.key in measured.fingerprints]
    by_patient: dict[str, list[str]] = {}
    for specimen in used:
        by_patient.setdefault(specimen.patient_id, []).append(specimen.key)
    sizes = list(map(measured.tiles_of, by_patient.values()))
    return ModelCard(
        version=metadata.version("histoprog"),
        parameters=study.parameters.frozen
        # Only a model that says so may have new slides embedded in 8 bits.
        | ({"precision": "auto"} if study.parameters.precision == "auto" else {})
        | (measured.origin.parameters if measured.origin else {}),
        kinds={endpoint.name: endpoint.kind for endpoint in study.endpoints},
        columns=study.columns,
        review=study.reviews.clusters,
        covariates=study.clinical.kinds,
        time_unit=study.time_unit,
        annotated=2 * sum(bool(row.annotation) for row in rows) > len(rows),
        horizons=study.horizons,
        origin=measured.origin,
        fewest_tiles=max(1, int(np.percentile(sizes, 5) / 2)),
        fingerprints=sorted({each for s in used for each in measured.fingerprints[s.key]}),
    )


def run(
    job: RegressionJob,
    atlas: Annotated[Path, From("atlas/atlas.h5")],
    regions: Annotated[Path, From("learn-regions/regions")],
    summaries: Summaries,
    frozen: Annotated[Path, FromUser()],
    out: Path,
) -> None:
    from histoprog.endpoints import endpoints_named
    from histoprog.models.contributions import broken_down
    from histoprog.models.scoring import collect, far_specimens, score_arm

    described, model = TileSummaries(summaries), out / "model" if job.training else frozen
    if job.training:
        _fit(job.arms, job.training, described, atlas, regions, model)
    if job.card:
        job.card.write(model / "model.json")
    # The arms are read back, so that a study scores with exactly what it stores.
    arms = [FrozenArm.read(model / "arms" / f"{name}.json") for name in job.arms]
    atlas, scored = model / "atlas.h5", []
    # A study's report explains only its first arm, and `predict` explains them all.
    explained = arms[: 1 if job.training else None] if job.scoring.fold == FINAL else []
    for arm in arms:
        given = endpoints_named(arm.kinds), job.scoring, described
        entries = score_arm(arm, *given)
        if arm.atlas and arm in explained:
            entries = broken_down(entries, arm, Atlas.read(atlas), *given)
        scored.append(entries)
    far = far_specimens(described, Atlas.read(atlas).digest) if atlas.exists() else ()
    collect(job.scoring, arms, chain(*scored), far).write(out / "predictions.json")


def _fit(
    arms: dict[str, Arm],
    training: Training,
    summaries: TileSummaries,
    atlas: Path,
    regions: Path,
    model: Path,
) -> None:
    from histoprog.endpoints import endpoints_of
    from histoprog.models.fitting import fit_arm

    clusters = Atlas.read(atlas) if atlas.exists() else None
    learned = RegionFit.read(regions / "regions.json") if regions.exists() else None
    model.mkdir(parents=True, exist_ok=True)
    endpoints = endpoints_of(training.outcomes)
    for name in progress(list(arms), "Fitting"):
        frozen = fit_arm(name, arms[name], endpoints, training, summaries, clusters, learned)
        frozen.write(model / "arms" / f"{name}.json")
    if clusters:
        clusters.write(model / "atlas.h5")
    if learned:
        shutil.copytree(regions, model / "regions", dirs_exist_ok=True)


STAGE = Stage(plan, run, outputs=("predictions.json", "model"))
