"""Leiden communities that maximise modularity."""

import random
from collections.abc import Callable

import igraph
import leidenalg
import numpy as np

from histoprog.artefacts.arrays import Floats, Integers
from histoprog.atlas.graph import Graph

_ITERATIONS = 2


def _by_igraph(graph: igraph.Graph, weights: Floats, resolution: float, seed: int) -> list[int]:
    igraph.set_random_number_generator(random.Random(seed))
    found = graph.community_leiden(
        "modularity", weights=weights, resolution=resolution, n_iterations=_ITERATIONS
    )
    return list(found.membership)


def _by_leidenalg(graph: igraph.Graph, weights: Floats, resolution: float, seed: int) -> list[int]:
    found = leidenalg.find_partition(
        graph,
        leidenalg.RBConfigurationVertexPartition,
        weights=weights.tolist(),
        resolution_parameter=resolution,
        n_iterations=_ITERATIONS,
        seed=seed,
    )
    return list(found.membership)


METHODS: dict[str, Callable[[igraph.Graph, Floats, float, int], list[int]]] = {
    "igraph": _by_igraph,
    "leidenalg": _by_leidenalg,
}


def communities(graph: Graph, method: str, resolution: float, seed: int) -> tuple[Integers, float]:
    """Return each tile's community, numbered from the largest, and their modularity."""
    # igraph would turn an array into one list of Python integers, which triples the peak memory.
    network = igraph.Graph(graph.vertices, zip(graph.sources.data, graph.targets.data, strict=True))
    found = METHODS[method](network, graph.weights, resolution, seed)
    by_size = np.argsort(-np.bincount(found), kind="stable")
    return np.argsort(by_size)[found], network.modularity(found, graph.weights, resolution)
