"""Give tiles to the nearest frozen centroid."""

import numpy as np

from histoprog.artefacts.arrays import Floats, Integers
from histoprog.artefacts.atlas import Atlas


def project(atlas: Atlas, features: Floats) -> Floats:
    return np.asarray((features - atlas.centre) @ atlas.axes)


def nearest(centroids: Floats, points: Floats) -> Integers:
    return np.asarray((np.square(centroids).sum(axis=1) - 2 * points @ centroids.T).argmin(axis=1))


def assign(atlas: Atlas, features: Floats) -> Integers:
    return nearest(atlas.centroids, project(atlas, features))
