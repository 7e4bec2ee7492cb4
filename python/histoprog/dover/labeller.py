"""Weak labels: a tile is relevant if a classifier that never saw its patient gets it right."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Self

import numpy as np
from sklearn.covariance import ledoit_wolf

from histoprog.cohort.folds import deal
from histoprog.cohort.follow_up import Survival, rounded_down
from histoprog.evaluation.concordance import bootstrap, percentile_interval
from histoprog.formats.arrays import Flags, Floats, Integers
from histoprog.formats.model import Linear
from histoprog.formats.regions import Labeller, RegionSettings
from histoprog.models.tuning import TooLittleDataError, standardise
from histoprog.seeding import generator

# Minimum-redundancy maximum-relevance feature selection (Ding and Peng, 2005).

_DUPLICATE = 0.999


def mrmr(standard: Floats, label: Flags, independent: int, most: int) -> list[int]:
    """Choose columns of standard scores, by F statistic less mean correlation with those chosen.

    F counts only the `independent` observations among the rows. Constant columns, and copies of
    a chosen one, are passed over.
    """

    def correlation(values: Floats) -> Floats:
        return np.asarray(np.abs(values @ standard) / len(values))

    explained = correlation((label - label.mean()) / label.std()) ** 2
    relevance = (independent - 2) * explained / np.maximum(1 - explained, 1e-9)
    chosen = [int(relevance.argmax())]
    redundancy = np.zeros_like(relevance)
    available = standard.std(axis=0) > 0.5
    while len(chosen) < most:
        likeness = correlation(standard[:, chosen[-1]])
        redundancy += likeness
        available &= likeness < _DUPLICATE
        if not available.any():
            break
        # Not the quotient, which rewards pure noise for resembling nothing.
        merit = relevance - redundancy / len(chosen)
        chosen.append(int(np.where(available, merit, -np.inf).argmax()))
    return chosen


# The AUC of tiles, with patients as the units that are counted and resampled.

_ROUNDS = 2000


def auc_by_patient(
    scores: Floats, died: Flags, patient: Integers, rng: np.random.Generator
) -> tuple[float, float, float]:
    """The chance that a tile of a patient who died outscores a survivor's, and its 95% interval."""
    dead = np.unique(patient[died], return_inverse=True)[1]
    theirs = scores[died]

    def wins_over(survivor: int) -> Floats:
        ordered = np.sort(scores[patient == survivor])
        beaten = ordered.searchsorted(theirs, "left") + ordered.searchsorted(theirs, "right")
        return np.bincount(dead, beaten / (2 * len(ordered))) / np.bincount(dead)

    wins = np.column_stack([wins_over(survivor) for survivor in np.unique(patient[~died])])

    def auc(weights: Floats) -> Floats:
        upper, lower = np.hsplit(weights, [len(wins)])
        pairs = upper.sum(axis=1) * lower.sum(axis=1)
        return np.asarray((upper @ wins * lower).sum(axis=1) / np.where(pairs, pairs, np.nan))

    low, high = percentile_interval(bootstrap(auc, np.arange(sum(wins.shape)), _ROUNDS, rng))
    return float(wins.mean()), 0.0 if low is None else low, 1.0 if high is None else high


# The labeller: a linear discriminant of early events, applied out of fold.

_FOLDS = 5
_MIN_PATIENTS = _FOLDS
"""In each class, so that every fold holds both."""
_MOST_TILES_FITTED = 25_000


