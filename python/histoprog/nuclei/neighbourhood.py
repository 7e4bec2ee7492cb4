"""Nuclei as points, and the local graph that links the close ones."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from histoprog.artefacts.arrays import Flags, Floats, Integers
from histoprog.nuclei.outlines import Points

LINK_UM = 15


@dataclass(frozen=True)
class Neighbourhood:
    centres: Points
    width: float
    height: float

    @cached_property
    def distances(self) -> Floats:
        """Between every two nuclei; infinite from one to itself."""
        distances = np.abs(self.centres[:, None] - self.centres)
        np.fill_diagonal(distances, np.inf)
        return np.asarray(distances)

    @cached_property
    def linked(self) -> Flags:
        return self.distances <= LINK_UM

    @cached_property
    def hops(self) -> Floats:
        """The fewest links between every two nuclei; infinite between clusters."""
        return np.asarray(dijkstra(self.graph(self.linked), unweighted=True))

    @cached_property
    def clusters(self) -> Integers:
        """The connected component of each nucleus, named by its first member."""
        return np.asarray(np.isfinite(self.hops).argmax(axis=1))

    def graph(self, edges: Flags) -> csr_array:
        """The chosen pairs, weighted by distance."""
        starts = np.append(0, edges.sum(axis=1).cumsum()).astype(np.int32)
        columns = (np.flatnonzero(edges) % len(edges)).astype(np.int32)
        return csr_array((self.distances[edges], columns, starts), shape=edges.shape)
