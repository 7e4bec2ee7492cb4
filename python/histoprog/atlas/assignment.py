"""Give tiles to the nearest frozen centroid."""

import numpy as np

from histoprog.artefacts.arrays import Floats, Integers
from histoprog.artefacts.atlas import Atlas
from histoprog.artefacts.embeddings import Embeddings
from histoprog.artefacts.profiles import Profile


def project(atlas: Atlas, features: Floats) -> Floats:
    return np.asarray((features - atlas.centre) @ atlas.axes)


def nearest(centroids: Floats, points: Floats) -> Integers:
    return np.asarray((np.square(centroids).sum(axis=1) - 2 * points @ centroids.T).argmin(axis=1))


def assign(atlas: Atlas, features: Floats) -> Integers:
    return nearest(atlas.centroids, project(atlas, features))


def profile(embeddings: Embeddings, atlases: list[Atlas]) -> Profile:
    """Read a specimen once, for every fold's atlas."""
    total = np.zeros(embeddings.header.origin.width)
    counts: dict[str, Integers] = {a.digest: np.zeros(len(a.centroids), np.int64) for a in atlases}
    for block in embeddings.blocks():
        total += block.sum(axis=0, dtype=np.float64)
        for digest, atlas in {a.digest: a for a in atlases}.items():
            counts[digest] += np.bincount(assign(atlas, block), minlength=len(atlas.centroids))
    return Profile(embeddings.header.origin, embeddings.tiles, total, counts)
