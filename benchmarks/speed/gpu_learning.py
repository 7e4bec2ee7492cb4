"""The atlas's search, MIL, DOVER and Barlow Twins on a GPU and on the CPU, from simulated data."""

import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import get_args

import imagecodecs
import numpy as np
import torch
from harness import Row, timed

from histoprog.atlas.device_search import exact_on
from histoprog.atlas.neighbours import exact
from histoprog.cohort.labels import Labels
from histoprog.dover.labeller import WeakLabels
from histoprog.dover.training import train_network
from histoprog.encoders.pretraining import Pretraining
from histoprog.endpoints.classes import ClassEndpoint
from histoprog.formats.embeddings import Embeddings, EmbeddingsHeader, Origin
from histoprog.formats.model import Architecture, MilSettings
from histoprog.formats.pretraining import PretrainSettings, TileSample
from histoprog.formats.regions import RegionSettings
from histoprog.formats.settings import TileSettings
from histoprog.models.bags import Slide, in_memory
from histoprog.models.training import train
from histoprog.simulate.tissue import PATTERNS, render

SEEDS = range(5)


def rows(folder: Path, threads: int, device: str) -> Iterator[Row]:
    """A CPU only tries the code, at a tenth of the size."""
    size = 10 if device == "cuda" else 1
    yield _search(threads, device, 5000 * size)
    bags, tiles = _bags(folder, 20 * size), _tiles()
    trainings = [
        (f"{name}, 8 epochs of 64 bags", "Held-out AUC", partial(_mil, name, bags))
        for name in get_args(Architecture)
    ] + [
        (f"DOVER, {10 * size} steps", "Validation loss", partial(_dover, tiles, 10 * size)),
        (f"Barlow Twins, {9 * size} steps", "Loss", partial(_barlow_twins, folder, tiles, size)),
    ]
    # Training takes one thread of a CPU, as in the pipeline.
    workers, spawn = min(threads, len(SEEDS)), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, spawn, torch.set_num_threads, (1,)) as pool:
        for work, measure, learn in trainings:
            on_cpu = pool.map(partial(timed, learn, "cpu"), SEEDS)
            ours, found = np.transpose([timed(learn, device, seed) for seed in SEEDS])
            theirs, expected = np.transpose(list(on_cpu))
            times = f"{ours.mean():.1f} s", f"{theirs.mean():.1f} s"
            agreement = f"{measure} {_spread(found)} against {_spread(expected)}"
            yield Row(work, "One core", *times, theirs.mean() / ours.mean(), agreement=agreement)


def _spread(values: np.ndarray) -> str:
    return f"{values.mean():.3g} ± {values.std(ddof=1):.2g}"


def _search(threads: int, device: str, tiles: int) -> Row:
    points = np.random.default_rng(0).normal(size=(tiles, 128)).astype(np.float32)
    exact_on(device, points[:300], 250, 0, threads)
    ours, (found, _) = timed(exact_on, device, points, 250, 0, threads)
    theirs, (expected, _) = timed(exact, points, 250, 0, threads)
    shared = np.mean([np.isin(a, b).mean() for a, b in zip(found, expected, strict=True)])
    work, times = f"250 neighbours of {tiles:,} tiles", (f"{ours:.2f} s", f"{theirs:.2f} s")
    return Row(work, f"{threads} cores", *times, theirs / ours, agreement=f"{shared:.3%} the same")


def _bags(folder: Path, tiles: int) -> list[list[Slide]]:
    """In every other bag, a twentieth of the tiles is planted."""
    rng, header = np.random.default_rng(0), EmbeddingsHeader(origin=Origin(width=384))
    features = rng.normal(size=(128, tiles, 384)).astype(np.float32)
    features[1::2, : tiles // 20, :32] += 1
    paths = (folder / f"{row}.h5" for row in range(len(features)))
    files = (Embeddings.write(p, header, [(x, None)]) for p, x in zip(paths, features, strict=True))
    return [[slide] for slide in in_memory(list(map(Slide.of, files)))]


def _mil(architecture: Architecture, bags: list, device: str, seed: int) -> float:
    truth = Labels(np.array(["clear", "planted"] * 32), np.arange(64))
    model, _ = train(
        architecture,
        bags[:64],
        ClassEndpoint("subtype"),
        truth,
        MilSettings(mil_epochs=8, seed=seed),
        device,
    )
    scores = np.array([model(bag)[0][1] for bag in bags[64:]])
    return float(np.mean(scores[1::2, None] > scores[::2]))


def _tiles() -> np.ndarray:
    """Two patterns in turn."""
    kinds = list(PATTERNS)[:2]
    return np.stack([render(kinds[seed % 2], (128, 128), 1, seed) for seed in range(192)])


def _dover(tiles: np.ndarray, steps: int, device: str, seed: int) -> float:
    rows = np.arange(len(tiles))
    labels = WeakLabels(rows >= 0, rows // 8 % 3 == 0, rows % 2 == 0, labeller=None)
    settings = RegionSettings(region_steps=steps, seed=seed)
    return train_network(tiles, labels, rows // 8, settings, True, device).header.validation_loss


def _barlow_twins(folder: Path, tiles: np.ndarray, size: int, device: str, seed: int) -> float:
    """The mean loss of the last sixth of the steps."""
    jpegs = [imagecodecs.jpeg8_encode(tile[:32, :32].copy(), 90) for tile in tiles]
    settings = PretrainSettings(pretrain="timm:resnet18", pretrain_epochs=3 * size, seed=seed)
    precision = "auto" if device == "cuda" else "float32"
    samples = [TileSample(TileSettings(tile_px=32), jpegs)]
    training = Pretraining(settings, precision, samples, device, folder / f"{time.time_ns()}")
    list(training.run(threads=2, save_every=np.inf))
    same, shared = np.mean(training.state.losses[-9 * size // 6 :], axis=0)
    return same + settings.pretrain_lambda * shared
