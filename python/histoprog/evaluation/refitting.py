"""Refit an arm in every fold, on shuffled outcomes and on specimens of equal size."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import fmean
from typing import Generic

import numpy as np
from numpy.typing import NDArray

from histoprog.atlas.composition import centred_log_ratio, hard_counts, replace_zeros
from histoprog.cohort.endpoint import Known
from histoprog.cohort.folds import in_folds
from histoprog.evaluation.concordance import Pairs
from histoprog.evaluation.permutation import permutation_test
from histoprog.evaluation.scored import Scorable, shared_classes
from histoprog.formats.arrays import Floats
from histoprog.formats.cohort import trains
from histoprog.formats.evaluation import Control, Refits
from histoprog.formats.model import Arm
from histoprog.formats.study import Analysis
from histoprog.formats.summaries import TileSummary, View
from histoprog.models.covariates import encode, learn_codings
from histoprog.models.description import (
    describe,
    describe_units,
    modelled_clusters,
    pooled,
    usable_by,
)
from histoprog.models.fitting import regress
from histoprog.models.tuning import TooLittleDataError
from histoprog.seeding import generator

_SMALLEST_LEFT_OUT = 0.1
_SIZE_ALONE = Arm("the number of tiles", "all", "embeddings", "ridge", "ridge")


@dataclass(frozen=True)
class CrossValidation(Generic[Known]):
    endpoint: Scorable[Known]
    arm: Arm
    folds: NDArray[np.str_]
    """Each row's fold."""
    x: dict[str, Floats]
    """Every row as each fold describes it, by that fold's own atlas."""
    seed: int
    covariates: dict[str, Floats] = field(default_factory=dict)
    """The same, as each fold codes them. A row with NaN cannot be scored."""
    clusters: dict[str, list[int]] = field(default_factory=dict)
    """Those whose log-ratios are the last columns in each fold."""

    def run(self, truth: Known) -> dict[str, float]:
        """Return the held-out statistics, in each of which larger means more signal."""
        endpoint, judged = self.endpoint, np.zeros(len(self.folds), bool)
        outputs, known_classes, training = {}, {}, {}
        for fold, described in self.x.items():
            clinical = self.covariates.get(fold, described[:, :0])
            x, own = np.hstack([clinical, described]), self.folds == fold
            known, free = ~np.isnan(x).any(axis=1), clinical.shape[1]
            fitted, taught = x[~own & known], truth[~own & known]
            with suppress(TooLittleDataError):
                clusters = len(self.clusters.get(fold, ()))
                linear = regress(endpoint, self.arm, fitted, taught, self.seed, free, clusters)
                outputs[fold] = endpoint.linear_outputs(linear(x[own & known]))
                known_classes[fold], training[fold] = taught.classes, linear(fitted)
                judged |= own & known
        classes = shared_classes(known_classes.values())
        scores = np.zeros((len(self.folds), len(classes) or 1))
        for fold, said in outputs.items():
            columns = list(map(known_classes[fold].index, classes)) or [0]
            scores[judged & (self.folds == fold)] = said[:, columns]
        judged &= truth.covered_by(classes)
        truth, folds, scores = truth[judged], self.folds[judged], scores[judged]
        if not judged.any() or np.isnan(value := Pairs(truth, folds, classes).value(scores)):
            return {}
        return {endpoint.metric: value} | endpoint.shuffled_statistics(
            truth, folds, scores, training
        )


