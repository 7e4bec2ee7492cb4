"""Harrell's C and the AUC as what both are: the share of comparable pairs that are in order.

Pairs never span folds, since the scores of two models are not on one scale.
"""

from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from histoprog.artefacts.arrays import Flags, Floats, Integers
from histoprog.cohort.units import Survival, Truth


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
    """Survival pools all folds' pairs. Subtype averages over classes, and then over folds.

    Scores have one column for survival, and one for each of `classes` for subtype.
    """

    def __init__(self, truth: Truth, folds: ArrayLike, classes: list[str] | None = None) -> None:
        self.fold = np.unique(np.asarray(folds), return_inverse=True)[1]
        self.pooled = isinstance(truth, Survival)
        self.shape = (self.fold.max() + 1, len(classes or [None]))
        self.blocks = []
        for fold in range(self.shape[0]):
            rows = np.flatnonzero(self.fold == fold)
            if isinstance(truth, Survival):
                died = rows[truth.event[rows]]
                lead = truth.time[rows] - truth.time[died, None]
                outlived = (lead > 0) | ((lead == 0) & ~truth.event[rows])
                self.blocks.append(Block(fold, 0, died, rows, outlived))
                continue
            for column, label in enumerate(classes or ()):
                own, rest = rows[truth.label[rows] == label], rows[truth.label[rows] != label]
                every = np.ones((len(own), len(rest)), bool)
                self.blocks.append(Block(fold, column, own, rest, every))
        if isinstance(truth, Survival) and truth.strata is not None:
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
