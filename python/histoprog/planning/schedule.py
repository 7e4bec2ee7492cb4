"""Turn a checked study into each task's job. Nextflow runs the stages that have one."""

import platform
import re
from collections.abc import Iterator
from importlib import metadata
from typing import Literal

from histoprog.artefacts import jobs, settings
from histoprog.artefacts.cohort import FINAL, Specimen, trains
from histoprog.artefacts.mask import QcSettings
from histoprog.artefacts.plan import Batch, Fold, Jobs, Plan
from histoprog.models.arms import ARMS
from histoprog.planning.batches import file_name_of, split
from histoprog.planning.digests import stage_digest
from histoprog.planning.parameters import LOCATIONS
from histoprog.planning.study import Study

_FEATURE_FILES_PER_SLIDE = 16
"""A feature file is so much less work than a slide that a batch holds this many times more."""

_STAGES_ADDED = {
    "qc": {"qc", "tile", "import-features", "tally", "report"},
    "features": {"weights", "embed", "sample"},
    "atlas": {"atlas", "profile", "illustrate", "umap", "census"},
    None: {"fit", "score", "refit", "effects", "evaluate"},
}


def plan_study(study: Study) -> Plan:
    if study.problems:
        return Plan(problems=study.problems, mentions=study.mentions)
    return _Schedule(study).plan()


class _Schedule:
    def __init__(self, study: Study) -> None:
        self.study = study
        self.parameters = study.parameters
        self.file_names = {s.key: file_name_of(s.slide_id) for s in study.specimens}
        self.stages: set[str] = set()
        for stop, added in _STAGES_ADDED.items():
            self.stages |= added
            if stop == self.parameters.until or (stop == "atlas" and not study.outcomes.tasks):
                break
        if not self.parameters.umap_tiles:
            self.stages.discard("umap")
        if all(row.features for row in study.rows.values()):
            self.stages.discard("weights")

    def plan(self) -> Plan:
        held_out = sorted({s.fold for s in self.study.specimens} - {FINAL})
        folds = [*held_out, FINAL] if "fit" in self.stages else [FINAL]
        return Plan(
            mentions=self.study.mentions,
            notes=self.study.notes,
            parameters=self.parameters.model_dump(),
            versions=_versions(),
            file_names=self.file_names,
            batches=[*self._batches("slide"), *self._batches("features")],
            folds=[self._fold(number, name) for number, name in enumerate(folds, start=1)],
            refits=list(self._refits()) if len(folds) > 1 else [],
            jobs=self._cohort_jobs(),
        )

    def _text(self, **stages: jobs.Job) -> Jobs:
        named = {stage.replace("_", "-"): job for stage, job in stages.items()}
        return {
            stage: job.model_copy(update={"code": stage_digest(stage)}).model_dump_json(
                ensure_ascii=True
            )
            for stage, job in named.items()
            if stage in self.stages
        }

    def _batches(self, holds: Literal["slide", "features"]) -> Iterator[Batch]:
        only, rows = self.parameters.only, self.study.rows
        keys = [key for key, row in rows.items() if bool(row.features) == (holds == "features")]
        development = {s.key: s for s in _unfolded(self.study.specimens) if trains(s, FINAL)}
        most = self.parameters.batch_slides * (1 if holds == "slide" else _FEATURE_FILES_PER_SLIDE)
        for name, members in split(keys, most):
            sources = [jobs.Source(key=k, path=rows[k].path, mpp=rows[k].mpp) for k in members]
            work = self._text(
                sample=jobs.SampleJob(settings=only(settings.SampleSettings)), profile=jobs.Job()
            )
            if holds == "slide":
                work |= self._text(
                    qc=jobs.QcJob(sources=sources, settings=only(QcSettings)),
                    tile=jobs.TileJob(settings=only(settings.TileSettings)),
                    embed=jobs.EmbedJob(sources=sources, settings=only(settings.EncoderSettings)),
                    illustrate=jobs.CohortJob(
                        specimens=[development[k] for k in members if k in development]
                    ),
                )
            else:
                work |= self._text(import_features=jobs.SourcesJob(sources=sources))
            yield Batch(id=holds + name, holds=holds, paths=[s.path for s in sources], jobs=work)

    def _fold(self, number: int, name: str) -> Fold:
        only, study, arms = self.parameters.only, self.study, self.parameters.arm_names
        training = [s for s in study.specimens if trains(s, name)]
        work = self._text(
            fit=jobs.FitJob(
                specimens=training,
                outcomes=study.outcomes.of(training),
                tasks=study.outcomes.tasks,
                arms=arms,
                settings=only(settings.ModelSettings),
            ),
            score=jobs.ScoreJob(fold=name, specimens=study.specimens),
        )
        if name == FINAL or any(ARMS[arm].needs_atlas for arm in arms):
            chosen = only(settings.AtlasSettings)
            work |= self._text(
                atlas=jobs.AtlasJob(fold=name, specimens=_unfolded(training), settings=chosen)
            )
        identifier = FINAL if name == FINAL else f"fold{number}"
        return Fold(id=identifier, training=[s.key for s in training], jobs=work)

    def _refits(self) -> Iterator[str]:
        development = [s for s in self.study.specimens if trains(s, FINAL)]
        outcomes = self.study.outcomes.of(development)
        for task in outcomes.tasks:
            for arm in self.parameters.arm_names:
                job = jobs.RefitJob(
                    specimens=development,
                    outcomes=outcomes,
                    settings=self.parameters.only(settings.EvaluationSettings),
                    task=task,
                    arm=arm,
                    primary=arm == self.parameters.arm_names[0],
                )
                yield self._text(refit=job)["refit"]

    def _cohort_jobs(self) -> Jobs:
        only, study = self.parameters.only, self.study
        everyone = _unfolded(study.specimens)
        development = [s for s in everyone if trains(s, FINAL)]
        evaluate = jobs.EvaluateJob(
            specimens=study.specimens,
            outcomes=study.outcomes,
            settings=only(settings.EvaluationSettings),
            arms=self.parameters.arm_names,
        )
        return self._text(
            weights=jobs.WeightsJob(encoder=self.parameters.encoder),
            tally=jobs.CohortJob(specimens=everyone),
            umap=jobs.UmapJob(specimens=development, settings=only(settings.UmapSettings)),
            census=jobs.CensusJob(specimens=everyone, settings=only(settings.ModelSettings)),
            effects=jobs.OutcomesJob(
                specimens=development,
                outcomes=study.outcomes.of(development),
                settings=evaluate.settings,
            ),
            evaluate=evaluate,
            report=jobs.ReportJob(
                **dict(evaluate),
                parameters=self.parameters.model_dump(exclude=set(LOCATIONS)),
                notes=study.notes,
                file_names=self.file_names,
            ),
        )


def _unfolded(specimens: list[Specimen]) -> list[Specimen]:
    """Folds follow the outcomes, so leave them out of jobs that a new outcome should not rerun."""
    return [specimen.model_copy(update={"fold": FINAL}) for specimen in specimens]


def _versions() -> dict[str, str]:
    required = [line for line in metadata.requires("histoprog") or [] if "extra ==" not in line]
    names = ["histoprog", *(re.split(r"[<>=;]", line)[0] for line in required)]
    return {"python": platform.python_version()} | {name: metadata.version(name) for name in names}