def refit(
    job: Analysis,
    name: str,
    arm: Arm,
    endpoint: Scorable[Known],
    views: dict[str, View],
    rounds: Iterable[int],
    artefacts: list[int],
    later_folds: Sequence[dict[str, str]] = (),
) -> Refits:
    """`views` holds the arm's summaries for each fold that could make them.

    A round shuffles the outcomes once, and refits every repeat to that one shuffle.
    """
    settings, anyone = job.settings, next(iter(views.values()), {})
    units, truth = endpoint.known(endpoint.units(usable_by(arm, anyone, job.admitted)))
    patients = np.array([unit.patient_id for unit in units])
    validations, controls = [], list[Control]()
    for specimens in (job.admitted, *(in_folds(job.admitted, folds) for folds in later_folds)):
        fold_of = {specimen.patient_id: specimen.fold for specimen in specimens}
        folds = np.array([fold_of[patient] for patient in patients])
        own = {fold: views[fold] for fold in sorted(set(folds.tolist()) & set(views))}
        if len(own) < 2:
            continue
        x, clusters, clinical = {}, {}, {}
        for fold, view in own.items():
            training = (specimen for specimen in specimens if trains(specimen, fold))
            clusters[fold] = modelled_clusters(view, training, artefacts) if arm.needs_atlas else []
            x[fold] = describe_units(arm, view, units, settings, clusters[fold])
            codings = learn_codings(
                job.covariates, patients[folds != fold].tolist(), endpoint, truth[folds != fold]
            )
            clinical[fold] = encode(codings, job.covariates, patients.tolist())
        validations.append(
            CrossValidation(endpoint, arm, folds, x, settings.seed, clinical, clusters)
        )
        if arm.needs_atlas and not arm.covariates:
            summaries = {fold: pooled(view, units) for fold, view in own.items()}
            controls += _controls(job, name, arm, endpoint, folds, summaries, clusters, truth)
    if not validations:
        return Refits(task=endpoint.name, arm=name)

    def on_average(outcomes: Known) -> dict[str, float]:
        found = list(filter(None, (validation.run(outcomes) for validation in validations)))
        return {key: fmean(each[key] for each in found) for key in next(iter(found), {})}

    rng = generator(settings.seed, "shuffle", endpoint.name)
    test = permutation_test(on_average, truth, validations[0].folds, rounds, rng)
    return Refits(
        task=endpoint.name,
        arm=name,
        observed=test.observed,
        null=test.null,
        p=test.p,
        controls=list(_averaged(controls)),
    )


def _averaged(controls: list[Control]) -> Iterator[Control]:
    for kind, control in {each.control: each for each in controls}.items():
        value = fmean(each.value for each in controls if each.control == kind)
        yield control.model_copy(update={"value": value})


def _controls(
    job: Analysis,
    name: str,
    arm: Arm,
    endpoint: Scorable[Known],
    folds: NDArray[np.str_],
    summaries: dict[str, list[TileSummary]],
    clusters: dict[str, list[int]],
    truth: Known,
) -> Iterator[Control]:
    """Log-ratios carry a specimen's size, so see what size alone gives, and what is left."""
    metric, seed = endpoint.metric, job.settings.seed
    tiles = np.array([summary.tiles for summary in next(iter(summaries.values()))])
    sizes = dict.fromkeys(summaries, np.log(tiles)[:, None])
    alone = CrossValidation(endpoint, _SIZE_ALONE, folds, sizes, seed)
    size = int(np.quantile(tiles, _SMALLEST_LEFT_OUT, method="lower"))
    kept, rng = np.flatnonzero(tiles >= size), generator(seed, "equal", endpoint.name)
    thinned = {}
    for fold, own in summaries.items():
        # Capped slides are weighted, so a patient's rounded counts can fall just short of `size`.
        wholes = (hard_counts(own[r].total) for r in kept)
        counts = [rng.multivariate_hypergeometric(each, min(size, each.sum())) for each in wholes]
        modelled = np.array(counts)[:, clusters[fold]]
        # A mean embedding does not carry the size, and stays as it is.
        thinned[fold] = describe(arm, [own[r] for r in kept], job.settings, clusters[fold])
        ratios = centred_log_ratio(replace_zeros(modelled, job.settings.zeros))
        thinned[fold][:, -len(clusters[fold]) :] = ratios
    equal = CrossValidation(endpoint, arm, folds[kept], thinned, seed, clusters=clusters)
    trials = {
        "tile_count_alone": (alone.run(truth), len(tiles), None),
        "equal_tile_counts": (equal.run(truth[kept]), len(kept), size),
    }
    for control, (found, n, each) in trials.items():
        if found:
            yield Control(
                task=endpoint.name,
                control=control,
                arm=name,
                metric=metric,
                value=found[metric],
                n=n,
                tiles=each,
            )
