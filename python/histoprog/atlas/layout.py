"""Lay a sample of tiles out in two dimensions."""

import numpy as np

from histoprog.artefacts.arrays import Floats
from histoprog.artefacts.atlas import Atlas, Umap
from histoprog.atlas.assignment import nearest, project

_NEIGHBOURS = 30


def lay_out(atlas: Atlas, tiles: Floats, seed: int) -> Umap:
    if len(tiles) <= _NEIGHBOURS:
        return Umap(x=[], y=[], cluster=[])
    from umap import UMAP

    points = project(atlas, tiles)
    layout = UMAP(_NEIGHBOURS, min_dist=0.3, init="pca", n_epochs=200, random_state=seed, n_jobs=1)
    x, y = np.round(layout.fit_transform(points).astype(float), 3).T.tolist()
    return Umap(x=x, y=y, cluster=nearest(atlas.centroids, points).tolist())
