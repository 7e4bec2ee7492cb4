"""Test one arm on one endpoint, by fitting every fold again on shuffled outcomes."""

from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from histoprog.formats.atlas import read_atlases
from histoprog.formats.cohort import FINAL
from histoprog.formats.model import Arm
from histoprog.formats.settings import EvaluationSettings
from histoprog.formats.study import Analysis
from histoprog.formats.summaries import TileSummaries
from histoprog.pipeline.stage import STUDY, Atlases, Job, Stage, Summaries, Tasks
from histoprog.progress import progress

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class PermutationTestJob(Job, Analysis):
    task: str
    arm: str
    row: Arm
    shared_atlas: bool
    """Whether every fold uses the final atlas."""
    artefacts: list[int] = []
    """Of that atlas, if it is shared."""
    later_folds: list[dict[str, str]] = []

    @property
    def tag(self) -> str:
        return f"{self.arm} {self.task}"


def plan(study: "Study") -> Tasks:
    development, shared = study.development, study.given.has_atlas
    if not (study.has_models and study.learns and any(s.fold != FINAL for s in development)):
        return
    outcomes = study.outcomes.of(development, stratified=True)
    for endpoint, (arm, row) in product(study.endpoints, study.given.arms.items()):
        if outcomes[endpoint.name] and endpoint.suits(row) and row.cheap_to_refit:
            job = PermutationTestJob(
                **study.cohort(development),
                outcomes=outcomes,
                settings=study.parameters.only(EvaluationSettings),
                covariates=study.covariates_of(development) if row.covariates else {},
                task=endpoint.name,
                arm=arm,
                row=row,
                shared_atlas=shared,
                later_folds=study.later_folds,
                artefacts=study.reviews.clusters.artefacts if shared else [],
            )
            yield STUDY, job


def run(job: PermutationTestJob, atlases: Atlases, summaries: Summaries, out: Path) -> None:
    from histoprog.endpoints import endpoints_of
    from histoprog.evaluation.refitting import refit
    from histoprog.models.summaries import viewpoint

    described, learned = TileSummaries(summaries), read_atlases(atlases)
    later = (fold for repeat in job.later_folds for fold in repeat.values())
    folds = sorted({*(specimen.fold for specimen in job.specimens), *later})
    own = {fold: learned.get(FINAL if job.shared_atlas else fold) for fold in folds}
    seen = {fold: viewpoint(job.row, atlas, None) for fold, atlas in own.items()}
    views = {fold: described[each.name] for fold, each in seen.items() if each}
    rounds = progress(range(job.settings.permutations), "Shuffling")
    (endpoint,) = (each for each in endpoints_of(job.outcomes) if each.name == job.task)
    found = refit(job, job.arm, job.row, endpoint, views, rounds, job.artefacts, job.later_folds)
    found.write(out / "permutations.json")


STAGE = Stage(plan, run, outputs=("permutations.json",))
