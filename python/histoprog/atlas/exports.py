"""Tiles and compositions as AnnData, for scanpy and squidpy."""

from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from histoprog.atlas.composition import clusters_of
from histoprog.formats.arrays import Floats
from histoprog.formats.atlas import Atlas
from histoprog.formats.cohort import ClusterReview, Specimen
from histoprog.formats.embeddings import Embeddings
from histoprog.formats.files import atomically


def write_compositions(
    path: Path, patients: pd.DataFrame, layers: dict[str, Floats], review: ClusterReview
) -> None:
    """The first layer is X."""
    (_, counts), *others = layers.items()
    numbers = range(counts.shape[1])
    clusters = pd.DataFrame(
        {
            "name": [review.names.get(cluster, "") for cluster in numbers],
            "artefact": [cluster in review.artefacts for cluster in numbers],
        },
        [f"cluster_{cluster}" for cluster in numbers],
    )
    _write(path, AnnData(counts, patients, clusters, layers=dict(others)))


def write_tiles(
    path: Path, specimen: Specimen, tiles: Embeddings, atlas: Atlas, review: ClusterReview
) -> None:
    clusters = review.merged(clusters_of(atlas, tiles))
    titles = [review.title(cluster) for cluster in range(len(atlas.centroids))]
    described = pd.DataFrame(
        specimen.model_dump(include={"slide_id", "patient_id", "cohort"})
        | {
            "cluster": clusters,
            "phenotype": pd.Categorical.from_codes(clusters, titles),
            "artefact": np.isin(clusters, review.artefacts),
        },
        [f"{specimen.slide_id}:{row}" for row in tiles.source_rows()],
    )
    data = AnnData(np.concatenate(list(tiles.blocks())), described)
    if tiles.placed:
        data.obsm["spatial"] = tiles.coords() + tiles.header.corner + (tiles.header.side or 0) / 2
    data.uns["histoprog"] = tiles.header.model_dump_json()
    _write(path, data)


def _write(path: Path, data: AnnData) -> None:
    with atomically(path) as draft:
        data.write_h5ad(draft)
