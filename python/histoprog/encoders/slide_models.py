"""Pretrained slide-level encoders, which only their makers' code can run.

That code comes from the hub, at one commit. Only the part that encodes a slide is built: the whole
models fetch tokenisers of no fixed version, and TITAN cannot be loaded whole by transformers 5.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from histoprog.encoders.table import CONFIG, WEIGHTS
from histoprog.encoders.weights import WrongWeightsError, download
from histoprog.errors import HistoprogError
from histoprog.formats.arrays import Floats, Integers
from histoprog.formats.embeddings import EmbeddingsHeader
from histoprog.formats.files import open_hdf5


@dataclass(frozen=True)
class SlideModel:
    hub: str
    revision: str
    takes: tuple[str, ...]
    """The tile encoder that it was trained on, by our name and then by TRIDENT's."""
    width: int
    """Of that encoder."""
    builder: str
    settings: str
    """In the makers' code: what builds the network, and the class that it is told by."""
    section: str
    """Of config.json, with the values for that class."""
    prefix: str
    """Of the network's weights."""
    call: Callable[[Any, Any, Any, int], Any]
    """Given the network, a batch of one slide's features, their coordinates and a tile's side."""


SLIDE_MODELS = {
    "titan": SlideModel(
        "MahmoodLab/TITAN",
        "dac6773d9961cfc75503440676ff157a2c6e8d2e",
        takes=("conch-v1.5", "conch_v15"),
        width=768,
        builder="vision_transformer.build_vision_tower",
        settings="configuration_titan.TitanVisionConfig",
        section="vision_config",
        prefix="vision_encoder",
        call=lambda network, features, coords, side: network(features, coords, side, no_proj=True),
    ),
    "prism": SlideModel(
        "paige-ai/Prism",
        "b5ef311e78a0811c71ecf618f6f7140e9ebb5fc6",
        takes=("virchow",),
        width=2560,
        builder="perceiver.PerceiverResampler",
        settings="configuring_prism.PerceiverConfig",
        section="perceiver_config",
        prefix="image_resampler",
        call=lambda network, features, *_: network(features)["image_embedding"],
    ),
}


def check_tiles(row: SlideModel, path: Path) -> None:
    """Many encoders have one width, and a slide model would give a vector for any of them."""
    try:
        with open_hdf5(path) as file:
            shape, encoder = file["features"].shape, file["features"].attrs.get("encoder")
            placed = "patch_size_level0" in file["coords"].attrs
            capped = "histoprog" in file.attrs and EmbeddingsHeader.from_hdf5(file).tile_share < 1
    except (OSError, KeyError):
        placed = False
    if not placed:
        raise HistoprogError(f"{path} holds no tiles. Give the features of histoprog or TRIDENT.")
    if encoder not in row.takes or shape[1:] != (row.width,):
        raise HistoprogError(
            f"{path} holds features of {encoder or 'an unnamed encoder'}, of shape {shape}, but "
            f"{row.hub} takes those of --encoder {row.takes[0]}. Embed the slide with that."
        )
    if capped:
        raise HistoprogError(
            f"{path} holds only some of its slide's tiles, but {row.hub} expects them all. "
            "Embed the slide again with --until features, or with --max_tiles all."
        )


def load_slide_model(row: SlideModel, device: str) -> Callable[[Path], Floats]:
    """This runs the makers' code. Return a function from a file of features to its vector."""
    import torch
    from safetensors.torch import load_model
    from transformers.dynamic_module_utils import get_class_from_dynamic_module

    config, weights = (download(row.hub, name, row.revision) for name in (CONFIG, WEIGHTS))
    if not (config and weights):
        raise WrongWeightsError(f"{row.hub} lacks {CONFIG} or {WEIGHTS} at {row.revision}.")
    try:
        settings, build = (
            get_class_from_dynamic_module(name, row.hub, revision=row.revision)
            for name in (row.settings, row.builder)
        )
    except ImportError as error:
        raise HistoprogError(f"the code of {row.hub} needs more packages. {error}") from None
    network = build(settings(**json.loads(config.read_bytes())[row.section])).eval()
    absent, _ = load_model(torch.nn.ModuleDict({row.prefix: network}), weights, strict=False)
    if absent:
        raise WrongWeightsError(f"the weights of {row.hub} lack {min(absent)}. Fetch them again.")
    network.to(device)

    def encode(path: Path) -> Floats:
        *tiles, side = _read(path)
        features, coords = (torch.from_numpy(each)[None].to(device) for each in tiles)
        with torch.inference_mode(), torch.autocast("cuda", enabled=device == "cuda"):
            return np.asarray(row.call(network, features, coords, side).float().cpu()).ravel()

    return encode


def _read(path: Path) -> tuple[Floats, Integers, int]:
    with open_hdf5(path) as file:
        side = int(file["coords"].attrs["patch_size_level0"])
        return np.asarray(file["features"], np.float32), np.asarray(file["coords"], np.int64), side
