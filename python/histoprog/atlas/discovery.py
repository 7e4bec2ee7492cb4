"""Find the phenotypes in a sample of tiles, by Leiden clustering, and freeze them."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import igraph
import leidenalg
import numpy as np
from scipy import sparse

from histoprog.atlas.composition import locate, nearest
from histoprog.atlas.neighbours import SEARCHES, Search
from histoprog.atlas.sites import Provenance, kin, shrinkage
from histoprog.encoders.checks import outlying_tiles, peaks_of
from histoprog.formats.arrays import Floats, Integers
from histoprog.formats.atlas import Atlas, AtlasHeader, prototypes_of
from histoprog.formats.cohort import FINAL
from histoprog.formats.embeddings import BLOCK_ROWS, Origin
from histoprog.formats.settings import AtlasSettings

# The neighbour graph, weighted as UMAP weights it.

_BLOCK_ROWS = 1024
_BISECTIONS = 20


@dataclass(frozen=True)
class Graph:
    """Each undirected edge once."""

    vertices: int
    sources: Integers
    targets: Integers
    weights: Floats


def fuzzy_graph(indices: Integers, distances: Floats) -> Graph:
    """Join two tiles with the chance that either counts the other as a neighbour."""
    n, k = indices.shape
    strengths = np.empty((n, k), np.float32)
    for start in range(0, n, _BLOCK_ROWS):
        strengths[start : start + _BLOCK_ROWS] = _memberships(distances[start:][:_BLOCK_ROWS])
    rows = np.arange(0, n * k + 1, k)
    directed = sparse.csr_matrix((strengths.ravel(), indices.ravel(), rows), shape=(n, n))
    forward, back = sparse.triu(directed, 1, "csr"), sparse.tril(directed, -1).T.tocsr()
    del directed, strengths
    either = (forward + back - forward.multiply(back)).tocoo()
    return Graph(n, either.row, either.col, either.data)


def _memberships(distances: Floats) -> Floats:
    """Decay from 1 at the nearest distinct tile, at the rate that sums to log2(k + 1)."""
    nearest = np.where(distances > 0, distances, np.inf).min(axis=1, keepdims=True)
    beyond = np.maximum(distances - np.where(np.isfinite(nearest), nearest, 0), 0)
    typical = np.where(np.isfinite(distances), distances, 0).mean(axis=1, keepdims=True) + 1e-12
    low, high = 1e-3 * typical, 1e3 * typical
    for _ in range(_BISECTIONS):
        scale = np.sqrt(low * high)
        memberships = np.exp(-beyond / scale)
        too_wide = memberships.sum(axis=1, keepdims=True) > np.log2(distances.shape[1] + 1)
        low, high = np.where(too_wide, low, scale), np.where(too_wide, scale, high)
    return np.asarray(memberships)


# Leiden communities that maximise modularity.

_ITERATIONS = 2


class WeightedGraph(NamedTuple):
    """As igraph holds it. The `Graph` can then be freed, before Leiden's peak of memory."""

    edges: igraph.Graph
    weights: Floats


def network_of(graph: Graph) -> WeightedGraph:
    # igraph would turn an array into one list of Python integers, which triples the peak memory.
    pairs = zip(graph.sources.data, graph.targets.data, strict=True)
    return WeightedGraph(igraph.Graph(graph.vertices, pairs), graph.weights)


def _by_igraph(graph: WeightedGraph, resolution: float, seed: int) -> list[int]:
    igraph.set_random_number_generator(random.Random(seed))
    found = graph.edges.community_leiden(
        "modularity", weights=graph.weights.data, resolution=resolution, n_iterations=_ITERATIONS
    )
    return list(found.membership)


def _by_leidenalg(graph: WeightedGraph, resolution: float, seed: int) -> list[int]:
    found = leidenalg.find_partition(
        graph.edges,
        leidenalg.RBConfigurationVertexPartition,
        weights=graph.weights.tolist(),
        resolution_parameter=resolution,
        n_iterations=_ITERATIONS,
        seed=seed,
    )
    return list(found.membership)


_METHODS: dict[str, Callable[[WeightedGraph, float, int], list[int]]] = {
    "igraph": _by_igraph,
    "leidenalg": _by_leidenalg,
}


def communities(
    graph: WeightedGraph, method: str, resolution: float, seed: int
) -> tuple[Integers, float]:
    """Return each tile's community, numbered from the largest, and their modularity."""
    found = _METHODS[method](graph, resolution, seed)
    by_size = np.argsort(-np.bincount(found), kind="stable")
    return np.argsort(by_size)[found], graph.edges.modularity(found, graph.weights.data, resolution)


