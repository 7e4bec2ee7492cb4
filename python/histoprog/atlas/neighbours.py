"""Each tile's k nearest other tiles, nearest first, as indices and distances."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from histoprog.atlas.composition import nearest
from histoprog.formats.arrays import Floats, Integers
from histoprog.seeding import generator

Neighbours = tuple[Integers, Floats]
Search = Callable[[Floats, int, int, int, Integers | None], Neighbours]
"""Takes points, k, a seed, a number of threads, on which the result does not depend, and `kin`.

Tiles with the same number in `kin` are neighbours only where there are too few others.
"""

_SHORTLIST_TILES, _SHORTLIST_SHARE = 50_000, 0.2
_GROUPS, _GROUPS_AT_ONCE = 512, 16
_K_MEANS_TILES, _K_MEANS_ROUNDS = 25_000, 6
_BLOCK_ROWS = 256
_MOST_LAYERS = 16


class _Comparison:
    """Distances by matrix products, and the neighbours found so far."""

    def __init__(self, points: Floats, k: int, kin: Integers | None) -> None:
        self.points = np.asarray(points - points.mean(axis=0, dtype=np.float64), np.float32)
        self.squares = np.square(self.points).sum(axis=1)
        # [a, 1] · [-2b, |b|²] is the squared distance from a to b, less |a|².
        self.targets = np.column_stack([-2 * self.points, self.squares])
        self.k, self.kin = k, kin
        # No two tiles are farther apart than this.
        self.beyond = np.float32(4 * self.squares.max())
        self.indices = np.empty((len(points), k), np.int32)
        self.distances = np.empty((len(points), k), np.float32)

    def search(self, tiles: Integers, among: Integers, targets: Floats) -> None:
        """`targets` are the rows of `self.targets` for `among`."""
        remoteness = _with_ones(self.points[tiles]) @ targets.T
        if self.kin is not None:
            alike = self.kin[tiles, None] == self.kin[among]
            np.add(remoteness, self.beyond, out=remoteness, where=alike)
        places = np.flatnonzero(remoteness <= _bounds(remoteness, self.k + 1))
        rows, columns = np.divmod(places, len(among))
        squared = (remoteness.take(places) + self.squares[tiles][rows]).clip(min=0)
        squared[among[columns] == tiles[rows]] = np.inf
        # One sort orders by row, distance and column. Positive floats order as their bits do.
        keys = rows << 55 | squared.view(np.int32).astype(np.int64) << 24 | columns
        keys.sort()
        keys = keys[np.searchsorted(rows, np.arange(len(tiles)))[:, None] + np.arange(self.k)]
        self.indices[tiles] = among[keys & 2**24 - 1]
        self.distances[tiles] = np.sqrt((keys >> 24 & 2**31 - 1).astype(np.int32).view(np.float32))


def _with_ones(points: Floats) -> Floats:
    return np.pad(points, ((0, 0), (0, 1)), constant_values=1)


def _bounds(values: Floats, count: int) -> Floats:
    """For each row, a value that `count` entries do not exceed, and few more."""
    layers = np.clip(values.shape[1] // (4 * count), 1, _MOST_LAYERS)
    width = values.shape[1] // layers
    least = values[:, : layers * width].reshape(-1, layers, width).min(axis=1)
    return np.partition(least, count - 1)[:, count - 1, None]


def _blocks(tiles: Integers) -> list[Integers]:
    return np.array_split(tiles, -(-len(tiles) // _BLOCK_ROWS)) if len(tiles) else []


def exact(
    points: Floats, k: int, seed: int, threads: int, kin: Integers | None = None
) -> Neighbours:
    found, every = _Comparison(points, k, kin), np.arange(len(points))
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda tiles: found.search(tiles, every, found.targets), _blocks(every)))
    return found.indices, found.distances


def shortlisted(
    points: Floats,
    k: int,
    seed: int,
    threads: int,
    kin: Integers | None = None,
    fewest: int = _SHORTLIST_TILES,
) -> Neighbours:
    """Group the tiles by k-means, and search for each among the tiles nearest its group's mean."""
    length = max(fewest, round(_SHORTLIST_SHARE * len(points)), k + 1)
    if length >= len(points):
        return exact(points, k, seed, threads, kin)
    found = _Comparison(points, k, kin)
    means = _k_means(found.points, generator(seed, "shortlists"))
    groups = _nearest_means(means, found.points)

    def search(first: int) -> None:
        remoteness = _with_ones(means[first : first + _GROUPS_AT_ONCE]) @ found.targets.T
        for group, row in enumerate(remoteness, first):
            among = np.flatnonzero(row <= np.partition(row, length - 1)[length - 1])
            targets = found.targets.take(among, axis=0)
            for tiles in _blocks(np.flatnonzero(groups == group)):
                found.search(tiles, among, targets)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(search, range(0, len(means), _GROUPS_AT_ONCE)))
    return found.indices, found.distances


def _k_means(points: Floats, rng: np.random.Generator) -> Floats:
    sample = points[rng.permutation(len(points))[:_K_MEANS_TILES]]
    means = sample[:_GROUPS]
    for _ in range(_K_MEANS_ROUNDS):
        groups = _nearest_means(means, sample)
        means = np.array([sample[groups == group].mean(axis=0) for group in np.unique(groups)])
    return means


def _nearest_means(means: Floats, points: Floats) -> Integers:
    return np.concatenate(
        [nearest(means, points[rows]) for rows in _blocks(np.arange(len(points)))]
    )


def _descent(
    points: Floats, k: int, seed: int, threads: int, kin: Integers | None = None
) -> Neighbours:
    """Search approximately, on one thread, since pynndescent's result depends on their number.

    It cannot keep `kin` apart.
    """
    from pynndescent import NNDescent

    found, distances = NNDescent(
        points, n_neighbors=k + 1, random_state=seed, n_jobs=1
    ).neighbor_graph
    own = np.arange(len(points))[:, None]
    # Among equal points a tile need not be its own first neighbour.
    others = np.argsort(found == own, axis=1, kind="stable")[:, :k]
    found, distances = (np.take_along_axis(a, others, axis=1) for a in (found, distances))
    return np.where(found < 0, own, found), np.where(found < 0, np.inf, distances)


SEARCHES: dict[str, Search] = {"shortlists": shortlisted, "exact": exact, "pynndescent": _descent}
