"""Turn a checked study into each task's job. Nextflow runs the stages that have one."""

import platform
import re
from collections.abc import Iterator
from importlib import metadata
from itertools import product
from typing import Literal

from histoprog.artefacts import jobs, settings
from histoprog.artefacts.cohort import FINAL, Outcomes, Specimen, trains
from histoprog.artefacts.mask import QcSettings
from histoprog.artefacts.plan import Batch, Fold, Jobs, Plan
from histoprog.artefacts.regions import RegionSettings
from histoprog.models.arms import ARMS
from histoprog.planning.batches import file_name_of, split
from histoprog.planning.digests import stage_digest
from histoprog.planning.parameters import LOCATIONS
from histoprog.planning.stages import stages_needed, teaching_kinds
from histoprog.planning.study import Study

_FEATURE_FILES_PER_SLIDE = 16
"""A feature file is so much less work than a slide that a batch holds this many times more."""
_TAUGHT_BY = {"core": "cores", "wsi": "sampled regions"}


def plan_study(study: Study) -> Plan:
    if study.problems:
        return Plan(problems=study.problems, mentions=study.mentions)
    return _Schedule(study).plan()


class _Schedule:
    def __init__(self, study: Study) -> None:
        self.study = study
        self.parameters = study.parameters
        self.file_names = {s.key: file_name_of(s.slide_id) for s in study.specimens}
        self.arms = self.parameters.arm_names
        # The adversarial network draws the maps, so it is trained whichever arm asked for regions.
        self.networks = sorted({"adversarial", *filter(None, (ARMS[a].network for a in self.arms))})
        self.stages = stages_needed(study)
        self.teaching_kinds = teaching_kinds(study)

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
        rows = self.study.rows
        specimens = {s.key: s for s in self.study.specimens}
        keys = [key for key, row in rows.items() if bool(row.features) == (holds == "features")]
        most = self.parameters.batch_slides * (1 if holds == "slide" else _FEATURE_FILES_PER_SLIDE)
        for name, members in split(keys, most):
            sources = [jobs.Source(key=k, path=rows[k].path, mpp=rows[k].mpp) for k in members]
            if holds == "slide":
                work = self._slide_jobs(sources, [specimens[key] for key in members])
            else:
                work = self._text(import_features=jobs.SourcesJob(sources=sources))
            work |= self._summary_jobs()
            yield Batch(id=holds + name, paths=[s.path for s in sources], jobs=work)

    def _slide_jobs(self, sources: list[jobs.Source], specimens: list[Specimen]) -> Jobs:
        only, device = self.parameters.only, self.parameters.device
        development = [specimen for specimen in specimens if trains(specimen, FINAL)]
        teachers = {s.key: self.study.rows[s.key].kind for s in self._teachers(development)}
        encoder = only(settings.EncoderSettings)
        return self._text(
            qc=jobs.QcJob(sources=sources, settings=only(QcSettings)),
            tile=jobs.TileJob(settings=only(settings.TileSettings)),
            embed=jobs.EmbedJob(sources=sources, settings=encoder, device=device),
            illustrate=jobs.CohortJob(specimens=_unfolded(development)),
            nuclei=jobs.NucleiJob(sources=sources, teachers=teachers),
            maps=jobs.MapsJob(
                sources=sources, folds={s.key: s.fold for s in specimens}, device=device
            ),
        )

    def _summary_jobs(self) -> Jobs:
        """Profile the arms that are fitted, and those that the report describes regardless."""
        only = self.parameters.only
        arms = {"clusters", *(self.arms if "fit" in self.stages else ())}
        if "contrast" in self.stages:
            arms |= {"nuclei-hot", "nuclei-cold", "nuclei-all", "clusters-hot"}
        return self._text(
            sample=jobs.SampleJob(settings=only(settings.SampleSettings)),
            profile=jobs.ProfileJob(arms=sorted(arms), settings=only(settings.ProfileSettings)),
        )

    def _teachers(self, specimens: list[Specimen]) -> list[Specimen]:
        return [s for s in specimens if self.study.rows[s.key].kind in self.teaching_kinds]

    def _fold(self, number: int, name: str) -> Fold:
        only, study = self.parameters.only, self.study
        training = [s for s in study.specimens if trains(s, name)]
        teachers = self._teachers(training)
        work = self._text(
            regions=jobs.RegionsJob(
                fold=name,
                specimens=teachers,
                outcomes=Outcomes(survival=study.outcomes.of(teachers).survival),
                taught_by=" and ".join(_TAUGHT_BY[kind] for kind in self.teaching_kinds),
                networks=self.networks,
                settings=only(RegionSettings),
                device=self.parameters.device,
            ),
            fit=jobs.FitJob(
                specimens=training,
                outcomes=study.outcomes.of(training),
                tasks=study.outcomes.tasks,
                arms=self.arms,
                settings=only(settings.ModelSettings),
            ),
            score=jobs.ScoreJob(fold=name, specimens=study.specimens),
        )
        if name == FINAL or any(ARMS[arm].needs_atlas for arm in self.arms):
            chosen = only(settings.AtlasSettings)
            work |= self._text(
                atlas=jobs.AtlasJob(fold=name, specimens=_unfolded(training), settings=chosen)
            )
        identifier = FINAL if name == FINAL else f"fold{number}"
        return Fold(id=identifier, training=[s.key for s in training], jobs=work)

    def _refits(self) -> Iterator[str]:
        development = [s for s in self.study.specimens if trains(s, FINAL)]
        outcomes = self.study.outcomes.of(development)
        for task, arm in product(outcomes.tasks, self.arms):
            if task in ARMS[arm].tasks and ARMS[arm].cheap_to_refit:
                job = jobs.RefitJob(
                    specimens=development,
                    outcomes=outcomes,
                    settings=self.parameters.only(settings.EvaluationSettings),
                    task=task,
                    arm=arm,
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
            arms=self.arms,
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
            contrast=jobs.ContrastJob(
                specimens=study.specimens,
                outcomes=study.outcomes,
                settings=only(settings.ModelSettings),
                umap_tiles=self.parameters.umap_tiles,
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
