"""Each tile's k nearest other tiles, nearest first, as indices and distances."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from histoprog.artefacts.arrays import Floats, Integers

Neighbours = tuple[Integers, Floats]
_BLOCK_ROWS = 128
_PROBE_STRIDE = 16


def exact(points: Floats, k: int, seed: int, threads: int) -> Neighbours:
    """Search by matrix products, in blocks that are the same at any number of threads."""
    points = np.asarray(points - points.mean(axis=0, dtype=np.float64), np.float32)
    squares = np.square(points).sum(axis=1)
    # [a, 1] · [-2b, |b|²] is the squared distance from a to b, less |a|².
    targets = np.vstack([-2 * points.T, squares])
    stride = _PROBE_STRIDE if len(points) > 2 * _PROBE_STRIDE * k else 1
    indices = np.empty((len(points), k), np.int32)
    distances = np.empty((len(points), k), np.float32)

    def search(start: int) -> None:
        block = np.pad(points[start : start + _BLOCK_ROWS], ((0, 0), (0, 1)), constant_values=1)
        for tile, row in enumerate(block @ targets, start):
            row[tile] = np.inf
            # The kth nearest of a few is no nearer than the kth of all, so none is missed.
            near = np.flatnonzero(row <= np.partition(row[::stride], k - 1)[k - 1])
            near = near[row[near] <= np.partition(row[near], k - 1)[k - 1]]
            indices[tile] = near = near[np.argsort(row[near], kind="stable")[:k]]
            distances[tile] = np.sqrt(np.maximum(row[near] + squares[tile], 0))

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(search, range(0, len(points), _BLOCK_ROWS)))
    return indices, distances


def descent(points: Floats, k: int, seed: int, threads: int) -> Neighbours:
    """Search approximately, on one thread, since pynndescent's result depends on their number."""
    from pynndescent import NNDescent

    found, distances = NNDescent(
        points, n_neighbors=k + 1, random_state=seed, n_jobs=1
    ).neighbor_graph
    own = np.arange(len(points))[:, None]
    # Among equal points a tile need not be its own first neighbour.
    others = np.argsort(found == own, axis=1, kind="stable")[:, :k]
    found, distances = (np.take_along_axis(a, others, axis=1) for a in (found, distances))
    return np.where(found < 0, own, found), np.where(found < 0, np.inf, distances)


SEARCHES: dict[str, Callable[[Floats, int, int, int], Neighbours]] = {
    "exact": exact,
    "pynndescent": descent,
}
