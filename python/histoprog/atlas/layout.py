"""Lay a sample of tiles out in two dimensions."""

import warnings

import numpy as np

from histoprog.atlas.composition import nearest, project
from histoprog.atlas.neighbours import exact
from histoprog.formats.arrays import Floats
from histoprog.formats.atlas import Atlas, Umap

_NEIGHBOURS = 30


def two_dimensions(points: Floats, seed: int) -> tuple[list[float], list[float]]:
    """UMAP's x and y; nothing for too few points."""
    if len(points) <= _NEIGHBOURS or points.shape[1] < 2:
        return [], []
    from umap import UMAP

    # Given the neighbours, UMAP need not spend a minute compiling its own search.
    indices, distances = exact(points, _NEIGHBOURS - 1, seed, threads=1)
    known = (
        np.column_stack([np.arange(len(points), dtype=np.int32), indices]),
        np.pad(distances, ((0, 0), (1, 0))),
    )
    layout = UMAP(
        _NEIGHBOURS,
        min_dist=0.3,
        init="pca",
        n_epochs=200,
        random_state=seed,
        n_jobs=1,
        precomputed_knn=known,
        compatibility_layout=True,
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "precomputed_knn")
        places = layout.fit_transform(points.astype(np.float32))
    x, y = np.round(places.astype(float), 3).T.tolist()
    return x, y


def lay_out(atlas: Atlas, tiles: Floats, seed: int) -> Umap:
    points = project(atlas, tiles)
    x, y = two_dimensions(points, seed)
    return Umap(x=x, y=y, cluster=nearest(atlas.centroids, points)[: len(x)].tolist())
