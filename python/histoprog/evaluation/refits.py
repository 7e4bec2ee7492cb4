"""Refit one arm on altered data: shuffled outcomes, and specimens of equal size."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from histoprog.artefacts.atlas import Atlas
from histoprog.artefacts.evaluation import HEADLINE_METRIC, Control, Refits
from histoprog.artefacts.jobs import RefitJob
from histoprog.artefacts.profiles import Profile
from histoprog.cohort.units import Truth, units_of, with_truth
from histoprog.evaluation.crossvalidation import CrossValidation
from histoprog.evaluation.permutation import permutation_test
from histoprog.models.arms import ARMS, pooled
from histoprog.seeding import generator

_SMALLEST_LEFT_OUT = 0.1


@dataclass(frozen=True)
class _Rows:
    job: RefitJob
    atlases: dict[str, Atlas]
    folds: list[str]
    profiles: list[Profile]
    truth: Truth

    def validation(self) -> CrossValidation:
        arm, settings = ARMS[self.job.arm], self.job.settings
        x = {}
        for fold in sorted(set(self.folds)):
            if not arm.needs_atlas or fold in self.atlases:
                digest = self.atlases[fold].digest if arm.needs_atlas else None
                x[fold] = arm.describe(self.profiles, digest, settings)
        return CrossValidation(np.array(self.folds), x, settings.seed, arm.sparse)


def refit(
    job: RefitJob, profiles: dict[str, Profile], atlases: dict[str, Atlas], rounds: Iterable[int]
) -> Refits:
    present = (specimen for specimen in job.specimens if specimen.key in profiles)
    units, truth = with_truth(job.task, units_of(job.task, present), job.outcomes)
    if len({unit.fold for unit in units}) < 2:
        return Refits(task=job.task, arm=job.arm)
    rows = _Rows(job, atlases, [unit.fold for unit in units], pooled(units, profiles), truth)
    rng = generator(job.settings.seed, "shuffle", job.task)
    test = permutation_test(rows.validation(), truth, rounds, rng)
    return Refits(
        task=job.task,
        arm=job.arm,
        observed=test.observed,
        null=test.null,
        p=test.p,
        controls=list(_controls(rows)),
    )


def _controls(rows: _Rows) -> Iterator[Control]:
    """Log-ratios carry a specimen's size, so see what size alone gives, and what is left."""
    job, metric = rows.job, HEADLINE_METRIC[rows.job.task]
    tiles = np.array([profile.tiles for profile in rows.profiles])
    if job.primary:
        x = dict.fromkeys(rows.folds, np.log(tiles)[:, None])
        alone = CrossValidation(np.array(rows.folds), x, job.settings.seed, sparse=False)
        if found := alone.run(rows.truth):
            yield Control(
                task=job.task,
                control="tile_count_alone",
                arm="",
                metric=metric,
                value=found[metric],
                n=len(tiles),
            )
    if ARMS[job.arm].needs_atlas:
        size = int(np.quantile(tiles, _SMALLEST_LEFT_OUT, method="lower"))
        kept = np.flatnonzero(tiles >= size)
        rng = generator(job.settings.seed, "equal", job.task)
        equal = replace(
            rows,
            folds=[rows.folds[row] for row in kept],
            profiles=[_thinned(rows.profiles[row], size, rng) for row in kept],
            truth=rows.truth[kept],
        )
        if len(set(equal.folds)) > 1 and (found := equal.validation().run(equal.truth)):
            yield Control(
                task=job.task,
                control="equal_tile_counts",
                arm=job.arm,
                metric=metric,
                value=found[metric],
                n=len(kept),
                tiles=size,
            )


def _thinned(profile: Profile, size: int, rng: np.random.Generator) -> Profile:
    counts = sorted(profile.counts.items())
    return replace(profile, counts={a: rng.multivariate_hypergeometric(c, size) for a, c in counts})
