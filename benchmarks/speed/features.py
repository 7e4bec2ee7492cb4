"""From slides to features at the default settings, QC included, beside the peers.

Rates leave out the start-up of every side, which a cohort pays once for many slides.
"""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
import typer
from fidelity import fidelity, read_tiles
from harness import Row, print_rows
from made_slides import make_slide
from networks import centred_cosines
from rivals import RIVALS, Extraction, run_rival
from slide_stages import Batch, converted_weights, run_batch

from histoprog.encoders.encoder import BATCH_TILES, Encoder
from histoprog.formats.embeddings import EncoderSettings

# A slide's width in pixels, for ten seconds of our work: start-up varies by half a second.
WIDTHS = {"resnet18": 80_000, "dinov2-small": 52_000}
NAMES = {"resnet18": "ResNet-18", "dinov2-small": "DINOv2-small"}
COMPARED_TILES = 16
LEAST_PEER_COSINE = 0.8
"""The median. TIAToolbox's tiles lie 0.6 px from OpenSlide's, which costs ResNet-18 about 0.1."""


def rows(folder: Path, threads: int, quick: bool = False) -> Iterator[Row]:
    """There is a slide for each thread."""
    for name, width in WIDTHS.items():
        converted_weights(folder, name)
        yield from _rows(folder, name, 9600 if quick else width, threads)


def _rows(folder: Path, name: str, width: int, threads: int) -> Iterator[Row]:
    weights, work = folder / name, f"Slides to features, {NAMES[name]}"
    encoder = Encoder(EncoderSettings(encoder=name), weights, threads=threads)
    slides = [make_slide(folder, width, width * 4 // 5, seed) for seed in range(threads)]
    # An empty batch goes first, so that the libraries are read from disk before either is timed.
    _, batch, empty = (run_batch(folder, each, name, weights, threads) for each in ([], slides, []))
    whole, first = sum(batch.seconds.values()), slides[0]
    ours, our_text = _speed(batch.tiles, whole - sum(empty.seconds.values()), whole)
    bare = batch.tiles / (batch.seconds["embed"] - empty.seconds["embed"])
    our_text += f"; {bare:.1f} without QC and tiling"

    for rival in RIVALS:
        found = run_rival(rival, folder, slides, weights, threads)
        theirs, their_text = _speed(found.tiles, found.seconds, found.whole_seconds)
        agrees, agreement = _agreement(found, batch, first, encoder)
        beside, target = f"{rival} at its best", ("2", ours >= 2 * theirs and agrees)
        yield Row(work, beside, our_text, their_text, ours / theirs, *target, agreement)

    alone = _alone(encoder, read_tiles(first, batch.embeddings[0].coords()[:8]), ours, threads)
    yield Row(
        f"{work}, {batch.tissue_cm2 / threads:.2f} cm² of tissue a slide",
        "Our encoder alone, on tiles in memory",
        our_text,
        f"{alone:.1f} tiles/s",
        ours / alone,
        "0.8",
        ours >= 0.8 * alone,
        f"A tile's features take {batch.bytes_in('features') / batch.tiles:,.0f} bytes",
    )
    yield fidelity(NAMES[name], weights, first, batch.embeddings[0])


def _speed(tiles: int, seconds: float, whole: float) -> tuple[float, str]:
    rate = tiles / seconds
    return rate, f"{rate:.1f} tiles/s ({tiles:,} in {whole:.0f} s with start-up)"


def _agreement(found: Extraction, ours: Batch, slide: Path, encoder: Encoder) -> tuple[bool, str]:
    """Each tool lays its own grid, so we embed some of the peer's tiles, where it put them."""
    kept = ours.embeddings[0]
    distances = np.abs(kept.coords()[:, None] - found.coords).max(axis=2)
    covered = np.mean(distances.min(axis=1) <= kept.header.side / 2 + 1)
    chosen = np.unique(distances.argmin(axis=1))
    chosen = chosen[:: -(-len(chosen) // COMPARED_TILES)]
    same_tiles = encoder(read_tiles(slide, found.coords[chosen]))
    cosine = np.median(centred_cosines(found.features[chosen], same_tiles))
    text = (
        f"Its tiles cover the centres of {covered:.0%} of ours; median centred cosine {cosine:.3f}"
    )
    return bool(covered >= 0.8 and cosine >= LEAST_PEER_COSINE), text


def _alone(encoder: Encoder, tiles: np.ndarray, guess: float, threads: int) -> float:
    """Tiles a second, over about 3 seconds, shared among the threads as `embed` shares them."""
    batch = np.resize(tiles, (BATCH_TILES["cpu"], *tiles.shape[1:]))
    count = threads * max(1, round(3 * guess / len(batch) / threads))
    with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        list(pool.map(encoder, [batch] * threads))
        start = time.perf_counter()
        list(pool.map(encoder, [batch] * count))
        return count * len(batch) / (time.perf_counter() - start)


def main(threads: int = 2, quick: bool = False) -> None:
    print_rows(rows, threads, quick)


if __name__ == "__main__":
    typer.run(main)
