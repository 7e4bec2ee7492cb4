"""How close nuclei gather into clusters. Paths are counted in links."""

import numpy as np

from histoprog.artefacts.arrays import Floats
from histoprog.nuclei.neighbourhood import Neighbourhood


def measure_clusters(points: Neighbourhood) -> dict[str, Floats]:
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
