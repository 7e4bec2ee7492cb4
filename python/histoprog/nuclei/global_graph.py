"""How all of a tile's nuclei are laid out: Voronoi, Delaunay, spanning tree and density."""

import cv2
import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree

from histoprog.artefacts.arrays import Flags, Floats
from histoprog.nuclei.neighbourhood import Neighbourhood
from histoprog.nuclei.outlines import Points, fan, following, perimeters

NEAREST = {f"nearest_{k}": k for k in (3, 5, 7)}
WITHIN = {f"within_{radius}um": radius for radius in (5, 10, 15, 20, 25)}
_SAME_POINT_UM = 0.01


def measure_layout(points: Neighbourhood) -> dict[str, Floats]:
    # Unlike Qhull, this accepts nuclei that all lie on a line.
    mesh = cv2.Subdiv2D((0, 0, int(points.width) + 1, int(points.height) + 1))
    mesh.insert(points.centres.astype(np.complex64).view(np.float32).reshape(-1, 2).tolist())
    cells, chords = _voronoi(mesh, points)
    triangles = np.asarray(mesh.getTriangleList(), float).reshape(-1, 6).view(complex)
    cell_areas = np.abs(fan(cells).sum(axis=1))
    count = len(points.centres)
    nearest = np.sort(points.distances, axis=1)
    return {
        "voronoi_area": cell_areas,
        "voronoi_perimeter": perimeters(cells),
        "voronoi_chord": chords,
        "delaunay_side": np.abs(following(triangles) - triangles).ravel(),
        "delaunay_area": np.abs(fan(triangles).sum(axis=1)),
        "tree_edge": minimum_spanning_tree(points.graph(_tree_candidates(points, mesh))).data,
        "area": cell_areas.sum(keepdims=True),
        "count": np.array([count], float),
        "density": np.array([count / (points.width * points.height)]),
        **{name: nearest[:, :k].mean(axis=1) for name, k in NEAREST.items()},
        **{name: (nearest <= radius).sum(axis=1) for name, radius in WITHIN.items()},
    }


def _voronoi(mesh: cv2.Subdiv2D, points: Neighbourhood) -> tuple[Points, Floats]:
    """The cells that lie inside the tile, padded with their last corner, and all their chords."""
    facets, _ = mesh.getVoronoiFacetList([])
    sizes = np.array([len(facet) for facet in facets])[:, None]
    corners = np.concatenate(facets).reshape(-1, 2) @ np.array([1, 1j])
    cells = corners[sizes.cumsum(axis=0) - sizes + np.minimum(np.arange(sizes.max()), sizes - 1)]
    inside = (cells.real >= 0) & (cells.real <= points.width)
    inside &= (cells.imag >= 0) & (cells.imag <= points.height)
    cells = cells[inside.all(axis=1)]

    distinct = np.abs(following(cells) - cells) > _SAME_POINT_UM
    order = np.arange(cells.shape[1])
    pairs = distinct[:, :, None] & distinct[:, None] & (order[:, None] < order)
    return cells, np.abs((cells[:, :, None] - cells[:, None])[pairs])


def _tree_candidates(points: Neighbourhood, mesh: cv2.Subdiv2D) -> Flags:
    """The Delaunay edges, among which a minimum spanning tree always lies."""
    centres = points.centres.astype(np.complex64)
    ends = np.asarray(mesh.getEdgeList(), np.float32).reshape(-1, 4).view(np.complex64)
    order = np.argsort(centres)
    nuclei = order[np.searchsorted(centres[order], ends).clip(max=len(order) - 1)]
    # The mesh also has edges to three corners of its own, far outside the tile.
    first, second = nuclei[(centres[nuclei] == ends).all(axis=1)].T
    edges = np.zeros(points.distances.shape, bool)
    edges[first, second] = True
    return edges
