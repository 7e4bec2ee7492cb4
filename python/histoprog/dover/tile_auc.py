"""The AUC of tiles, with patients as the units that are counted and resampled."""

import numpy as np

from histoprog.artefacts.arrays import Flags, Floats, Integers
from histoprog.evaluation.resampling import bootstrap, percentile_interval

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
