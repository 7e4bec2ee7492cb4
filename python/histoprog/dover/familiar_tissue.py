"""Describe the training tiles as a map will describe new ones, to learn what is familiar."""

import cv2
import numpy as np
import torch

from histoprog.artefacts.arrays import Floats, Integers, Pixels
from histoprog.dover.augmentation import jitter_stain, random_crops
from histoprog.dover.descriptors import describe_cells
from histoprog.dover.network import MPP, STRIDE, to_images
from histoprog.dover.novelty import Familiarity
from histoprog.slides.density import Density
from histoprog.slides.tissue import find_stain

_MOST_WINDOWS = 3000
_WINDOWS_PER_TILE = 4
_WINDOWS_AT_ONCE = 64


def learn_familiar_tissue(
    patches: Pixels, patient: Integers, side: int, rng: np.random.Generator
) -> Familiarity:
    """Learn from windows of `side` pixels. Half are restained, as another laboratory might."""
    rows = rng.permutation(np.arange(len(patches)).repeat(_WINDOWS_PER_TILE))[:_MOST_WINDOWS]
    means = []
    for start in range(0, len(rows), _WINDOWS_AT_ONCE):
        windows = random_crops(patches, rows[start : start + _WINDOWS_AT_ONCE], side, rng)
        stained = _stained_cells(windows)
        windows[::2] = _restain(windows[::2], rng)
        for window, weights in zip(windows, stained, strict=True):
            means.append(np.average(describe_cells(window), axis=(0, 1), weights=weights))
    return Familiarity.fit(np.array(means), patient[rows])


def _stained_cells(windows: Pixels) -> Floats:
    """One for a cell with stain. Glass is not quite zero, so that every window has a mean."""
    cells = windows.shape[1] // STRIDE
    column = np.concatenate(windows)
    overview = cv2.resize(column, (cells, len(windows) * cells), interpolation=cv2.INTER_AREA)
    stained = find_stain(Density.of(np.asarray(overview, np.uint8), MPP * STRIDE))
    return stained.reshape(-1, cells, cells) + 1e-6


def _restain(windows: Pixels, rng: np.random.Generator) -> Pixels:
    images = jitter_stain(to_images(windows, torch.device("cpu")), rng)
    return (255 * images).round().byte().permute(0, 2, 3, 1).numpy()
