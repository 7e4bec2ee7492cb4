"""Refit one arm on altered data: shuffled outcomes, and specimens of equal size."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from histoprog.artefacts.evaluation import HEADLINE_METRIC, Control, Refits
from histoprog.artefacts.jobs import RefitJob
from histoprog.artefacts.profiles import Profile, View
from histoprog.cohort.units import Truth, with_truth
from histoprog.evaluation.crossvalidation import CrossValidation
from histoprog.evaluation.permutation import permutation_test
from histoprog.models.arms import ARMS
from histoprog.models.description import describe, pooled, units_in
from histoprog.seeding import generator

_SMALLEST_LEFT_OUT = 0.1


@dataclass(frozen=True)
class _Rows:
    job: RefitJob
    folds: NDArray[np.str_]
    profiles: dict[str, list[Profile]]
    """Every row, as each fold sees it."""
    truth: Truth

    def validation(self) -> CrossValidation:
        arm, settings = ARMS[self.job.arm], self.job.settings
        x = {fold: describe(arm, rows, settings) for fold, rows in self.profiles.items()}
        return CrossValidation(arm, self.folds, x, settings.seed)


def refit(job: RefitJob, views: dict[str, View], rounds: Iterable[int]) -> Refits:
    """`views` holds the arm's profiles for each fold that could make them."""
    anyone = next(iter(views.values()), {})
    units, truth = with_truth(job.task, units_in(anyone, job.task, job.specimens), job.outcomes)
    folds = sorted({unit.fold for unit in units} & set(views))
    if len(folds) < 2:
        return Refits(task=job.task, arm=job.arm)
    profiles = {fold: pooled(views[fold], units) for fold in folds}
    rows = _Rows(job, np.array([unit.fold for unit in units]), profiles, truth)
    rng = generator(job.settings.seed, "shuffle", job.task)
    test = permutation_test(rows.validation().run, truth, rows.folds, rounds, rng)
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
    if not ARMS[job.arm].needs_atlas:
        return
    tiles = np.array([profile.tiles for profile in next(iter(rows.profiles.values()))])
    sizes = dict.fromkeys(rows.profiles, np.log(tiles)[:, None])
    alone = CrossValidation(ARMS["mean"], rows.folds, sizes, job.settings.seed)
    size = int(np.quantile(tiles, _SMALLEST_LEFT_OUT, method="lower"))
    kept, rng = np.flatnonzero(tiles >= size), generator(job.settings.seed, "equal", job.task)
    thinned = {
        fold: [_thinned(profiles[row], size, rng) for row in kept]
        for fold, profiles in rows.profiles.items()
    }
    equal = _Rows(job, rows.folds[kept], thinned, rows.truth[kept])
    trials = {
        "tile_count_alone": (alone.run(rows.truth), len(tiles), None),
        "equal_tile_counts": (equal.validation().run(equal.truth), len(kept), size),
    }
    for control, (found, n, each) in trials.items():
        if found:
            yield Control(
                task=job.task,
                control=control,
                arm=job.arm,
                metric=metric,
                value=found[metric],
                n=n,
                tiles=each,
            )


def _thinned(profile: Profile, size: int, rng: np.random.Generator) -> Profile:
    counts = rng.multivariate_hypergeometric(profile.total.astype(int), size)
    return replace(profile, tiles=size, passed=size, total=counts.astype(float))
