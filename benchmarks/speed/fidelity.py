"""Speed must not change the science: `embed` beside the libraries' own way, in float32."""

from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
import openslide
import torch
from harness import Row
from made_slides import MPP
from networks import centred_cosines
from peers.same_work import IMAGENET, Network
from PIL import Image
from torchvision.transforms.functional import normalize

from histoprog.formats.embeddings import Embeddings
from histoprog.formats.settings import TileSettings
from histoprog.slides.levels import resize
from histoprog.slides.reader import open_slide

TILES, LEAST_COSINE = 24, 0.99
SIZE = (TileSettings().tile_px,) * 2
SIDE = round(TileSettings().tile_um / MPP)


def read_tiles(path: Path, coords: np.ndarray) -> np.ndarray:
    with open_slide(path) as slide:
        return np.stack([slide.read((x, y, SIDE, SIDE), SIZE) for x, y in coords.tolist()])


def fidelity(title: str, weights: Path, slide: Path, stored: Embeddings) -> Row:
    """With our own resampling of OpenSlide's pixels, all that is left to differ is for speed."""
    chosen = np.arange(0, stored.tiles, -(-stored.tiles // TILES))
    regions, ours = list(_regions(slide, stored.coords()[chosen])), stored.rows(chosen)
    network = Network(weights.name, weights)

    def least_cosine(resample: Callable[[np.ndarray], np.ndarray]) -> float:
        pixels = torch.from_numpy(np.stack(list(map(resample, regions)))).permute(0, 3, 1, 2)
        with torch.inference_mode():
            theirs = network(normalize(pixels / 255, **IMAGENET)).numpy()
        return float(centred_cosines(ours, theirs).min())

    alike = least_cosine(lambda region: resize(region, SIZE))
    by_area = least_cosine(lambda region: cv2.resize(region, SIZE, interpolation=cv2.INTER_AREA))
    bicubic = least_cosine(lambda region: np.asarray(Image.fromarray(region).resize(SIZE)))
    return Row(
        f"Least centred cosine of {len(chosen)} tiles, {title}",
        "The library's own network in float32, on OpenSlide's pixels, resampled as ours are",
        stored.header.precision,
        "float32",
        alike,
        f"{LEAST_COSINE}",
        alike >= LEAST_COSINE,
        f"{alike:.5f}. Resampled by OpenCV's area {by_area:.3f}; by Pillow's bicubic {bicubic:.3f}",
    )


def _regions(path: Path, coords: np.ndarray) -> Iterator[np.ndarray]:
    with openslide.OpenSlide(path) as slide:
        level = slide.get_best_level_for_downsample(SIDE / SIZE[0])
        extent = (round(SIDE / slide.level_downsamples[level]),) * 2
        for corner in coords.tolist():
            yield np.asarray(slide.read_region(corner, level, extent).convert("RGB"))
