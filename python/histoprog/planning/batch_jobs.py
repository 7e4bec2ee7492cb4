"""The jobs of the tasks that work on a batch of slides or feature files."""

from collections.abc import Iterator
from typing import Literal

from histoprog.artefacts import jobs, settings
from histoprog.artefacts.cohort import DEVELOPMENT, Specimen, unfolded
from histoprog.artefacts.mask import QcSettings
from histoprog.artefacts.plan import Batch, Jobs
from histoprog.models.arms import ARMS
from histoprog.planning.batches import split
from histoprog.planning.stages import Stages
from histoprog.planning.study import Study

_FEATURE_FILES_PER_SLIDE = 16
"""A feature file is so much less work than a slide that a batch holds this many times more."""


def batches(study: Study, stages: Stages, holds: Literal["slide", "features"]) -> Iterator[Batch]:
    rows, specimens = study.rows, {s.key: s for s in study.specimens}
    keys = [key for key, row in rows.items() if bool(row.features) == (holds == "features")]
    most = study.parameters.batch_slides * (1 if holds == "slide" else _FEATURE_FILES_PER_SLIDE)
    for name, members in split(keys, most):
        sources = [jobs.Source(key=k, path=rows[k].path, mpp=rows[k].mpp) for k in members]
        if holds == "slide":
            work = _slide_jobs(study, stages, sources, [specimens[key] for key in members])
        else:
            work = stages.text(import_features=jobs.SourcesJob(sources=sources))
        work |= _summary_jobs(study, stages)
        yield Batch(id=holds + name, paths=[s.path for s in sources], jobs=work)


def _slide_jobs(
    study: Study, stages: Stages, sources: list[jobs.Source], specimens: list[Specimen]
) -> Jobs:
    only, device = study.parameters.only, study.parameters.device
    teachers = {s.key: study.rows[s.key].kind for s in stages.teachers(specimens)}
    pictured = [s for s in specimens if study.given.card or s.cohort == DEVELOPMENT]
    return stages.text(
        qc=jobs.QcJob(sources=sources, settings=only(QcSettings)),
        tile=jobs.TileJob(settings=only(settings.TileSettings)),
        embed=jobs.EmbedJob(
            sources=sources, settings=only(settings.EncoderSettings), device=device
        ),
        illustrate=jobs.CohortJob(specimens=unfolded(pictured)),
        heatmaps=jobs.Job(),
        nuclei=jobs.NucleiJob(sources=sources, teachers=teachers),
        maps=jobs.MapsJob(sources=sources, folds={s.key: s.fold for s in specimens}, device=device),
    )


def _summary_jobs(study: Study, stages: Stages) -> Jobs:
    """Profile the arms that are fitted, and those that the report describes regardless."""
    only = study.parameters.only
    fitted = study.parameters.regressions if "score" in stages.needed else []
    arms = {"clusters", *(name for name in fitted if ARMS[name].grid)}
    if "contrast" in stages.needed:
        arms |= {"nuclei-hot", "nuclei-cold", "nuclei-all", "clusters-hot"}
    return stages.text(
        sample=jobs.SampleJob(settings=only(settings.SampleSettings)),
        profile=jobs.ProfileJob(arms=sorted(arms), settings=only(settings.ProfileSettings)),
    )
