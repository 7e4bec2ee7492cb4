"""Refit an arm in every fold, on shuffled outcomes and on specimens of equal size."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from histoprog.atlas.composition import centred_log_ratio, hard_counts, replace_zeros
from histoprog.cohort.units import Survival, Truth, with_truth
from histoprog.evaluation.concordance import Pairs
from histoprog.evaluation.permutation import logrank_z, permutation_test
from histoprog.evaluation.scored import shared_classes
from histoprog.formats.arrays import Floats
from histoprog.formats.cohort import Task, trains
from histoprog.formats.evaluation import HEADLINE_METRIC, Control, Refits
from histoprog.formats.model import Arm, SubtypeModel, SurvivalModel
from histoprog.formats.study import Analysis
from histoprog.formats.summaries import TileSummary, View
from histoprog.models.arms import ARMS
from histoprog.models.baseline import median_score
from histoprog.models.covariates import encode, learn_codings
from histoprog.models.description import describe_units, modelled_clusters, pooled, units_for
from histoprog.models.fitting import fit_task
from histoprog.models.scoring import probabilities
from histoprog.models.tuning import TooLittleDataError
from histoprog.seeding import generator

# Refit a model in every fold, and judge it on the patients held out.


@dataclass(frozen=True)
class CrossValidation:
    arm: Arm
    folds: NDArray[np.str_]
    """Each row's fold."""
    x: dict[str, Floats]
    """Every row as each fold describes it, by that fold's own atlas."""
    seed: int
    covariates: dict[str, Floats] = field(default_factory=dict)
    """The same, as each fold codes them. A row with NaN cannot be scored."""

    def run(self, truth: Truth) -> dict[str, float]:
        """Return the held-out statistics, in each of which larger means more signal."""
        models, inputs = {}, {}
        for fold, described in self.x.items():
            clinical = self.covariates.get(fold, described[:, :0])
            inputs[fold] = x = np.hstack([clinical, described])
            training, free = (self.folds != fold) & ~np.isnan(x).any(axis=1), clinical.shape[1]
            with suppress(TooLittleDataError):
                models[fold] = fit_task(self.arm, x[training], truth[training], self.seed, free)
        classes = shared_classes(m.classes for m in models.values() if isinstance(m, SubtypeModel))
        scores = np.zeros((len(self.folds), len(classes) or 1))
        high = np.zeros(len(self.folds), bool)
        judged = np.zeros(len(self.folds), bool)
        for fold, model in models.items():
            x, own = inputs[fold], self.folds == fold
            known = ~np.isnan(x).any(axis=1)
            rows = own & known
            judged |= rows
            if isinstance(model, SurvivalModel):
                scores[rows] = model.log_hazard(x[rows])
                high[rows] = scores[rows, 0] > median_score(model.log_hazard(x[~own & known])[:, 0])
            elif classes:
                columns = [model.classes.index(label) for label in classes]
                scores[rows] = probabilities(model, x[rows])[:, columns]
        if not isinstance(truth, Survival):
            judged &= np.isin(truth.label, classes)
        if not judged.any():
            return {}
        value = Pairs(truth[judged], self.folds[judged], classes).value(scores[judged])
        if np.isnan(value):
            return {}
        if isinstance(truth, Survival):
            return {"c_index": value, "logrank": abs(logrank_z(high[judged], truth[judged]))}
        return {"auc": value}


# Refit one arm on altered data: shuffled outcomes, and specimens of equal size.

_SMALLEST_LEFT_OUT = 0.1


def refit(
    job: Analysis,
    name: str,
    task: Task,
    views: dict[str, View],
    rounds: Iterable[int],
    artefacts: list[int],
) -> Refits:
    """`views` holds the arm's summaries for each fold that could make them."""
    arm, settings, anyone = ARMS[name], job.settings, next(iter(views.values()), {})
    units = units_for(arm, anyone, task, job.admitted)
    units, truth = with_truth(task, units, job.outcomes)
    views = {fold: views[fold] for fold in sorted({unit.fold for unit in units} & set(views))}
    if len(views) < 2:
        return Refits(task=task, arm=name)
    folds, patients = np.array([u.fold for u in units]), np.array([u.patient_id for u in units])
    x, clusters, clinical = {}, {}, {}
    for fold, view in views.items():
        training = (specimen for specimen in job.admitted if trains(specimen, fold))
        clusters[fold] = modelled_clusters(view, training, artefacts) if arm.needs_atlas else []
        x[fold] = describe_units(arm, view, units, settings, clusters[fold])
        codings = learn_codings(
            job.covariates, patients[folds != fold].tolist(), truth[folds != fold]
        )
        clinical[fold] = encode(codings, job.covariates, patients.tolist())
    validation = CrossValidation(arm, folds, x, settings.seed, clinical)
    rng = generator(settings.seed, "shuffle", task)
    test = permutation_test(validation.run, truth, folds, rounds, rng)
    controls = []
    if arm.needs_atlas and not arm.covariates:
        summaries = {fold: pooled(view, units) for fold, view in views.items()}
        controls = list(_controls(job, name, task, folds, summaries, clusters, truth))
    return Refits(
        task=task,
        arm=name,
        observed=test.observed,
        null=test.null,
        p=test.p,
        controls=controls,
    )


def _controls(
    job: Analysis,
    name: str,
    task: Task,
    folds: NDArray[np.str_],
    summaries: dict[str, list[TileSummary]],
    clusters: dict[str, list[int]],
    truth: Truth,
) -> Iterator[Control]:
    """Log-ratios carry a specimen's size, so see what size alone gives, and what is left."""
    metric, seed = HEADLINE_METRIC[task], job.settings.seed
    tiles = np.array([summary.tiles for summary in next(iter(summaries.values()))])
    sizes = dict.fromkeys(summaries, np.log(tiles)[:, None])
    alone = CrossValidation(ARMS["mean"], folds, sizes, seed)
    size = int(np.quantile(tiles, _SMALLEST_LEFT_OUT, method="lower"))
    kept, rng = np.flatnonzero(tiles >= size), generator(seed, "equal", task)
    thinned = {}
    for fold, own in summaries.items():
        counts = [rng.multivariate_hypergeometric(hard_counts(own[r].total), size) for r in kept]
        modelled = np.array(counts)[:, clusters[fold]]
        thinned[fold] = centred_log_ratio(replace_zeros(modelled, job.settings.zeros))
    equal = CrossValidation(ARMS[name], folds[kept], thinned, seed)
    trials = {
        "tile_count_alone": (alone.run(truth), len(tiles), None),
        "equal_tile_counts": (equal.run(truth[kept]), len(kept), size),
    }
    for control, (found, n, each) in trials.items():
        if found:
            yield Control(
                task=task,
                control=control,
                arm=name,
                metric=metric,
                value=found[metric],
                n=n,
                tiles=each,
            )
