"""Choose some of a slide's tiles, spread evenly over its tissue."""

import numpy as np

from histoprog.formats.arrays import Integers


def spread(coords: Integers, side: int, most: int) -> Integers:
    """The rows at equal steps along a Hilbert curve, so that any region gets its fair share.

    Nothing is random, so a slide gives the same tiles under any name and in any study. A frozen
    model relies on that.
    """
    if len(coords) <= most:
        return np.arange(len(coords))
    along = np.argsort(_hilbert_distances(*((coords - coords.min(axis=0)) // side).T))
    return np.sort(along[(2 * np.arange(most) + 1) * len(coords) // (2 * most)])


def _hilbert_distances(x: Integers, y: Integers) -> Integers:
    distances = np.zeros_like(x)
    for bit in reversed(range(int(max(x.max(), y.max())).bit_length())):
        right, low, last = x >> bit, y >> bit, (1 << bit) - 1
        distances = 4 * distances + (3 * right ^ low)
        # Turn each quarter so that the curve runs through it as it does through the whole.
        x, y = (np.where(right > low, last - (each & last), each & last) for each in (x, y))
        x, y = np.where(low, x, y), np.where(low, y, x)
    return distances
