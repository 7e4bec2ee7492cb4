"""From slide files to feature files with a ViT-L of random weights, beside that encoder alone.

It needs none of the project's large libraries but torch, timm, h5py, tifffile and OpenCV.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import torch
from harness import Row
from made_slides import MPP, make_slide, noise
from networks import LEAST_COSINE, centred_cosines, write_random_vit

from histoprog.artefacts.embeddings import Embeddings
from histoprog.artefacts.encoder import EncoderSettings
from histoprog.artefacts.mask import QcSettings
from histoprog.artefacts.settings import TileSettings
from histoprog.artefacts.status import SlideStatus
from histoprog.artefacts.tiles import Tiles, TilesHeader
from histoprog.encoders.embedding import BATCH_TILES, Embedder
from histoprog.encoders.network import Encoder
from histoprog.slides.reader import open_slide

TARGET = 0.8
# As for UNI: the GPU resizes them to 224 px.
TILING = TileSettings(tile_mpp=0.5, tile_px=256)
SIDE = round(TILING.tile_um / MPP)


def rows(folder: Path, threads: int, quick: bool = False) -> Iterator[Row]:
    """`quick` tries the same code on any machine, with one block of the 24 and a few tiles."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu" and not quick:
        return
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    across, slides, depth = (4, 2, 1) if quick else (64, 8, 24)
    slide = make_slide(folder, across * SIDE, across * SIDE, full=True, content=noise)
    coords = SIDE * np.array(list(np.ndindex(across, across)))[:, ::-1]
    tiles = Tiles(TilesHeader(qc=QcSettings(), tiling=TILING, side=SIDE), coords)
    weights = write_random_vit(folder / "vit", depth=depth)
    encoder = Encoder(EncoderSettings(encoder="local"), weights, device)
    count = slides * len(coords)

    start = time.thread_time()
    batch = _read(slide, coords[: 4 * BATCH_TILES[device]])[: BATCH_TILES[device]]
    reading = len(coords[: 4 * len(batch)]) / (time.thread_time() - start)
    alone, expected = _alone(encoder, batch, count // len(batch) // 2, threads)

    def embed(number: int) -> None:
        status = SlideStatus(status="ok", mpp=MPP)
        embedder.embed(str(number), slide, tiles, status, folder / f"{number}.h5")

    start = time.perf_counter()
    with closing(Embedder(encoder, threads)) as embedder, ThreadPoolExecutor(threads) as pool:
        list(pool.map(embed, range(slides)))
    rate = count / (time.perf_counter() - start)
    found = Embeddings.read(folder / f"{slides - 1}.h5").rows(np.arange(len(batch)))
    cosine = centred_cosines(found, expected).min()
    name = torch.cuda.get_device_name() if device == "cuda" else "a CPU"
    yield Row(
        f"{count:,} tiles to features with {depth} of a ViT-L's 24 blocks, "
        f"in {encoder.precision} on {name}",
        "The encoder alone, on tiles already on the device",
        f"{rate:.0f} tiles/s on {threads} threads, of which each can read {reading:.0f}",
        f"{alone:.0f} tiles/s",
        rate / alone,
        *(
            ("", None)
            if quick
            else (f"{TARGET}", rate >= TARGET * alone and cosine >= LEAST_COSINE)
        ),
        f"Centred cosine at least {cosine:.4f}",
    )


def _read(path: Path, coords: np.ndarray) -> np.ndarray:
    with open_slide(path) as slide:
        size = TILING.tile_px, TILING.tile_px
        return np.stack([slide.read((x, y, SIDE, SIDE), size) for x, y in coords.tolist()])


def _alone(
    encoder: Encoder, batch: np.ndarray, repeats: int, threads: int
) -> tuple[float, np.ndarray]:
    """The rate after a first batch, and the embeddings. Fetching the last waits for them all."""
    there = torch.from_numpy(batch).to(encoder.device)
    encoder.on_device(there).cpu()
    start = time.perf_counter()
    with ThreadPoolExecutor(threads if encoder.device == "cpu" else 1) as pool:
        features = list(pool.map(encoder.on_device, [there] * repeats))[-1].cpu().numpy()
    return repeats * len(batch) / (time.perf_counter() - start), features


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=min(16, os.cpu_count()))
    parser.add_argument("--quick", action="store_true", help="a trial that needs no GPU")
    told = parser.parse_args()
    if not (told.quick or torch.cuda.is_available()):
        parser.exit(1, "torch sees no GPU. For a trial without one: make bench-gpu FLAGS=--quick\n")
    with tempfile.TemporaryDirectory() as scratch:
        print(*rows(Path(scratch), told.threads, told.quick))
