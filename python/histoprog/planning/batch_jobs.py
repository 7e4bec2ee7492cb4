"""The jobs of the tasks that work on a batch of slides or feature files."""

from collections.abc import Iterator
from typing import Literal

from histoprog.artefacts import jobs, settings
from histoprog.artefacts.cohort import DEVELOPMENT, Specimen, unfolded
from histoprog.artefacts.encoder import EncoderSettings
from histoprog.artefacts.mask import QcSettings
from histoprog.artefacts.plan import Batch, Jobs
from histoprog.models.arms import ARMS
from histoprog.planning.batches import key_of, split
from histoprog.planning.stages import Stages, teaching_kind
from histoprog.planning.study import Study

_FEATURE_FILES_PER_SLIDE = 16
"""A feature file is so much less work than a slide that a batch holds this many times more."""


def batches(study: Study, stages: Stages, holds: Literal["slide", "features"]) -> Iterator[Batch]:
    rows, specimens, shown = study.rows, {s.key: s for s in study.specimens}, set(shown_keys(study))
    for name, members in _split(study, holds):
        sources = [jobs.Source(key=k, path=rows[k].path, mpp=rows[k].mpp) for k in members]
        own, paths = [specimens[key] for key in members], [source.path for source in sources]
        if holds == "slide":
            work = _slide_jobs(study, stages, sources, own, sorted(shown.intersection(members)))
            paths += filter(None, (rows[key].annotation for key in members))
        else:
            work = stages.text(import_features=jobs.SourcesJob(sources=sources))
        work |= _summary_jobs(study, stages, own)
        yield Batch(id=holds + name, keys=members, paths=paths, jobs=work)


def _split(study: Study, holds: Literal["slide", "features"]) -> Iterator[tuple[str, list[str]]]:
    keys = [key for key, row in study.rows.items() if bool(row.features) == (holds == "features")]
    most = study.parameters.batch_slides * (1 if holds == "slide" else _FEATURE_FILES_PER_SLIDE)
    return split(keys, most)


def shown_keys(study: Study) -> list[str]:
    """Unless they are named, those of the first batches: a new slide then disturbs no other."""
    if named := study.parameters.show_slides:
        return list(map(key_of, named.split(",")))
    keys, most = list[str](), study.parameters.show_count
    for _, members in _split(study, "slide"):
        keys += members[:most] if len(keys) < most else []
    return keys


def _slide_jobs(
    study: Study,
    stages: Stages,
    sources: list[jobs.Source],
    specimens: list[Specimen],
    shown: list[str],
) -> Jobs:
    parameters, only, device = study.parameters, study.parameters.only, study.parameters.device
    teachers = {s.key: teaching_kind(study.rows[s.key]) for s in stages.teachers(specimens)}
    pictured = [s for s in specimens if study.given.card or s.cohort == DEVELOPMENT]
    annotated = [source.key for source in sources if study.rows[source.key].annotation]
    zoom = jobs.ZoomJob(sources=sources, shown=shown, mpp=parameters.zoom_mpp)
    return stages.text(
        qc=jobs.QcJob(
            sources=sources,
            settings=only(QcSettings),
            annotations={key: number for number, key in enumerate(annotated, len(sources) + 1)},
            classes=list(filter(None, parameters.annotation_classes.split(",")))
            if annotated
            else [],
        ),
        tile=jobs.TileJob(settings=only(settings.TileSettings)),
        embed=jobs.EmbedJob(sources=sources, settings=only(EncoderSettings), device=device),
        illustrate=jobs.ClustersJob(specimens=unfolded(pictured), review=study.reviews.clusters),
        heatmaps=jobs.Job(),
        nuclei=jobs.NucleiJob(sources=sources, teachers=teachers),
        maps=jobs.MapsJob(sources=sources, folds={s.key: s.fold for s in specimens}, device=device),
        **({"zoom": zoom} if shown else {}),
    )


def _summary_jobs(study: Study, stages: Stages, specimens: list[Specimen]) -> Jobs:
    """Profile the arms that are fitted, and those that the report describes regardless."""
    only = study.parameters.only
    fitted = study.parameters.regressions if "score" in stages.needed else []
    arms = {"clusters", *(name for name in fitted if ARMS[name].grid)}
    if "contrast" in stages.needed:
        arms |= {"nuclei-hot", "nuclei-cold", "nuclei-all", "clusters-hot"}
    return stages.text(
        sample=jobs.SampleJob(settings=only(settings.SampleSettings)),
        screen=jobs.ScreenJob(artefacts=study.reviews.clusters.artefacts),
        export=jobs.ClustersJob(specimens=unfolded(specimens), review=study.reviews.clusters),
        profile=jobs.ProfileJob(arms=sorted(arms), settings=only(settings.ProfileSettings)),
    )
