"""Changes to a picture that should not change its relevance."""

import numpy as np
import torch
from torch import Tensor

from histoprog.artefacts.arrays import Integers, Pixels

LOG_STRENGTH = 0.35
VECTOR_SHIFT = 0.08
# Haematoxylin and eosin as unit optical densities (Ruifrok and Johnston, 2001).
_STAINS = np.array([[0.650, 0.704, 0.286], [0.072, 0.990, 0.105]])
_UNMIX = np.linalg.inv(np.vstack([_STAINS, np.cross(*_STAINS)]))[:, :2]


def random_crops(patches: Pixels, rows: Integers, side: int, rng: np.random.Generator) -> Pixels:
    """Cut a square from each of the rows' patches, flipped and turned at random."""
    windows = np.lib.stride_tricks.sliding_window_view(patches, (side, side, 3), axis=(1, 2, 3))
    y, x = rng.integers(windows.shape[1:3], size=(len(rows), 2)).T
    crops: Pixels = windows[rows, y, x, 0]
    # Three coin tosses give the square's eight symmetries.
    down, across, diagonal = rng.random((3, len(rows))) < 0.5
    pixels = crops.view("V3")
    pixels[down] = pixels[down, ::-1]
    pixels[across] = pixels[across, :, ::-1]
    pixels[diagonal] = pixels[diagonal].swapaxes(1, 2)
    return crops


def jitter_stain(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Restain each image with haematoxylin and eosin of another strength and hue."""
    count = len(images)
    stains = _STAINS + rng.uniform(-VECTOR_SHIFT, VECTOR_SHIFT, (count, 2, 3))
    stains /= np.linalg.norm(stains, axis=2, keepdims=True)
    stains *= np.exp(rng.uniform(-LOG_STRENGTH, LOG_STRENGTH, (count, 2, 1)))
    restain = torch.from_numpy(np.eye(3) + _UNMIX @ (stains - _STAINS)).to(images)
    logs = images.permute(0, 2, 3, 1).clamp(min=1 / 255).log_()
    restained = (logs.flatten(1, 2) @ restain).exp_().clamp_(max=1)
    return restained.view(logs.shape).permute(0, 3, 1, 2)
