"""What the search through shortlists loses on real embeddings, against the exact search.

    python benchmarks/shortlists.py FOLDER

FOLDER holds a .npy of embeddings for each slide. Each shortlist is a fifth of the tiles, as it is
at 250,000, however few there are. Every partition is judged on the exact graph.
"""

from pathlib import Path

import numpy as np
import typer
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

from histoprog.atlas.discovery import communities, fuzzy_graph, network_of
from histoprog.atlas.neighbours import exact, shortlisted
from histoprog.formats.settings import AtlasSettings


def main(folder: Path, seeds: int = 3, threads: int = 1):
    settings = AtlasSettings(atlas_k=250, resolution=3)
    tiles = np.concatenate([np.load(path) for path in sorted(folder.glob("*.npy"))], dtype="f")
    points = PCA(min(settings.atlas_dimensions, tiles.shape[1])).fit_transform(tiles)
    true = exact(points, settings.atlas_k, 0, threads)
    found = shortlisted(points, settings.atlas_k, 0, threads, fewest=0)
    recall = np.mean([np.isin(*pair) for pair in zip(true[0], found[0], strict=True)])
    print(f"{len(points):,} tiles: shortlists find {recall:.2%} of the exact neighbours")
    networks = {
        "exact": network_of(fuzzy_graph(*true)),
        "shortlists": network_of(fuzzy_graph(*found)),
    }
    judge, first = networks["exact"], None
    for name, network in networks.items():
        for seed in range(seeds):
            labels = communities(network, settings.leiden, settings.resolution, seed)[0].tolist()
            first = first or labels
            modularity = judge.edges.modularity(labels, judge.weights.data, settings.resolution)
            ari = adjusted_rand_score(first, labels)
            print(f"{name}, seed {seed}: modularity {modularity:.4f}, ARI to the first {ari:.2f}")


if __name__ == "__main__":
    typer.run(main)
