"""What a held-out score adds to the covariates, whether subgroups change it, and its slope.

Folds share training patients, so each statistic's variance is widened as the evaluator's others
are. With several classes, a test is that of the clearest, times their number.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri
from scipy.stats import chi2

from histoprog.evaluation.scored import Scored, Scores
from histoprog.formats.arrays import Floats, Integers
from histoprog.formats.evaluation import Metric
from histoprog.formats.study import Design
from histoprog.models.tuning import FEWEST_EVENTS, standardise
from histoprog.seeding import generator

_EVENTS_PER_TERM = 2
_ENDLESS = 10
"""A standard error per SD above this comes only from a score that parts the outcomes perfectly."""


class Test(NamedTuple):
    p: float
    chi_squared: float
    n: int


def clinic_metrics(scored: Scored[Any], job: Design) -> Iterator[Metric]:
    if not (job.arm_rows[scored.arm].grid and (job.covariates or job.subgroups)):
        return
    columns = [
        each._replace(values=within_folds(each.values, scored.folds))
        for each in scored.endpoint.responses(scored, job.settings)
    ]
    if columns:
        rows = one_for_each_patient(scored, job.settings.seed)
        # The image's own score is the cleaner test, so that with covariates only stands in for it.
        if not any(scored.arm == f"{name}-clinical" for name in job.arms):
            yield from _over_covariates(scored, columns, rows, job)
        yield from _interactions(scored, columns, rows, job.subgroups)


def within_folds(values: Floats, folds: NDArray[np.str_]) -> Floats:
    """Standard scores within each fold, since two folds' scores are not on one scale."""
    standard = np.empty(len(values))
    for rows in (folds == fold for fold in np.unique(folds)):
        standard[rows] = standardise(values[rows, None])[0][:, 0]
    return standard


def one_for_each_patient(scored: Scored[Any], seed: int) -> Integers:
    """A likelihood takes its rows to be independent, which one patient's slides are not."""
    order = generator(seed, "one slide").permutation(len(scored.rows))
    return order[np.unique(scored.patient[order], return_index=True)[1]]


def _strata(scored: Scored[Any], groups: list[str] | None = None) -> NDArray[np.str_]:
    none = np.full(len(scored.rows), "")
    strata = none if scored.truth.strata is None else scored.truth.strata
    return np.asarray(strata + "\n" + np.array(groups or none))


def _reported(
    scored: Scored[Any], name: str, of: str, tests: list[Test | None], obstacle: str
) -> Iterator[Metric]:
    if not (made := list(filter(None, tests))):
        yield scored.not_estimable(f"{name}_p{of}", obstacle)
        return
    p, statistic, n = min(made)
    for metric, value in {f"{name}{of}": statistic, f"{name}_p{of}": min(1, p * len(made))}.items():
        yield scored.metric(metric, value).model_copy(update={"n": n})


def _over_covariates(
    scored: Scored[Any], columns: list[Scores], rows: Integers, job: Design
) -> Iterator[Metric]:
    """In the patients who lack no covariate, since the image could stand in for a missing one."""
    patients = [row.patient_id for row in scored.rows]
    values = {n: list(map(own.get, patients)) for n, own in job.covariates.items()}
    table = pd.DataFrame(values).drop(columns=scored.endpoint.columns, errors="ignore")
    table = table.loc[:, table.nunique() > 1]
    if table.empty or (table := table.iloc[rows].dropna()).empty:
        return
    rows, x = table.index.to_numpy(), pd.get_dummies(table, drop_first=True).to_numpy(float)
    x = standardise(x)[0] if x.size else x
    sites = [job.sites.get(patient, "") for patient in patients]
    designs = {"likelihood_ratio": _strata(scored)}
    if len(set(sites)) > 1:
        designs["within_site_likelihood_ratio"] = _strata(scored, sites)
    for name, strata in designs.items():
        tests = [likelihood_ratio(each, x, rows, strata, scored.widening) for each in columns]
        yield from _reported(scored, name, "", tests, "too few patients can be compared")


