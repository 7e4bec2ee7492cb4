"""The neighbour graph, weighted as UMAP weights it."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from histoprog.artefacts.arrays import Floats, Integers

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
