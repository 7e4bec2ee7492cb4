"""Time an atlas's graph and Leiden beside scanpy's, and at the paper's 250,000 tiles."""

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated
from unittest import mock

import numpy as np
import typer
from harness import HERE, Row, peer, print_rows, report_of

from histoprog.atlas import discovery, neighbours
from histoprog.formats.embeddings import Origin
from histoprog.formats.settings import AtlasSettings

WIDTH, PATTERNS = 128, 30
BESIDE_SCANPY, LARGEST = (25_000, 50_000), 250_000
TIMES, MODULARITY_GAP, MOST_GROWTH, MOST_GB = 12, 0.005, 25, 5
CHECKED_TILES = 200


def embeddings(tiles: int) -> np.ndarray:
    """Overlapping patterns of unequal size, each with axes of its own and a decaying spectrum.

    The overlap gives about the modularity that real embeddings of kidney tumours do.
    """
    rng, ranks = np.random.default_rng(0), np.arange(1, WIDTH + 1)
    shares = rng.dirichlet(np.full(PATTERNS, 1.5))
    centres = 0.45 * rng.normal(size=(PATTERNS, WIDTH))
    axes = rng.normal(size=(PATTERNS, WIDTH, WIDTH)) * ranks[:, None] ** -0.9
    each = zip(centres, axes, rng.multinomial(tiles, shares), strict=True)
    parts = [centre + rng.normal(size=(size, WIDTH)) @ own for centre, own, size in each]
    return rng.permutation((np.concatenate(parts) * ranks**-0.5).astype(np.float32))


def recall(tiles: np.ndarray, found: np.ndarray) -> float:
    """Of the neighbours `found` for the first tiles, against distances in double precision."""
    tiles = tiles.astype(float)
    squares, hits = np.square(tiles).sum(axis=1), []
    for tile, own in enumerate(found):
        remoteness = squares - 2 * (tiles @ tiles[tile])
        hits.append(np.isin(own, np.argpartition(remoteness, len(own))[: len(own) + 1]))
    return float(np.mean(hits))


def cluster(size: int, threads: int, out: Path) -> dict:
    """Make an atlas as the stage does, and keep on the way what an atlas does not."""
    tiles, settings, kept = embeddings(size), AtlasSettings(atlas_k=250, resolution=3), {}

    def search(*arguments):
        found = neighbours.SEARCHES[settings.neighbours](*arguments)
        kept["neighbours"] = found[0][:CHECKED_TILES].copy()
        return found

    communities = discovery.communities

    def recorded(*arguments):
        kept["labels"], modularity = communities(*arguments)
        return kept["labels"], modularity

    with mock.patch.object(discovery, "communities", recorded):
        start = time.perf_counter()
        atlas = discovery.discover(tiles, Origin(width=WIDTH), "1", settings, threads, (), search)
        seconds = time.perf_counter() - start
    np.savez(out, tiles=tiles, labels=kept["labels"], k=atlas.header.k)
    return {"seconds": seconds, "k": atlas.header.k, "recall": recall(tiles, kept["neighbours"])}


def ours(size: int, threads: int, out: Path) -> dict:
    """`histoprog` keeps the libraries on one thread, and shares out the work itself."""
    options = ["--child", out, "--tiles", str(size), "--threads", str(threads)]
    return report_of([sys.executable, __file__, *options], threads=1)


def rows(folder: Path, threads: int, sizes=BESIDE_SCANPY, largest=LARGEST) -> Iterator[Row]:
    samples = {size: folder / f"graph_{size}.npz" for size in sizes}
    own = {size: ours(size, threads, path) for size, path in samples.items()}
    script = [peer("scanpy"), HERE / "peers" / "scanpy_leiden.py", str(threads)]
    scanpy = report_of([*script, *samples.values()], threads)
    for size, path in samples.items():
        for flavour in ("leidenalg", "igraph"):
            yield beside_scanpy(size, own[size], flavour, scanpy[str(path)])
    small, large = own[sizes[0]], ours(largest, threads, folder / "graph_largest.npz")
    growth = large["seconds"] / small["seconds"]
    yield Row(
        f"Graph and Leiden, {largest:,} tiles, k = {large['k']}",
        f"The run at {sizes[0]:,}",
        f"{large['seconds']:.0f} s, {large['gigabytes']:.1f} GB",
        f"{small['seconds']:.1f} s, {small['gigabytes']:.1f} GB",
        growth,
        f"At most {MOST_GROWTH} times, under {MOST_GB} GB",
        growth <= MOST_GROWTH and large["gigabytes"] < MOST_GB,
        f"{large['recall']:.1%} of the exact neighbours of {CHECKED_TILES} tiles",
    )


def beside_scanpy(size: int, own: dict, flavour: str, scanpy: dict) -> Row:
    theirs, modularity = scanpy[flavour], scanpy["our_modularity"]
    ratio = (theirs["graph"] + theirs["leiden"]) / own["seconds"]
    met = ratio >= TIMES and modularity >= theirs["modularity"] - MODULARITY_GAP
    judged = flavour == "leidenalg"
    return Row(
        f"Graph and Leiden, {size:,} tiles, k = {own['k']}",
        f"scanpy with {flavour}",
        f"{own['seconds']:.1f} s",
        f"{theirs['graph']:.0f} s + {theirs['leiden']:.0f} s",
        ratio,
        f"{TIMES} times, at modularity within {MODULARITY_GAP}" if judged else "",
        met if judged else None,
        f"Modularity {modularity:.4f} against {theirs['modularity']:.4f}",
    )


def main(
    threads: int = 2,
    quick: bool = False,
    child: Annotated[Path | None, typer.Option(hidden=True)] = None,
    tiles: int = typer.Option(0, hidden=True),
) -> None:
    if child:
        print(json.dumps(cluster(tiles, threads, child)))
        return
    sizes = ((8200,), 12_500) if quick else (BESIDE_SCANPY, LARGEST)
    print_rows(rows, threads, *sizes)


if __name__ == "__main__":
    typer.run(main)
