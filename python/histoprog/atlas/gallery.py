"""An atlas as people are shown it: each cluster's gallery, and a UMAP of tiles."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from histoprog.atlas.composition import nearest, project
from histoprog.atlas.neighbours import exact
from histoprog.formats.arrays import Floats
from histoprog.formats.atlas import Atlas, Umap
from histoprog.formats.embeddings import Embeddings
from histoprog.formats.pictures import Caption, Crop
from histoprog.seeding import generator

# The typical pictured tiles of each cluster, borderline ones and random ones.

_TILES_SHOWN = 8


def classify_crops(
    atlas: Atlas, embeddings: Embeddings, crops: list[Crop], plane: tuple[int, int]
) -> Iterator[Crop]:
    """Leave out the pictures of tiles that have been dropped since."""
    rows = {source: row for row, source in enumerate(embeddings.source_rows().tolist())}
    crops = [crop for crop in crops if crop.caption.row in rows]
    points = project(atlas, embeddings.rows(np.array([rows[c.caption.row] for c in crops], int)))
    clusters, corners = nearest(atlas.centroids, points).tolist(), embeddings.coords()
    side, mpp = embeddings.header.side or 0, embeddings.header.slide_mpp or 0
    for crop, point, cluster in zip(crops, points, clusters, strict=True):
        distances = np.linalg.norm(point - atlas.centroids, axis=1)
        distance, distances[cluster] = float(distances[cluster]), np.inf
        known = {
            "cluster": cluster,
            "distance": distance,
            "neighbour": int(distances.argmin()),
            "doubt": distance / max(float(distances.min()), 1e-30),
            "side_um": side * mpp,
            "place": (*corners[rows[crop.caption.row]].tolist(), side),
            "plane": plane,
        }
        yield replace(crop, caption=crop.caption.model_copy(update=known))


def typical(crops: list[Crop], patients: Mapping[str, str]) -> dict[int, list[Crop]]:
    return _first(crops, patients, lambda caption: caption.distance or 0)


def borderline(crops: list[Crop], patients: Mapping[str, str]) -> dict[int, list[Crop]]:
    return _first(crops, patients, lambda caption: -caption.doubt)


def at_random(crops: list[Crop], patients: Mapping[str, str]) -> dict[int, list[Crop]]:
    return _first(crops, patients, lambda c: generator(0, "gallery", c.key, str(c.row)).random())


def shortlist(crops: list[Crop], patients: Mapping[str, str]) -> list[Crop]:
    """Those of one batch that any choice could take from the whole cohort."""
    choices = typical, borderline, at_random
    rows = (row for choose in choices for row in choose(crops, patients).values())
    return list(dict.fromkeys(crop for row in rows for crop in row))


def _first(
    crops: list[Crop], patients: Mapping[str, str], rank: Callable[[Caption], float]
) -> dict[int, list[Crop]]:
    """Take each patient's first tile before anyone's second, so that no patient fills a row."""
    turns: dict[int, list[tuple[int, Crop]]] = defaultdict(list)
    taken = Counter[tuple[int, str]]()
    for crop in sorted(crops, key=lambda c: (rank(c.caption), c.caption.key, c.caption.row)):
        cluster, patient = crop.caption.cluster or 0, patients[crop.caption.key]
        turns[cluster].append((taken[cluster, patient], crop))
        taken[cluster, patient] += 1
    return {
        cluster: [crop for _, crop in sorted(own, key=lambda turn: turn[0])[:_TILES_SHOWN]]
        for cluster, own in sorted(turns.items())
    }


# A sample of tiles in two dimensions.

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
