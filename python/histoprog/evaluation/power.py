"""How large a difference in a concordance the outcomes at hand could show, before any is scored."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from histoprog.evaluation.concordance import Pairs
from histoprog.formats.arrays import Integers
from histoprog.formats.evaluation import SIGNIFICANT

POWER = 0.8


class Detectable(NamedTuple):
    from_chance: float
    """By the verdict's one-sided test."""
    between_arms: float
    """By the two-sided paired test, if the two arms' scores have a correlation of 0.5."""


def standard_error(pairs: Pairs, patient: Integers) -> float:
    """That of the concordance of random scores. It is exact for one score, or for two classes.

    A pair's order has a variance of 1/4, and two pairs that share a row a covariance of ±1/12.
    A patient's slides are taken to score alike, and k classes to vary in k − 1 independent ways.
    """
    worth, variances = pairs.worth(), np.zeros(pairs.shape[1])
    for block in pairs.blocks:
        net = np.zeros(len(pairs.fold))
        net[block.upper] += block.comparable.sum(axis=1)
        net[block.lower] -= block.comparable.sum(axis=0)
        spread = (block.comparable.sum() + np.sum(np.bincount(patient, net) ** 2)) / 12
        variances[block.column] += worth[block.fold, block.column] ** 2 * spread
    return float(np.sqrt(variances / max(1, int(np.count_nonzero(variances)) - 1)).sum())


def detectable(pairs: Pairs, patient: Integers, widening: float) -> Detectable | None:
    """At that correlation, the difference of two concordances varies as much as one does."""
    if not (error := standard_error(pairs, patient)):
        return None
    bars = widening * ndtri(1 - SIGNIFICANT / np.array([1, 2]))
    return Detectable(*((bars + ndtri(POWER)) * error).tolist())
