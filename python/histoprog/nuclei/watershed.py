"""Split a landscape into its hills."""

from collections.abc import Sequence

import numpy as np

from histoprog.artefacts.arrays import Flags, Floats, Integers


def split_hills(height: Floats, land: Flags, shallowest_pass: float) -> Integers:
    """Number the hills of `land` from 1, with gaps.

    Each pixel belongs to the peak that it reaches by steepest ascent. A peak joins a higher one
    if the pass between them keeps more than `shallowest_pass` of its height.
    """
    # With a rim of sea, every piece of land has eight neighbours.
    ashore = np.pad(land, 1)
    row = ashore.shape[1]
    places = np.flatnonzero(ashore)
    heights = np.append(height[land], np.float32(-np.inf))
    sea = len(places)
    index = np.full(ashore.size, sea, np.int32)
    index[places] = np.arange(sea)

    steps = (1, row, row + 1, row - 1)
    ahead, behind = ([index[places + sign * step] for step in steps] for sign in (1, -1))
    peaks = _follow(_uphill(heights, ahead + behind))
    peaks = _join(peaks, heights, ahead[:2], shallowest_pass)

    hills = np.zeros(land.shape, np.int32)
    hills[land] = np.cumsum(peaks == np.arange(sea + 1))[peaks[:-1]]
    return hills


def _uphill(heights: Floats, neighbours: Sequence[Integers]) -> Integers:
    """Each pixel's highest neighbour, or itself at a peak."""
    # One integer holds a height above a position, so that a plain maximum finds both and plateaus
    # drain one way. Positive floats order as their bits do.
    ranks = heights.view(np.int32).astype(np.int64) << 32 | np.arange(len(heights))
    best = ranks.copy()
    for neighbour in neighbours:
        np.maximum(best[:-1], ranks.take(neighbour), out=best[:-1])
    return best & 0xFFFFFFFF


def _follow(pointers: Integers) -> Integers:
    """Where each chain of pointers ends."""
    while not np.array_equal(further := pointers[pointers], pointers):
        pointers = further
    return pointers


def _join(
    peaks: Integers, heights: Floats, neighbours: Sequence[Integers], shallowest_pass: float
) -> Integers:
    sea = len(peaks) - 1
    crossings = []
    for neighbour in neighbours:
        (here,) = np.nonzero((peaks.take(neighbour) != peaks[:-1]) & (neighbour != sea))
        crossings.append([here, neighbour[here]])
    sides = np.concatenate(crossings, axis=1)
    passes, pairs = heights[sides].min(axis=0), peaks[sides]
    (shallow,) = np.nonzero(passes > shallowest_pass * heights[pairs].min(axis=0))
    shallow = shallow[np.argsort(-passes[shallow], kind="stable")]

    parents = np.arange(len(peaks))

    def summit(peak: int) -> int:
        while parents[peak] != peak:
            peak = parents[peak]
        return peak

    # Highest first, so that a foothill between two hills joins one without uniting them.
    for first, second, level in zip(*pairs[:, shallow].tolist(), passes[shallow], strict=True):
        lower, higher = sorted((summit(first), summit(second)), key=heights.item)
        if level > shallowest_pass * heights[lower]:
            parents[lower] = higher
    return _follow(parents)[peaks]