def likelihood_ratio(
    scores: Scores, covariates: Floats, rows: Integers, strata: NDArray[np.str_], widening: float
) -> Test | None:
    """One-sided: without a signal, cross-validated scores often point the wrong way."""
    response, strata, terms = scores.response[rows], strata[rows], covariates.shape[1] + 1
    if response.events < FEWEST_EVENTS + _EVENTS_PER_TERM * terms:
        return None
    both, alone = (
        response.fit(np.column_stack([score, covariates]), strata)
        for score in (scores.values[rows], np.zeros(len(rows)))
    )
    if not (both and alone):
        return None
    gain = max(0, alone.deviance - both.deviance)
    return Test(float(ndtr(-np.sign(both.weight) * gain**0.5 / widening)), gain, len(rows))


def _interactions(
    scored: Scored[Any], columns: list[Scores], rows: Integers, subgroups: dict[str, list[str]]
) -> Iterator[Metric]:
    patients = np.array([scored.rows[row].patient_id for row in rows])
    for name, groups in contrasts(subgroups, set(patients)):
        parts = [rows[np.isin(patients, list(group))] for group in groups]
        tests = [interaction(each, parts, _strata(scored), scored.widening) for each in columns]
        obstacle = f"fewer than two subgroups have {FEWEST_EVENTS} events"
        yield from _reported(scored, "interaction", f"={name}", tests, obstacle)


def contrasts(
    subgroups: dict[str, list[str]], everyone: set[str]
) -> Iterator[tuple[str, list[set[str]]]]:
    """A column's subgroups against each other or, if lone or overlapping, each against the rest."""
    by_column: dict[str, dict[str, set[str]]] = defaultdict(dict)
    for name, members in subgroups.items():
        by_column[re.split("[<>=]", name)[0].strip()][name] = set(members)
    for column, own in by_column.items():
        groups = list(own.values())
        if len(groups) > 1 and sum(map(len, groups)) == len(set().union(*groups)):
            yield column, groups
        else:
            yield from ((name, [group, everyone - group]) for name, group in own.items())


def interaction(
    scores: Scores, groups: list[Integers], strata: NDArray[np.str_], widening: float
) -> Test | None:
    """A weight for each group against one for all. Each group has its own baseline."""
    groups = [rows for rows in groups if scores.response[rows].events >= FEWEST_EVENTS]
    if len(groups) < 2:
        return None
    rows, group = np.concatenate(groups), np.arange(len(groups)).repeat(list(map(len, groups)))
    score, within = scores.values[rows, None], group.astype(str) + strata[rows]
    common, apart = (
        scores.response[rows].fit(x, within) for x in (score, score * np.eye(len(groups))[group])
    )
    if not (common and apart):
        return None
    gain = max(0, common.deviance - apart.deviance)
    return Test(float(chi2.sf(gain / widening**2, len(groups) - 1)), gain, len(rows))


def calibration_slope(scored: Scored[Any], scores: Scores, seed: int) -> Metric:
    """`scores` are the log hazards or log odds that the models gave. Each fold has a baseline."""
    name = "calibration_slope" + (f"={scores.label}" if scores.label else "")
    rows = one_for_each_patient(scored, seed)
    values, folds, response = pd.Series(scores.values[rows]), scored.folds[rows], scores.response
    centred = (values - values.groupby(folds).transform("mean")).to_numpy()[:, None]
    if (spread := centred.std()) < 1e-9:
        return scored.not_estimable(name, "the scores are all alike")
    enough = response[rows].events >= FEWEST_EVENTS
    if not (fit := response[rows].fit(centred / spread, folds) if enough else None):
        return scored.not_estimable(name, "too few events")
    if fit.error > _ENDLESS:
        return scored.not_estimable(name, "the scores part the outcomes perfectly")
    slope, margin = fit.weight / spread, ndtri(0.975) * scored.widening * fit.error / spread
    found = scored.metric(name, slope, interval=(slope - margin, slope + margin))
    return found.model_copy(update={"n": len(rows)})
