"""Hazard ratios of the held-out image score and of the covariates, each adjusted for the others."""

from collections.abc import Iterator, Mapping

import numpy as np
from lifelines.statistics import proportional_hazard_test

from histoprog.cohort.follow_up import Survival
from histoprog.cohort.levels import in_natural_order
from histoprog.evaluation.clinic import within_folds
from histoprog.evaluation.risk_groups import Wald, fit_unpenalised, hazard_ratio, wald, widened
from histoprog.evaluation.scored import Scored
from histoprog.formats.arrays import Flags, Floats
from histoprog.formats.cohort import ClinicalValues
from histoprog.formats.evaluation import NOT_ESTIMABLE, Adjusted
from histoprog.formats.model import Arm
from histoprog.models.tuning import steps_of


def adjusted_ratios(
    arms: dict[str, Scored[Survival]],
    covariates: ClinicalValues,
    rows: dict[str, Arm],
    references: Mapping[str, str] = {},
) -> Iterator[Adjusted]:
    """Use the first arm that sees no covariate, and the patients who lack none."""
    image = next((name for name in arms if rows[name].grid and not rows[name].covariates), None)
    scored = arms[image or next(iter(arms))]
    cohort, outcome = scored.cohort, scored.truth
    anyone = {row.patient_id for row in scored.rows}
    covariates = {name: values for name, values in covariates.items() if anyone & values.keys()}
    complete = np.array([all(r.patient_id in v for v in covariates.values()) for r in scored.rows])
    patients = [row.patient_id for row, kept in zip(scored.rows, complete, strict=True) if kept]
    outcome = outcome[complete]
    standard = within_folds(scored.scores[:, 0], scored.folds)
    terms = {f"{image} score, per SD": standard[complete]} if image else {}
    indicators: dict[str, Flags] = {}
    for name, values in covariates.items():
        own = [values[patient] for patient in patients]
        if own and isinstance(own[0], str):
            indicators |= _indicators(
                name, list(map(str, own)), outcome.event, references.get(name)
            )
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
    enough = outcome.event.sum() > len(terms)
    finite = _penalised(terms, outcome) if enough and terms.keys() - fits.keys() else {}
    if image and (test := fits.get(score) or finite.get(score)):
        test |= widened(Wald(*(test[name] for name in Wald._fields)), scored.widening)._asdict()
    for term in terms:
        blank = Adjusted(cohort=cohort, term=term, n=len(patients), events=outcome.event.sum())
        if term in fits:
            yield blank.model_copy(update=fits[term])
        elif term in finite:
            cause = "no event" if term in eventless else "the plain model has no fit"
            yield blank.model_copy(update=finite[term] | {"note": f"penalised: {cause}"})
        else:
            few = "too few events among the patients who lack no covariate"
            reason = "it is constant, or the fit failed" if enough else few
            yield blank.model_copy(update={"note": f"{NOT_ESTIMABLE}: {reason}"})


def _indicators(name: str, values: list[str], event: Flags, chosen: str | None) -> dict[str, Flags]:
    """The reference is the chosen level, or else the first. Without an event it cannot serve."""
    levels, column = in_natural_order(values), np.array(values)
    reference = max(levels, key=lambda level: (event[column == level].any(), level == chosen))
    others = [level for level in levels if level != reference]
    return {f"{name}: {level} against {reference}": column == level for level in others}


def _varying(terms: dict[str, Floats], outcome: Survival) -> dict[str, Floats]:
    strata = [rows for rows in outcome.by_stratum() if len(rows)]
    return {term: x for term, x in terms.items() if any(np.ptp(x[rows]) for rows in strata)}


def _penalised(terms: dict[str, Floats], outcome: Survival) -> dict[str, dict[str, float]]:
    """With the prior of the arms, as data: for each term, two strata of two made-up patients.

    In one the patient with the larger value dies first, and in the other the one with the smaller.
    """
    if not (varying := _varying(terms, outcome)):
        return {}
    x, pairs = np.column_stack(list(varying.values())), 2 * len(varying)
    made_up = np.kron(np.diag(steps_of(x)), [[1], [0], [0], [1]])
    strata = np.zeros(len(x), int)
    for number, rows in enumerate(outcome.by_stratum(), start=pairs):
        strata[rows] = number
    both = Survival(
        np.append(outcome.time, [1, 2] * pairs),
        np.append(outcome.event, [True, False] * pairs),
        strata=np.append(strata, np.arange(pairs).repeat(2)).astype(str),
    )
    if not (fit := fit_unpenalised(np.vstack([x, made_up]), both)):
        return {}
    tests = map(wald, fit[0].params_, fit[0].standard_errors_)
    return {term: test._asdict() for term, test in zip(varying, tests, strict=True) if test}


def _fit(terms: dict[str, Floats], outcome: Survival) -> dict[str, dict[str, float]]:
    varying = _varying(terms, outcome)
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