@dataclass(frozen=True)
class Classes:
    """Patients with an event before the split time, and those followed to it."""

    died: Flags
    known: Flags
    split: float
    at_horizon: bool

    @classmethod
    def of(cls, outcome: Survival, horizon: float | None) -> Self:
        split = horizon or _median_event(outcome)
        died, survived = outcome.event & (outcome.time < split), outcome.time >= split
        _require_both_classes(died, survived, split)
        return cls(died, died | survived, split, bool(horizon))

    def labeller(
        self, features: list[str], scores: Floats, patient: Integers, seed: int
    ) -> Labeller:
        """Sum up the tiles' out-of-fold scores, of which those above 0 foretell an event."""
        scores, patient = scores[self.known[patient]], patient[self.known[patient]]
        rng = generator(seed, "labeller", "interval")
        auc, low, high = auc_by_patient(scores, self.died[patient], patient, rng)
        return Labeller(
            features=features,
            split_time=self.split if self.at_horizon else rounded_down(self.split),
            split_at="horizon" if self.at_horizon else "median event",
            auc=auc,
            auc_low=low,
            auc_high=high,
            patients_died=int(self.died.sum()),
            patients_survived=int(np.sum(self.known & ~self.died)),
            patients_unlabelled=int(np.sum(~self.known)),
            tiles=len(scores),
            relevant_share=float(np.mean((scores > 0) == self.died[patient])),
        )


@dataclass(frozen=True)
class WeakLabels:
    """One flag for each tile. `died` and `relevant` are false wherever `labelled` is."""

    labelled: Flags
    died: Flags
    relevant: Flags
    labeller: Labeller


def weak_labels(
    features: Floats,
    names: Sequence[str],
    patient: Integers,
    outcome: Survival,
    settings: RegionSettings,
) -> WeakLabels:
    """Label the tiles, one a row of `features`; `patient` is each one's row in `outcome`."""
    present, patient = np.unique(patient, return_inverse=True)
    classes = Classes.of(outcome[present], settings.horizon)
    died, known = classes.died, classes.known
    labelled = known[patient]

    def fit(tiles: Flags) -> tuple[list[int], Linear]:
        rows = np.flatnonzero(tiles)[:: ceil(tiles.sum() / _MOST_TILES_FITTED)]
        return fit_discriminant(features[rows], patient[rows], died, settings.labeller_features)

    fold = deal(known.astype(int) + died, _FOLDS, generator(settings.seed, "labeller"))[patient]
    scores = np.zeros(len(patient))
    for held_out in fold == np.arange(_FOLDS)[:, None]:
        columns, log_odds = fit(labelled & ~held_out)
        scores[held_out] = log_odds(features[np.ix_(held_out, columns)])[:, 0]
    relevant = labelled & ((scores > 0) == died[patient])
    chosen = [names[column] for column in fit(labelled)[0]]
    labeller = classes.labeller(chosen, scores, patient, settings.seed)
    return WeakLabels(labelled, died[patient], relevant, labeller)


def fit_discriminant(
    features: Floats, patient: Integers, patient_died: Flags, most: int
) -> tuple[list[int], Linear]:
    """Standardise, choose columns by mRMR, and fit shrinkage LDA to those."""
    died = patient_died[patient]
    standard, centre, scale = standardise(features.astype(np.float64))
    columns = mrmr(standard, died, len(np.unique(patient)), most)
    x = standard[:, columns]
    means = np.stack([x[~died].mean(axis=0), x[died].mean(axis=0)])
    within, shrinkage = ledoit_wolf(x - means[died.astype(int)], assume_centered=True)
    weights = np.linalg.pinv(within, hermitian=True) @ (means[1] - means[0])
    # Equal priors: with rare events and natural priors, "correct" would only mean "survivor".
    intercept = -weights @ means.mean(axis=0)
    return columns, Linear(
        centre=centre[columns].tolist(),
        scale=scale[columns].tolist(),
        weights=[weights.tolist()],
        intercepts=[intercept],
        penalty=shrinkage,
    )


def _median_event(outcome: Survival) -> float:
    if not outcome.event.any():
        raise TooLittleDataError(
            "No training patient with usable tiles had an event, so regions cannot be learned."
        )
    return float(np.median(outcome.time[outcome.event]))


def _require_both_classes(died: Flags, survived: Flags, split: float) -> None:
    if min(died.sum(), survived.sum()) < _MIN_PATIENTS:
        direction = "a later" if died.sum() < survived.sum() else "an earlier"
        raise TooLittleDataError(
            f"Of the training patients with usable tiles, {died.sum()} had an event before time "
            f"{split:g} and {survived.sum()} were followed that long, but learning regions needs "
            f"{_MIN_PATIENTS} of each. Add patients, or pass {direction} --horizon."
        )
