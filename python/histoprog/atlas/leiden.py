"""Leiden communities that maximise modularity."""

import random
from collections.abc import Callable
from typing import NamedTuple

import igraph
import leidenalg
import numpy as np

from histoprog.artefacts.arrays import Floats, Integers
from histoprog.atlas.graph import Graph

_ITERATIONS = 2


class Network(NamedTuple):
    """A graph as igraph holds it. The `Graph` can then be freed, before Leiden's peak of memory."""

    edges: igraph.Graph
    weights: Floats


def network_of(graph: Graph) -> Network:
    # igraph would turn an array into one list of Python integers, which triples the peak memory.
    pairs = zip(graph.sources.data, graph.targets.data, strict=True)
    return Network(igraph.Graph(graph.vertices, pairs), graph.weights)


def _by_igraph(network: Network, resolution: float, seed: int) -> list[int]:
    igraph.set_random_number_generator(random.Random(seed))
    found = network.edges.community_leiden(
        "modularity", weights=network.weights.data, resolution=resolution, n_iterations=_ITERATIONS
    )
    return list(found.membership)


def _by_leidenalg(network: Network, resolution: float, seed: int) -> list[int]:
    found = leidenalg.find_partition(
        network.edges,
        leidenalg.RBConfigurationVertexPartition,
        weights=network.weights.tolist(),
        resolution_parameter=resolution,
        n_iterations=_ITERATIONS,
        seed=seed,
    )
    return list(found.membership)


METHODS: dict[str, Callable[[Network, float, int], list[int]]] = {
    "igraph": _by_igraph,
    "leidenalg": _by_leidenalg,
}


def communities(
    network: Network, method: str, resolution: float, seed: int
) -> tuple[Integers, float]:
    """Return each tile's community, numbered from the largest, and their modularity."""
    found = METHODS[method](network, resolution, seed)
    by_size = np.argsort(-np.bincount(found), kind="stable")
    return np.argsort(by_size)[found], network.edges.modularity(
        found, network.weights.data, resolution
    )
