"""One arm in two studies of the same patients: which does better, and owes less to sites."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import norm, rankdata

from histoprog.evaluation.comparisons import Measure, compare, concordance, in_common, on_average
from histoprog.evaluation.scored import Scored
from histoprog.formats.arrays import Floats, Integers
from histoprog.formats.files import Record
from histoprog.formats.settings import EvaluationSettings

SITE_SHARE, SITE_AUC = "site_share", "site_auc"


class Difference(Record):
    """The second study less the first, on the patients that both scored."""

    cohort: str
    task: str
    arm: str
    metric: str
    first: float
    second: float
    difference: float
    ci_low: float | None
    ci_high: float | None
    p: float
    p_holm: float
    n: int


def differences(
    first: Scored[Any], second: Scored[Any], sites: dict[str, str], settings: EvaluationSettings
) -> Iterator[Difference]:
    first, second = in_common(first, second)
    if not first.rows:
        return
    name = first.endpoint.metric
    trials: dict[str, tuple[Scored[Any], Scored[Any], Measure]] = {
        name: (first, second, concordance)
    }
    if len({sites.get(row.patient_id) for row in first.rows}) > 1:
        trials[f"{name}_within_site"] = _within(first, sites), _within(second, sites), concordance
        # A fold of whole sites holds few of them, so they explain less of it whatever the model.
        if _keeps_whole(first, sites) == _keeps_whole(second, sites):
            trials[SITE_SHARE] = first, second, partial(site_share, sites)
    for metric, (one, other, measure) in trials.items():
        values = {"first": on_average(measure, one)[0], "second": on_average(measure, other)[0]}
        if not np.isnan(list(values.values())).any():
            found = compare(other, one, settings, measure).model_dump(exclude={"reference"})
            yield Difference(**found | values | {"metric": metric})


def _within(scored: Scored[Any], sites: dict[str, str]) -> Scored[Any]:
    strata = np.array([sites[row.patient_id] for row in scored.rows])
    if scored.truth.strata is not None:
        strata = np.char.add(np.char.add(strata, "\n"), scored.truth.strata)
    truth = replace(scored.truth, strata=strata)
    return Scored.of_repeats([replace(each, truth=truth) for each in scored.repeats])


def _keeps_whole(scored: Scored[Any], sites: dict[str, str]) -> bool:
    places = {(sites[row.patient_id], row.fold) for row in scored.rows}
    return len(places) == len({site for site, _ in places})


def site_share(sites: dict[str, str], scored: Scored[Any], weights: Floats) -> Floats:
    """The share of the variance of patients' ranks in their folds that lies between sites.

    It is an intraclass correlation: 0 if two patients of one site differ as much as any two do.
    """
    _, first = np.unique(scored.patient, return_index=True)
    ranks = pd.DataFrame(scored.scores).groupby(scored.folds).rank(pct=True)
    values, own = ranks.groupby(scored.patient).mean().to_numpy(), weights[:, first].astype(float)
    folds, hospitals = scored.folds[first], [sites[scored.rows[r].patient_id] for r in first]

    def spread(*groups: Any) -> Floats:
        """Half the mean squared difference of two patients of one group."""
        members = pd.get_dummies(pd.MultiIndex.from_arrays(groups).factorize()[0]).to_numpy(float)
        sizes, squares = own @ members, (own * (values**2).sum(axis=1)) @ members
        sums = sum(((own * column) @ members) ** 2 for column in values.T)
        pairs = (sizes**2).sum(axis=1) - (own**2).sum(axis=1)
        return np.asarray((sizes * squares - sums).sum(axis=1) / np.where(pairs, pairs, np.nan))

    overall = spread(folds)
    return 1 - spread(folds, hospitals) / np.where(overall > 1e-12, overall, np.nan)


def site_auc_difference(
    first: Floats, second: Floats, sites: list[str], labels: list[str]
) -> Difference | None:
    """Of two encoders' mean embeddings of the same patients, with the jackknife's interval."""
    codes = [np.unique(each, return_inverse=True)[1] for each in (sites, labels)]
    ones, others = (site_auc(each, *codes) for each in (first, second))
    if np.isnan(ones).any():
        return None
    difference, without = others[0] - ones[0], others[1:] - ones[1:]
    error = max(np.sqrt((len(without) - 1) * without.var()), 1e-12)
    p, margin = 2 * norm.sf(abs(difference) / error), norm.ppf(0.975) * error
    return Difference(
        cohort="all",
        task="site",
        arm="embeddings",
        metric=SITE_AUC,
        first=ones[0],
        second=others[0],
        difference=difference,
        ci_low=difference - margin,
        ci_high=difference + margin,
        p=p,
        p_holm=p,
        n=len(sites),
    )


def site_auc(embeddings: Floats, sites: Integers, labels: Integers) -> Floats:
    """How often a patient is more like one of their own site than like one of another.

    Only patients of one label are compared, because hospitals differ in the diseases that they
    send. The value for everyone comes first, and then that without each patient.
    """
    right, trials = np.zeros((2, 1 + len(sites)))
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        own = embeddings[members] - embeddings[members].mean(axis=0)
        own = own / own.std(axis=0).clip(1e-12)
        own /= np.linalg.norm(own, axis=1, keepdims=True).clip(1e-12)
        for patient, likeness in zip(members, own @ own.T, strict=True):
            others, likeness = 1 + members[members != patient], likeness[members != patient]
            same, ranks = sites[others - 1] == sites[patient], rankdata(likeness)
            # Among both kinds and then among its own, the ranks count those of the other kind.
            passed = ranks[same] - rankdata(likeness[same])
            passed_by = same.sum() - (ranks[~same] - rankdata(likeness[~same]))
            right[others[same]] += passed
            right[others[~same]] += passed_by
            right[[0, 1 + int(patient)]] += passed.sum()
            trials[others] += np.where(same, (~same).sum(), same.sum())
            trials[[0, 1 + int(patient)]] += same.sum() * (~same).sum()
    right[1:], trials[1:] = right[0] - right[1:], trials[0] - trials[1:]
    return np.asarray(right / np.where(trials, trials, np.nan))
