"""Cluster each saved sample with scanpy, and judge its partitions and ours on its own graph.

python scanpy_leiden.py THREADS SAMPLE.npz ...

leidenalg iterates until nothing moves, as HPL leaves it to.
"""

import json
import sys
import time
import warnings

import numpy as np
import scanpy as sc
from sknetwork.clustering import get_modularity

RESOLUTION = 3
FLAVOURS = {"leidenalg": {}, "igraph": {"n_iterations": 2, "directed": False}}
# scanpy searches exactly below this size, and would leave pynndescent uncompiled.
WARM_UP_TILES = 8192


def seconds(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def link(data, k):
    # scanpy counts a tile among its own neighbours.
    sc.pp.neighbors(data, n_neighbors=k + 1, use_rep="X")


def compare(sample):
    data = sc.AnnData(sample["tiles"])
    linking = seconds(link, data, int(sample["k"]))

    def modularity(labels):
        return get_modularity(data.obsp["connectivities"], labels, resolution=RESOLUTION)

    found = {"our_modularity": modularity(sample["labels"])}
    for flavour, options in FLAVOURS.items():
        parting = seconds(sc.tl.leiden, data, resolution=RESOLUTION, flavor=flavour, **options)
        labels = data.obs["leiden"].to_numpy().astype(int)
        found[flavour] = {"graph": linking, "leiden": parting, "modularity": modularity(labels)}
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    sc.settings.n_jobs, paths = int(sys.argv[1]), sys.argv[2:]
    small = sc.AnnData(np.load(paths[0])["tiles"][:WARM_UP_TILES].copy())
    link(small, 15)
    for flavour, options in FLAVOURS.items():
        sc.tl.leiden(small, flavor=flavour, **options | {"n_iterations": 1})
    print(json.dumps({path: compare(np.load(path)) for path in paths}))
