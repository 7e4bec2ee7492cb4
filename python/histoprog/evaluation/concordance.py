"""Harrell's C and the AUC as what both are: the share of comparable pairs that are in order.

Pairs never span folds, since the scores of two models are not on one scale.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from histoprog.cohort.endpoint import Truth
from histoprog.formats.arrays import Flags, Floats, Integers
from histoprog.seeding import coin_tosses


@dataclass(frozen=True)
class Block:
    """Within one fold, the rows that should outscore others in one column of the scores."""

    fold: int
    column: int
    upper: Integers
    lower: Integers
    comparable: Flags | Floats
    """How much each pair counts."""

    def wins(self, above: Floats, below: Floats) -> Floats:
        """1 for a comparable pair in order and ½ for a tie, each side by its own scores."""
        upper, lower = above[self.upper, self.column, None], below[self.lower, self.column]
        halves = (upper > lower).view(np.uint8) + (upper >= lower)
        return np.asarray(halves * self.comparable * np.float32(0.5))

    def weigh(self, pairs: Floats | Flags, weights: Floats) -> Floats:
        """Sum over the pairs, for each row of weights."""
        products = weights.T[self.upper] * (pairs @ weights.T[self.lower])
        return np.asarray(products.sum(axis=0, dtype=np.float64))


class Pairs:
    """Scores have a column for each of `classes`, or just one."""

    def __init__(self, truth: Truth, folds: ArrayLike, classes: list[str] | None = None) -> None:
        self.fold = np.unique(np.asarray(folds), return_inverse=True)[1]
        self.pooled = truth.pooled
        self.shape = (self.fold.max() + 1, len(classes or [None]))
        self.blocks = []
        for fold in range(self.shape[0]):
            rows = np.flatnonzero(self.fold == fold)
            for column, (upper, lower, pairs) in enumerate(truth[rows].comparable(classes or [])):
                self.blocks.append(Block(fold, column, rows[upper], rows[lower], pairs))
        if truth.strata is not None:
            self.blocks = self.within(truth.strata).blocks

    def within(self, groups: ArrayLike) -> Self:
        """Keep the pairs whose rows are of one group."""
        group = np.unique(np.asarray(groups), return_inverse=True)[1]
        return self._times([group[b.upper, None] == group[b.lower] for b in self.blocks])

    def reweighted(self, upper: Floats, lower: Floats) -> Self:
        """Count a pair by the product of its two rows' weights."""
        upper, lower = upper.astype(np.float32), lower.astype(np.float32)
        return self._times([np.outer(upper[b.upper], lower[b.lower]) for b in self.blocks])

    def _times(self, factors: list[Floats]) -> Self:
        pairs, each = copy(self), zip(self.blocks, factors, strict=True)
        pairs.blocks = [replace(b, comparable=b.comparable * factor) for b, factor in each]
        return pairs

    def value(self, scores: Floats) -> float:
        return float(self.weighted(scores, self._ones())[0])

    def weighted(self, scores: Floats, weights: Floats) -> Floats:
        """The statistic when rows count as often as each row of `weights` says; NaN if none."""
        wins, totals = self._wins(scores, weights), self._totals(weights)
        values = (wins * self._worth(totals)).sum(axis=(1, 2))
        return np.where(totals.any(axis=(1, 2)), values, np.nan)

    def by_fold(self, scores: Floats) -> Floats:
        """The statistic in each fold that has pairs."""
        wins, totals = self._wins(scores, self._ones())[0], self._totals(self._ones())[0]
        folds = zip(wins, totals, strict=True)
        return np.array([np.mean(w[t > 0] / t[t > 0]) for w, t in folds if t.any()])

    def contributions(self, first: Floats, second: Floats) -> Floats:
        """Each row's part in `value(first) - value(second)`; swapping its two scores negates it."""
        worth, parts = self.worth(), np.zeros(len(self.fold))
        for block in self.blocks:
            plain = block.wins(first, first) - block.wins(second, second)
            mixed = block.wins(first, second) - block.wins(second, first)
            half = worth[block.fold, block.column] / 2
            parts[block.upper] += half * (plain + mixed).sum(axis=1, dtype=np.float64)
            parts[block.lower] += half * (plain - mixed).sum(axis=0, dtype=np.float64)
        return parts

    def worth(self) -> Floats:
        """What one pair adds to `value`, by fold and column."""
        return np.asarray(self._worth(self._totals(self._ones()))[0])

    def _ones(self) -> Floats:
        return np.ones((1, len(self.fold)), np.float32)

    def _wins(self, scores: Floats, weights: Floats) -> Floats:
        sums = [block.weigh(block.wins(scores, scores), weights) for block in self.blocks]
        return np.transpose(sums).reshape(-1, *self.shape)

    def _totals(self, weights: Floats) -> Floats:
        sums = [block.weigh(block.comparable, weights) for block in self.blocks]
        return np.transpose(sums).reshape(-1, *self.shape)

    def _worth(self, totals: Floats) -> Floats:
        """What one pair of each block adds to the statistic."""
        if self.pooled:
            pairs = np.broadcast_to(totals.sum(axis=1, keepdims=True), totals.shape)
        else:
            classes = (totals > 0).sum(axis=2, keepdims=True)
            pairs = totals * classes * (classes > 0).sum(axis=1, keepdims=True)
        return np.asarray(np.divide(1, pairs, out=np.zeros(totals.shape), where=pairs > 0))


