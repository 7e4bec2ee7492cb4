"""Refit one arm on altered data: shuffled outcomes, and specimens of equal size."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from histoprog.artefacts.cohort import trains
from histoprog.artefacts.evaluation import HEADLINE_METRIC, Control, Refits
from histoprog.artefacts.jobs import RefitJob
from histoprog.artefacts.profiles import Profile, View
from histoprog.atlas.composition import centred_log_ratio, hard_counts, replace_zeros
from histoprog.cohort.units import Truth, with_truth
from histoprog.evaluation.crossvalidation import CrossValidation
from histoprog.evaluation.permutation import permutation_test
from histoprog.models.arms import ARMS
from histoprog.models.covariates import encode, learn_codings
from histoprog.models.description import describe_units, modelled_clusters, pooled, units_for
from histoprog.seeding import generator

_SMALLEST_LEFT_OUT = 0.1


def refit(job: RefitJob, views: dict[str, View], rounds: Iterable[int]) -> Refits:
    """`views` holds the arm's profiles for each fold that could make them."""
    arm, settings, anyone = ARMS[job.arm], job.settings, next(iter(views.values()), {})
    units = units_for(arm, anyone, job.task, job.admitted)
    units, truth = with_truth(job.task, units, job.outcomes)
    views = {fold: views[fold] for fold in sorted({unit.fold for unit in units} & set(views))}
    if len(views) < 2:
        return Refits(task=job.task, arm=job.arm)
    folds, patients = np.array([u.fold for u in units]), np.array([u.patient_id for u in units])
    x, clusters, clinical = {}, {}, {}
    for fold, view in views.items():
        training = (specimen for specimen in job.admitted if trains(specimen, fold))
        clusters[fold] = modelled_clusters(view, training, job.artefacts) if arm.needs_atlas else []
        x[fold] = describe_units(arm, view, units, settings, clusters[fold])
        codings = learn_codings(
            job.covariates, patients[folds != fold].tolist(), truth[folds != fold]
        )
        clinical[fold] = encode(codings, job.covariates, patients.tolist())
    validation = CrossValidation(arm, folds, x, settings.seed, clinical)
    rng = generator(settings.seed, "shuffle", job.task)
    test = permutation_test(validation.run, truth, folds, rounds, rng)
    controls = []
    if arm.needs_atlas and not arm.covariates:
        profiles = {fold: pooled(view, units) for fold, view in views.items()}
        controls = list(_controls(job, folds, profiles, clusters, truth))
    return Refits(
        task=job.task,
        arm=job.arm,
        observed=test.observed,
        null=test.null,
        p=test.p,
        controls=controls,
    )


def _controls(
    job: RefitJob,
    folds: NDArray[np.str_],
    profiles: dict[str, list[Profile]],
    clusters: dict[str, list[int]],
    truth: Truth,
) -> Iterator[Control]:
    """Log-ratios carry a specimen's size, so see what size alone gives, and what is left."""
    metric, seed = HEADLINE_METRIC[job.task], job.settings.seed
    tiles = np.array([profile.tiles for profile in next(iter(profiles.values()))])
    sizes = dict.fromkeys(profiles, np.log(tiles)[:, None])
    alone = CrossValidation(ARMS["mean"], folds, sizes, seed)
    size = int(np.quantile(tiles, _SMALLEST_LEFT_OUT, method="lower"))
    kept, rng = np.flatnonzero(tiles >= size), generator(seed, "equal", job.task)
    thinned = {}
    for fold, own in profiles.items():
        counts = [rng.multivariate_hypergeometric(hard_counts(own[r].total), size) for r in kept]
        modelled = np.array(counts)[:, clusters[fold]]
        thinned[fold] = centred_log_ratio(replace_zeros(modelled, job.settings.zeros))
    equal = CrossValidation(ARMS[job.arm], folds[kept], thinned, seed)
    trials = {
        "tile_count_alone": (alone.run(truth), len(tiles), None),
        "equal_tile_counts": (equal.run(truth[kept]), len(kept), size),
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
