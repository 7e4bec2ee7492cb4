"""The concordance of many shuffles of one set of scores, counted 64 pairs to a word."""

import numpy as np

from histoprog.artefacts.arrays import Flags, Floats, Integers
from histoprog.evaluation.pairs import Block, Pairs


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