# The concordance of many shuffles of one set of scores, counted 64 pairs to a word.


def shuffled_values(pairs: Pairs, scores: Floats, orders: Integers) -> Floats:
    """`pairs.value(scores[order])` for each row of `orders`. The pairs must not be weighted."""
    worth, holdings = pairs.worth(), np.ascontiguousarray(orders.T)
    values = np.zeros(len(orders))
    for column, own in enumerate(scores.T):
        # A tie is half a win, so the count is the mean of those without and with ties.
        rules = [np.greater] if len(np.unique(own)) == len(own) else [np.greater, np.greater_equal]
        for rule in rules:
            beaten = _bits(rule(own[:, None], own))
            for block in (block for block in pairs.blocks if block.column == column):
                values += worth[block.fold, column] * _wins(block, beaten, holdings) / len(rules)
    return values


def _bits(sets: Flags) -> Integers:
    packed = np.packbits(sets, axis=1, bitorder="little")
    return np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8))).view(np.uint64)


def _wins(block: Block, beaten: Integers, holdings: Integers) -> Integers:
    """Sweep the upper rows, keeping for each shuffle the set of scores that their rivals hold."""
    rivals = np.zeros((holdings.shape[1], beaten.shape[1]), np.uint64)
    counts = np.zeros(rivals.shape, np.uint32)
    octets, starts = rivals.view(np.uint8).ravel(), np.arange(0, rivals.nbytes, rivals.strides[0])
    before = np.zeros(len(block.lower), bool)
    for row in _sweep(block):
        for changed in block.lower[block.comparable[row] != before]:
            held = holdings[changed]
            octets[starts + (held >> 3)] ^= 1 << (held.astype(np.uint8) & 7)
        before = block.comparable[row]
        counts += np.bitwise_count(beaten.take(holdings[block.upper[row]], axis=0) & rivals)
    return np.asarray(counts.sum(axis=1))


def _sweep(block: Block) -> Integers:
    """Those at risk in a stratum are nested sets, so in this order each rival enters once."""
    if not block.comparable.size:
        return np.arange(0)
    last_at_risk = (block.comparable * block.comparable.sum(axis=0)).argmax(axis=1)
    return np.lexsort((block.comparable.sum(axis=1), last_at_risk))


# Intervals and paired tests that resample patients, given the fitted models.

Statistic = Callable[[Floats], Floats]
"""Maps each row of weights, one weight for each scored row, to a value."""
Interval = tuple[float, float] | tuple[None, None]
_TAILS = np.array([0.025, 0.975])
_ROUNDS_AT_ONCE = 500


def resample(patients: int, rounds: int, rng: np.random.Generator) -> Integers:
    """How often each round draws each patient."""
    counts = rng.integers(patients, size=(rounds, patients), dtype=np.int32)
    for drawn in counts:
        drawn[:] = np.bincount(drawn, minlength=patients)
    return counts


def bootstrap(
    statistic: Statistic, patient: Integers, rounds: int, rng: np.random.Generator
) -> Floats:
    n = int(patient.max()) + 1
    return _in_chunks(statistic, lambda chunk: resample(n, len(chunk), rng), rounds, patient)


def jackknife(statistic: Statistic, patient: Integers) -> Floats:
    """A large cohort is left out in groups, or the work would grow with its cube."""
    patient = patient % _ROUNDS_AT_ONCE
    n = int(patient.max()) + 1
    return _in_chunks(statistic, lambda chunk: (chunk[:, None] != np.arange(n)) * 1, n, patient)


def _in_chunks(
    statistic: Statistic, weights: Callable[[Integers], Integers], rounds: int, patient: Integers
) -> Floats:
    chunks = np.array_split(np.arange(rounds), -(-rounds // _ROUNDS_AT_ONCE))
    values = np.concatenate([statistic(weights(c).astype(np.float32)[:, patient]) for c in chunks])
    return np.asarray(values[~np.isnan(values)])


def percentile_interval(draws: Floats, tails: Floats = _TAILS) -> Interval:
    if not len(draws):
        return None, None
    low, high = np.quantile(draws, tails)
    return float(low), float(high)


def bca_interval(observed: float, draws: Floats, left_out: Floats) -> Interval:
    """The bias-corrected and accelerated interval, from bootstrap and jackknife values."""
    if not len(left_out) or not draws.min() < observed < draws.max():
        return percentile_interval(draws)
    bias = ndtri((np.mean(draws < observed) + np.mean(draws <= observed)) / 2)
    influence = left_out.mean() - left_out
    acceleration = np.sum(influence**3) / (6 * np.sum(influence**2) ** 1.5 or 1)
    shifted = bias + ndtri(_TAILS)
    return percentile_interval(draws, ndtr(bias + shifted / (1 - acceleration * shifted)))


def sign_flip_p(parts: Floats, rounds: int, rng: np.random.Generator, widening: float = 1) -> float:
    """Two-sided p that the parts' sum is this far from zero when each sign is a coin toss."""
    as_far = 0
    for start in range(0, rounds, _ROUNDS_AT_ONCE):
        signs = coin_tosses(len(parts), min(_ROUNDS_AT_ONCE, rounds - start), rng)
        as_far += int(np.sum(widening * np.abs(signs @ parts) >= abs(parts.sum()) - 1e-12))
    return (as_far + 1) / (rounds + 1)
