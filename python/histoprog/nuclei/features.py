"""The graphs of nuclei, and the table of the paper's nuclear features."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree

from histoprog.formats.arrays import Flags, Floats
from histoprog.nuclei.morphology import (
    DESCRIPTORS,
    HARALICK,
    MOMENTS,
    measure_orientations,
    measure_shapes,
    measure_textures,
)
from histoprog.nuclei.population import (
    Neighbourhood,
    Points,
    Population,
    fan,
    following,
    perimeters,
    summarise,
)

# How close nuclei gather into clusters. Paths are counted in links.


def _measure_clusters(points: Neighbourhood) -> dict[str, Floats]:
    links = points.linked.astype(np.float32)
    degrees = links.sum(axis=1)
    hops = np.where(np.isfinite(points.hops), points.hops, 0)
    sizes = np.bincount(points.clusters)
    others = sizes[points.clusters] - 1
    sizes = sizes[sizes > 0]
    joined = degrees > 0
    eccentricities = hops.max(axis=1)[joined]
    closed = np.vecdot(links @ links, links)
    isolated, ends = np.sum(degrees == 0), np.sum(degrees == 1)
    whole = {
        "edges": degrees.sum() / 2,
        "components": len(sizes),
        "largest_share": sizes.max() / len(degrees),
        "diameter": eccentricities.max(initial=0),
        "transitivity": closed.sum() / max(1, degrees @ (degrees - 1)),
        "isolated_nodes": isolated,
        "isolated_share": isolated / len(degrees),
        "end_nodes": ends,
        "end_share": ends / len(degrees),
        "component_size": sizes.mean(),
    }
    return {
        "degree": degrees,
        "clustering": closed / (degrees * (degrees - 1)).clip(min=1),
        "eccentricity": eccentricities,
        "path_length": hops.sum(axis=1)[joined] / others[joined],
        "edge_length": points.distances[points.linked],
        **{name: np.array([value], float) for name, value in whole.items()},
    }


# How all of a tile's nuclei are laid out: Voronoi, Delaunay, spanning tree and density.

_NEAREST = {f"nearest_{k}": k for k in (3, 5, 7)}
_WITHIN = {f"within_{radius}um": radius for radius in (5, 10, 15, 20, 25)}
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
        **{name: nearest[:, :k].mean(axis=1) for name, k in _NEAREST.items()},
        **{name: (nearest <= radius).sum(axis=1) for name, radius in _WITHIN.items()},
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


# The table of nuclear features, and a tile's vector of them.


class _Group(NamedTuple):
    """Measures that are taken of the same things, and the statistics kept of each."""

    measures: tuple[str, ...]
    statistics: tuple[str, ...]


class _Family(NamedTuple):
    measure: Callable[[Population], dict[str, Floats]]
    groups: list[_Group]


_OUTLINE = (
    *("area", "eccentricity", "solidity", "area_ratio"),
    *("radius_mean_ratio", "radius_min_ratio", "radius_sd", "radius_variance"),
    *("perimeter_ratio", "smoothness", "fractal_dimension", *MOMENTS, *DESCRIPTORS),
)
_WHOLE_GRAPH = (
    *("edges", "components", "component_size", "largest_share", "diameter", "transitivity"),
    *("isolated_nodes", "isolated_share", "end_nodes", "end_share"),
)
_REGULARITY = ("mean", "sd", "min_max", "disorder")

_FAMILIES = {
    "shape": _Family(measure_shapes, [_Group(_OUTLINE, ("mean", "sd", "median", "min_max"))]),
    "orientation": _Family(measure_orientations, [_Group(HARALICK, ("mean", "sd", "range"))]),
    "texture": _Family(
        measure_textures,
        [_Group(HARALICK, ("mean", "sd")), _Group(("haematoxylin",), ("mean", "sd"))],
    ),
    "global_graph": _Family(
        lambda nuclei: measure_layout(nuclei.neighbourhood),
        [
            _Group(("voronoi_area", "voronoi_perimeter"), _REGULARITY),
            _Group(("voronoi_chord",), _REGULARITY),
            _Group(("delaunay_side",), _REGULARITY),
            _Group(("delaunay_area",), _REGULARITY),
            _Group(("tree_edge",), _REGULARITY),
            _Group(("area", "count", "density"), ("value",)),
            _Group((*_NEAREST, *_WITHIN), ("mean", "sd", "disorder")),
        ],
    ),
    "cluster_graph": _Family(
        lambda nuclei: _measure_clusters(nuclei.neighbourhood),
        [
            _Group(("degree", "clustering"), ("mean", "sd", "median")),
            _Group(("eccentricity", "path_length"), ("mean", "sd", "median")),
            _Group(("edge_length",), ("mean", "sd", "skewness", "kurtosis")),
            _Group(_WHOLE_GRAPH, ("value",)),
        ],
    ),
}

FEATURES = tuple(
    f"{name}.{measure}.{statistic}"
    for name, family in _FAMILIES.items()
    for group in family.groups
    for measure in group.measures
    for statistic in group.statistics
)


def describe_nuclei(nuclei: Population) -> Floats:
    """The `FEATURES` of a population of at least ten."""
    values = []
    for family in _FAMILIES.values():
        measured = family.measure(nuclei)
        for group in family.groups:
            rows = np.array([measured[name] for name in group.measures], float)
            values.append(summarise(rows, group.statistics))
    return np.concatenate(values, axis=None, dtype=np.float32)
