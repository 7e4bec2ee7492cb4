"""Hazard ratios of the held-out image score and of the covariates, each adjusted for the others."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from lifelines.statistics import proportional_hazard_test

from histoprog.artefacts.arrays import Flags, Floats
from histoprog.artefacts.cohort import Traits
from histoprog.artefacts.evaluation import NOT_ESTIMABLE, Adjusted
from histoprog.cohort.units import Survival
from histoprog.evaluation.ratios import fit_unpenalised, hazard_ratio, wald
from histoprog.evaluation.scored import Scored
from histoprog.models.arms import ARMS
from histoprog.models.tuning import standardise


def adjusted_ratios(arms: dict[str, Scored], covariates: Traits) -> Iterator[Adjusted]:
    """Use the first arm that sees no covariate, and the patients who lack none."""
    image = next((name for name in arms if not ARMS[name].covariates), None)
    scored = arms[image or next(iter(arms))]
    cohort, outcome = scored.rows[0].cohort, scored.truth
    assert isinstance(outcome, Survival)
    anyone = {row.patient_id for row in scored.rows}
    covariates = {name: values for name, values in covariates.items() if anyone & values.keys()}
    complete = np.array([all(r.patient_id in v for v in covariates.values()) for r in scored.rows])
    patients = [row.patient_id for row, kept in zip(scored.rows, complete, strict=True) if kept]
    outcome = outcome[complete]
    terms = {f"{image} score, per SD": _standard_scores(scored)[complete]} if image else {}
    indicators: dict[str, Flags] = {}
    for name, values in covariates.items():
        own = [values[patient] for patient in patients]
        if own and isinstance(own[0], str):
            indicators |= _indicators(name, list(map(str, own)), outcome.event)
        else:
            terms[f"{name}, per unit"] = np.array(own, float)
    # A level without events has a ratio of 0, and in that limit its patients inform no other term.
    eventless = {term: x for term, x in indicators.items() if not outcome.event[x].any()}
    kept = ~np.any([np.zeros(len(patients), bool), *eventless.values()], axis=0)
    terms |= {term: x * 1.0 for term, x in indicators.items()}
    fits = _fit({term: x[kept] for term, x in terms.items()}, outcome[kept])
    score = next(iter(terms), "")
    if image and score in fits and (alone := hazard_ratio(terms[score], outcome)):
        fits[score]["unadjusted_ratio"] = alone.ratio
    for term in terms:
        blank = Adjusted(cohort=cohort, term=term, n=len(patients), events=outcome.event.sum())
        reason = "no event" if term in eventless else "it is constant, or the fit has no maximum"
        if outcome.event.sum() <= len(terms):
            reason = "too few events among the patients who lack no covariate"
        yield blank.model_copy(update=fits.get(term, {"note": f"{NOT_ESTIMABLE}: {reason}"}))


def _standard_scores(scored: Scored) -> Floats:
    """Within each fold, since two folds' scores are not on one scale."""
    scores = np.empty(len(scored.rows))
    for rows in (scored.folds == fold for fold in np.unique(scored.folds)):
        scores[rows] = standardise(scored.scores[rows])[0][:, 0]
    return scores


def _indicators(name: str, values: list[str], event: Flags) -> dict[str, Flags]:
    """The reference is the commonest level that has an event."""
    counts, column = Counter(values), np.array(values)
    reference = max(sorted(counts), key=lambda level: (event[column == level].any(), counts[level]))
    others = sorted(counts.keys() - {reference})
    return {f"{name}: {level} against {reference}": column == level for level in others}


def _fit(terms: dict[str, Floats], outcome: Survival) -> dict[str, dict[str, float]]:
    varying = {
        term: x
        for term, x in terms.items()
        if any(np.ptp(x[rows]) for rows in outcome.by_stratum() if len(rows))
    }
    enough = varying and outcome.event.sum() > len(varying)
    fit = fit_unpenalised(np.column_stack(list(varying.values())), outcome) if enough else None
    if fit is None:
        return {}
    model, table = fit
    trend = proportional_hazard_test(model, table, time_transform="rank").summary["p"]
    found = {}
    for term, column in zip(varying, model.params_.index, strict=True):
        if test := wald(model.params_[column], model.standard_errors_[column]):
            found[term] = test._asdict() | {"proportional_hazards_p": float(trend[column])}
    return found
