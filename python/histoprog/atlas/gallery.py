"""The most typical pictured tiles of each cluster."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from histoprog.artefacts.atlas import Atlas
from histoprog.artefacts.crops import Crop
from histoprog.artefacts.embeddings import Embeddings
from histoprog.atlas.assignment import nearest, project

TILES_SHOWN = 8


def classify_crops(atlas: Atlas, embeddings: Embeddings, crops: list[Crop]) -> Iterator[Crop]:
    points = project(atlas, embeddings.rows(np.array([c.caption.row for c in crops], int)))
    clusters = nearest(atlas.centroids, points)
    distances = np.linalg.norm(points - atlas.centroids[clusters], axis=1)
    for crop, cluster, distance in zip(crops, clusters.tolist(), distances.tolist(), strict=True):
        caption = crop.caption.model_copy(update={"cluster": cluster, "distance": distance})
        yield replace(crop, caption=caption)


def most_typical(crops: Iterable[Crop], patients: Mapping[str, str]) -> dict[int, list[Crop]]:
    """Take each patient's nearest tile before anyone's second, so that no patient fills a row."""
    kept: dict[int, list[Crop]] = defaultdict(list)
    for crop in crops:
        cluster = crop.caption.cluster or 0
        candidates = sorted(
            [*kept[cluster], crop], key=lambda c: (c.caption.distance, c.caption.key, c.caption.row)
        )
        owners = [patients[c.caption.key] for c in candidates]
        turns = sorted(range(len(owners)), key=lambda n: owners[:n].count(owners[n]))
        kept[cluster] = [candidates[n] for n in turns[:TILES_SHOWN]]
    return dict(kept)
