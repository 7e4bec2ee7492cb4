"""Encoders with random weights, and how far two sets of embeddings agree."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

from histoprog.encoders.network import untrained
from histoprog.encoders.table import WEIGHTS, EncoderRow
from histoprog.encoders.weights import write_row

LEAST_COSINE = 0.995


def write_random_vit(folder: Path, name: str = "vit_large_patch16_224", **sizes: float) -> Path:
    """For `--encoder local`."""
    arguments = {"num_classes": 0, "img_size": 224, **sizes}
    row = EncoderRow(
        library="timm", architecture=name, arguments=arguments, gpu_precision="float16"
    )
    write_row(folder, row)
    torch.manual_seed(0)
    save_file(untrained(row).state_dict(), folder / WEIGHTS)
    return folder


def centred_cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each tile, about the mean of `second`, so that a shift of all tiles counts too."""
    first, second = (torch.as_tensor(each - second.mean(axis=0)) for each in (first, second))
    return torch.cosine_similarity(first, second).numpy()