def best_overlaps(labels: Integers, others: Integers) -> list[float]:
    """Each community's Jaccard index with the most alike of another partition."""
    both = np.zeros((labels.max() + 1, others.max() + 1))
    np.add.at(both, (labels, others), 1)
    either = both.sum(axis=1, keepdims=True) + both.sum(axis=0) - both
    return list((both / either).max(axis=1).tolist())


# From tiles to frozen centroids.

_TILES_PER_NEIGHBOUR = 50
_FEWEST_NEIGHBOURS = 10
_WITHIN_REACH = 0.99


def discover(
    tiles: Floats,
    origin: Origin,
    fold: str,
    settings: AtlasSettings,
    threads: int = 1,
    fingerprints: Sequence[str] = (),
    search: Search | None = None,
    provenance: Provenance | None = None,
) -> Atlas:
    """`search` stands in for the one that the settings name, as a GPU's does.

    Given the tiles' `provenance`, the sites are harmonised.
    """
    search = search or SEARCHES[settings.neighbours]
    # One such tile would take an axis, and set the spread that softens every tile's shares.
    if (outliers := outlying_tiles(peaks_of(tiles))).any():
        tiles, provenance = tiles[~outliers], provenance and provenance[~outliers]
    provenance = provenance if provenance and provenance.sites > 1 else None
    centre = tiles.mean(axis=0, dtype=np.float64).astype(np.float32)
    shrunk = shrinkage(tiles, provenance) if provenance else None
    axes = _principal_axes(tiles, centre, settings.atlas_dimensions, shrunk)
    points = np.concatenate([block @ axes for block in _centred(tiles, centre)])
    k = min(settings.atlas_k, max(len(points) // _TILES_PER_NEIGHBOUR, _FEWEST_NEIGHBOURS))
    stability, stabilities = None, []
    if len(points) > k:
        apart = kin(provenance) if provenance else None
        graph = network_of(fuzzy_graph(*search(points, k, settings.seed, threads, apart)))
        labels, modularity = communities(graph, settings.leiden, settings.resolution, settings.seed)
        if fold == FINAL:
            again = _METHODS[settings.leiden](graph, settings.resolution, settings.seed + 1)
            stability = igraph.compare_communities(labels.tolist(), again, "adjusted_rand")
            stabilities = best_overlaps(labels, np.array(again))
    else:
        k, labels, modularity = 0, np.zeros(len(points), int), 0.0
    centroids = np.array(
        [points[labels == c].mean(axis=0, dtype=np.float64) for c in range(labels.max() + 1)],
        np.float32,
    )
    blocks = np.array_split(tiles, 1 + len(tiles) // BLOCK_ROWS)
    prototypes = prototypes_of(centroids, axes, orthonormal=not provenance)
    outlying = np.concatenate([locate(centre, axes, centroids, prototypes, b)[1] for b in blocks])
    own = nearest(centroids, points)
    header = AtlasHeader(
        fold=fold,
        origin=origin,
        settings=settings,
        tiles=len(points),
        k=k,
        modularity=modularity,
        agreement=float(np.mean(own == labels)),
        spread=float(np.square(points - centroids[own]).sum(axis=1).mean()),
        reach=float(np.quantile(outlying, _WITHIN_REACH)),
        sites=provenance.sites if provenance else 0,
        labelled=provenance is not None and len(np.unique(provenance.label)) > 1,
        stability=stability,
        stabilities=stabilities,
        fingerprints=sorted(fingerprints),
    )
    return Atlas(header, centre, axes, centroids)


def _centred(tiles: Floats, centre: Floats) -> Iterator[Floats]:
    return (tiles[at : at + BLOCK_ROWS] - centre for at in range(0, len(tiles), BLOCK_ROWS))


def _principal_axes(tiles: Floats, centre: Floats, most: int, shrunk: Floats | None) -> Floats:
    """Those of the tiles once they are shrunk, with that shrinking in them."""
    if tiles.shape[1] <= most:
        return np.asarray(np.eye(tiles.shape[1]) if shrunk is None else shrunk, np.float32)
    scatter = np.zeros((tiles.shape[1],) * 2)
    for block in _centred(tiles, centre):
        scatter += block.T @ block
    scatter = scatter if shrunk is None else shrunk @ scatter @ shrunk
    axes = np.linalg.eigh(scatter).eigenvectors[:, ::-1][:, :most]
    return np.ascontiguousarray(axes if shrunk is None else shrunk @ axes, np.float32)
