"""Clinical covariates as columns, coded and imputed by what the training patients show."""

from collections import Counter
from collections.abc import Iterator
from itertools import compress

import numpy as np

from histoprog.cohort.clinical import UNKNOWN
from histoprog.cohort.endpoint import Endpoint, Known
from histoprog.formats.arrays import Floats
from histoprog.formats.cohort import ClinicalValues
from histoprog.formats.model import Arm, Coding, EndpointModel
from histoprog.formats.study import Scoring, Training
from histoprog.models.tuning import TooLittleDataError

_LARGEST_LOG_RATIO = 10
_FEWEST_AT_A_SITE = 5
"""The weight of a smaller site would tell its patients' outcomes to whoever has the model."""


def learn_codings(
    covariates: ClinicalValues, patients: list[str], endpoint: Endpoint[Known], truth: Known
) -> list[Coding]:
    """Leave out a covariate that does not vary. The commonest level is the reference."""
    modelled = sorted(set(compress(patients, truth.covered_by(truth.classes))))
    codings = []
    for name, values in covariates.items():
        known = [values[patient] for patient in modelled if patient in values]
        counts = Counter(known)
        if len(counts) < 2 or name in endpoint.columns:
            continue
        if isinstance(known[0], str):
            reference = max(sorted(map(str, counts)), key=counts.__getitem__)
            others = sorted(set(map(str, counts)) - {reference})
            shares = [counts[level] / len(known) for level in others]
            codings.append(Coding(name=name, levels=[reference, *others], means=shares))
        else:
            codings.append(Coding(name=name, means=[np.mean(np.array(known, float))]))
    return codings


def code_sites(sites: dict[str, str], patients: list[str]) -> Coding:
    """No site is the reference, so that a penalty draws each towards the average."""
    counts = Counter(sites[patient] for patient in set(patients))
    large = sorted(s for s, n in counts.items() if n >= _FEWEST_AT_A_SITE and s != UNKNOWN)
    if len(large) < 2:
        raise TooLittleDataError(f"Two sites need {_FEWEST_AT_A_SITE} training patients each.")
    sizes = np.array([counts[site] for site in large])
    return Coding(name="site", levels=["", *large], means=(sizes / sizes.sum()).tolist())


def clinical_columns(
    arm: Arm, codings: list[Coding], job: Training | Scoring, patients: list[str]
) -> Floats:
    """A site that the model does not know gets the average."""
    if not arm.site:
        return encode(codings, job.covariates, patients)
    x = encode(codings, {"site": dict(job.sites)}, patients)
    return np.where(np.isnan(x), codings[0].means, x)


def unseen_level(codings: list[Coding], covariates: ClinicalValues, patient: str) -> str | None:
    """Say why the patient cannot be scored, if that is so."""
    for coding in codings:
        value = covariates[coding.name].get(patient)
        if np.isnan(_columns(coding, value)).any():
            return f'"{coding.name}" is {value}, which no training patient had'
    return None


def runaway_levels(cox: EndpointModel) -> Iterator[str]:
    """Those that outweigh all else in a hazard. Format version 1 was fitted without a prior."""
    if linear := cox.linear:
        columns = [(c.name, level) for c in cox.covariates for level in c.levels[1:] or [""]]
        ratios = np.array(linear.weights[0]) / linear.scale
        for (name, level), log_ratio in zip(columns, ratios, strict=False):
            if level and abs(log_ratio) > _LARGEST_LOG_RATIO:
                yield f"{name} {level}"


def encode(codings: list[Coding], covariates: ClinicalValues, patients: list[str]) -> Floats:
    """A level that no training patient had gives NaN, and never the reference's zeros."""
    rows = [
        [x for coding in codings for x in _columns(coding, covariates[coding.name].get(patient))]
        for patient in patients
    ]
    return np.array(rows, float).reshape(len(rows), sum(len(coding.means) for coding in codings))


def _columns(coding: Coding, value: float | str | None) -> list[float]:
    if value is None:
        return coding.means
    if not coding.levels:
        return [float(value)]
    matches = [float(level.casefold() == str(value).casefold()) for level in coding.levels]
    return matches[1:] if any(matches) else [np.nan] * len(coding.means)
