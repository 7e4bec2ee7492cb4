"""On a GPU: from slides to features with networks of random weights, and what is learned there.

It needs none of the project's large libraries but torch, timm, h5py, tifffile, SciPy and OpenCV.
"""

import argparse
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import cv2
import gpu_learning
import numpy as np
import torch
from harness import Row, print_rows, timed
from made_slides import MPP, make_slide
from networks import centred_cosines, write_random_vit
from openslide import OpenSlide
from safetensors.torch import load_file
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from histoprog.encoders.embedding import Embedder
from histoprog.encoders.encoder import BATCH_TILES, Encoder, autocast
from histoprog.encoders.network import prepare, untrained
from histoprog.encoders.table import WEIGHTS
from histoprog.formats.embeddings import Embeddings, EncoderSettings
from histoprog.formats.masks import QcSettings, SlideStatus, Tiles, TilesHeader
from histoprog.formats.settings import TileSettings
from histoprog.slides.reader import open_slide

# As for UNI: the GPU resizes them to 224 px.
TILING = TileSettings(tile_mpp=0.5, tile_px=256)
SIDE = round(TILING.tile_um / MPP)
# Each with its number of slides.
NETWORKS = {"ViT-L": ("vit_large_patch16_224", 6), "ViT-g": ("vit_giant_patch14_reg4_dinov2", 4)}


def rows(folder: Path, name: str, threads: int, device: str) -> Iterator[Row]:
    """A CPU only tries the code, with one block and a few tiles."""
    architecture, slides = NETWORKS[name]
    across, sizes = (64, {}) if device == "cuda" else (3, {"depth": 1})
    slide = make_slide(folder, across * SIDE, across * SIDE, full=True)
    coords = SIDE * np.array(list(np.ndindex(across, across)))[:, ::-1]
    tiles = Tiles(TilesHeader(qc=QcSettings(), tiling=TILING, side=SIDE), coords)
    with torch.device(device):
        weights = write_random_vit(folder / "vit", architecture, init_values=0.5, **sizes)
    count = slides * len(coords)

    def embed(number: int) -> None:
        status = SlideStatus(status="ok", mpp=MPP)
        embedder.embed(str(number), slide, tiles, status, folder / f"{number}.h5")

    with open_slide(slide) as opened:
        boxes = [(x, y, SIDE, SIDE) for x, y in coords[: BATCH_TILES[device]].tolist()]
        batch = np.stack([opened.read(box, (TILING.tile_px,) * 2) for box in boxes])
    start = time.perf_counter()
    encoder = Encoder(EncoderSettings(encoder="local"), weights, device)
    with closing(Embedder(encoder, threads)) as embedder, ThreadPoolExecutor(threads) as pool:
        loading = time.perf_counter() - start
        compiling, _ = timed(encoder, batch)
        rate = count / timed(lambda: list(pool.map(embed, range(slides))))[0]

    with torch.device(device):
        network = untrained(encoder.row).eval().requires_grad_(False)
    network.load_state_dict(load_file(weights / WEIGHTS))
    pixels = prepare(torch.from_numpy(batch).to(device).permute(0, 3, 1, 2).float(), encoder.row)
    found = Embeddings.read(folder / f"{slides - 1}.h5").rows(np.arange(len(batch)))
    cosine = centred_cosines(found, network(pixels).cpu().numpy()).min()
    patches = Patches(slide, np.tile(coords, (slides, 1)), encoder)
    with torch.no_grad(), autocast(encoder.precision, device):
        theirs = count / timed(_plain_loop, network, patches, threads, device)[0]
        compiled = torch.compile(network, disable=device == "cpu")
        compiled(pixels).cpu()
        seconds, _ = timed(lambda: [compiled(pixels) for _ in range(30)][-1].cpu())
    alone = 30 * len(pixels) / seconds
    work = f"{name}, {count:,} tiles in {encoder.precision} on {threads} cores"
    ours = f"{rate:.0f}/s, after {loading:.0f} s to load and {compiling:.0f} s to compile"
    agreement = f"Centred cosine to float32 at least {cosine:.4f}"
    yield Row(work, "OpenSlide in a DataLoader", ours, f"{theirs:.0f}/s", rate / theirs)
    yield Row(
        "", "The network alone, compiled", "", f"{alone:.0f}/s", rate / alone, agreement=agreement
    )


class Patches(Dataset):
    """As CLAM and TRIDENT read: a call to OpenSlide for each tile, and torchvision's transforms."""

    def __init__(self, path: Path, coords: np.ndarray, encoder: Encoder) -> None:
        self.path, self.coords, self.slide, row = path, coords.tolist(), None, encoder.row
        steps = transforms.Resize(row.input_px), transforms.ToTensor()
        self.transform = transforms.Compose([*steps, transforms.Normalize(row.mean, row.deviation)])

    def __len__(self) -> int:
        return len(self.coords)

    def __getitem__(self, row: int) -> torch.Tensor:
        self.slide = self.slide or OpenSlide(self.path)
        tile = self.slide.read_region(self.coords[row], 0, (SIDE, SIDE))
        return self.transform(tile.convert("RGB"))


def _plain_loop(network: torch.nn.Module, patches: Patches, threads: int, device: str) -> list:
    size, pinned = BATCH_TILES[device], device == "cuda"
    loader = DataLoader(patches, size, num_workers=threads, pin_memory=pinned)
    return [network(batch.to(device, non_blocking=True)).float().cpu() for batch in loader]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=min(16, os.cpu_count()))
    parser.add_argument("--quick", action="store_true", help="a trial that needs no GPU")
    parser.add_argument("--parts", nargs="+", default=[*NETWORKS, "learning"])
    told = parser.parse_args()
    if not (told.quick or torch.cuda.is_available()):
        parser.exit(1, "torch sees no GPU. For a trial without one: make bench-gpu FLAGS=--quick\n")
    device = "cpu" if told.quick else "cuda"
    print("A trial on the CPU" if told.quick else torch.cuda.get_device_name(), torch.__version__)
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    for part in told.parts:
        if part == "learning":
            print_rows(gpu_learning.rows, told.threads, device)
        else:
            print_rows(rows, part, told.threads, device)
