"""The table of nuclear features, and a tile's vector of them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from histoprog.artefacts.arrays import Floats, Pixels
from histoprog.nuclei.cluster_graph import measure_clusters
from histoprog.nuclei.global_graph import NEAREST, WITHIN, measure_layout
from histoprog.nuclei.haralick import HARALICK
from histoprog.nuclei.orientation import measure_orientations
from histoprog.nuclei.population import Population
from histoprog.nuclei.rescaling import rescale
from histoprog.nuclei.segmentation import segment_density
from histoprog.nuclei.shape import DESCRIPTORS, MOMENTS, measure_shapes
from histoprog.nuclei.stain import haematoxylin, optical_density
from histoprog.nuclei.summaries import summarise
from histoprog.nuclei.texture import measure_textures

FEATURE_MPP = 0.5
"""Texture and the roughness of outlines depend on the size of a pixel, so it is fixed."""
MIN_NUCLEI = 10


class Group(NamedTuple):
    """Measures that are taken of the same things, and the statistics kept of each."""

    measures: tuple[str, ...]
    statistics: tuple[str, ...]


class Family(NamedTuple):
    measure: Callable[[Population], dict[str, Floats]]
    groups: list[Group]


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

FAMILIES = {
    "shape": Family(measure_shapes, [Group(_OUTLINE, ("mean", "sd", "median", "min_max"))]),
    "orientation": Family(measure_orientations, [Group(HARALICK, ("mean", "sd", "range"))]),
    "texture": Family(
        measure_textures,
        [Group(HARALICK, ("mean", "sd")), Group(("haematoxylin",), ("mean", "sd"))],
    ),
    "global_graph": Family(
        lambda nuclei: measure_layout(nuclei.neighbourhood),
        [
            Group(("voronoi_area", "voronoi_perimeter"), _REGULARITY),
            Group(("voronoi_chord",), _REGULARITY),
            Group(("delaunay_side",), _REGULARITY),
            Group(("delaunay_area",), _REGULARITY),
            Group(("tree_edge",), _REGULARITY),
            Group(("area", "count", "density"), ("value",)),
            Group((*NEAREST, *WITHIN), ("mean", "sd", "disorder")),
        ],
    ),
    "cluster_graph": Family(
        lambda nuclei: measure_clusters(nuclei.neighbourhood),
        [
            Group(("degree", "clustering"), ("mean", "sd", "median")),
            Group(("eccentricity", "path_length"), ("mean", "sd", "median")),
            Group(("edge_length",), ("mean", "sd", "skewness", "kurtosis")),
            Group(_WHOLE_GRAPH, ("value",)),
        ],
    ),
}

FEATURES = tuple(
    f"{name}.{measure}.{statistic}"
    for name, family in FAMILIES.items()
    for group in family.groups
    for measure in group.measures
    for statistic in group.statistics
)


def describe_tile(rgb: Pixels, mpp: float) -> Floats | None:
    """The tile's `FEATURES`, or None if it has too few whole nuclei."""
    density = optical_density(rescale(rgb, mpp, FEATURE_MPP))
    mask = segment_density(density, FEATURE_MPP)
    nuclei = Population.inside(mask, haematoxylin(density), FEATURE_MPP)
    return describe_nuclei(nuclei) if nuclei.count >= MIN_NUCLEI else None


def describe_nuclei(nuclei: Population) -> Floats:
    """The `FEATURES` of a population of at least `MIN_NUCLEI`."""
    values = []
    for family in FAMILIES.values():
        measured = family.measure(nuclei)
        for group in family.groups:
            rows = np.array([measured[name] for name in group.measures], float)
            values.append(summarise(rows, group.statistics))
    return np.concatenate(values, axis=None, dtype=np.float32)
