"""One arm in two studies of the same patients: which does better, and owes less to sites."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from histoprog.evaluation.comparisons import Measure, compare, concordance, in_common, on_average
from histoprog.evaluation.scored import Scored
from histoprog.formats.arrays import Floats
from histoprog.formats.files import Record
from histoprog.formats.settings import EvaluationSettings

SITE_SHARE = "site_share"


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
