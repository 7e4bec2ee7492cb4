"""Compare encoders that are too large for the tests with their own library's output.

python benchmarks/hub_encoders.py
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from torchvision.transforms.functional import normalize
from transformers import AutoImageProcessor, AutoModel

from histoprog.encoders.encoder import Encoder
from histoprog.encoders.weights import fetch_weights
from histoprog.formats.embeddings import EncoderSettings
from histoprog.simulate.tissue import render

TOLERANCE = 1e-4


def clam(tiles):
    network = timm.create_model("resnet50.tv_in1k", True, features_only=True, out_indices=[3])
    told, pixels = network.pretrained_cfg, torch.from_numpy(tiles).permute(0, 3, 1, 2) / 255
    return network.eval()(normalize(pixels, told["mean"], told["std"]))[0].mean((2, 3))


def by_transformers(name, tiles):
    processor = AutoImageProcessor.from_pretrained(name)
    pixels = processor(list(tiles), do_resize=False, return_tensors="pt")
    return AutoModel.from_pretrained(name)(**pixels)


RESNET, VIT = "microsoft/resnet-50", "google/vit-base-patch16-224"
LIBRARIES = {
    "resnet50-clam": clam,
    f"transformers:{RESNET}": lambda tiles: by_transformers(RESNET, tiles).pooler_output.flatten(1),
    f"transformers:{VIT}": lambda tiles: by_transformers(VIT, tiles).last_hidden_state[:, 0],
}


def main():
    tiles, errors = np.stack([render("glands", (224, 224), 1.8, seed) for seed in (0, 1)]), []
    for name, library in LIBRARIES.items():
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            fetch_weights(name, Path(folder))
            found = Encoder(EncoderSettings(encoder=name, precision="float32"), Path(folder))(tiles)
            expected = library(tiles).numpy()
        errors.append(np.abs(found - expected).max() / np.abs(expected).max())
        print(f"{name}: {found.shape[1]} numbers, off by {errors[-1]:.1e} of the largest")
    return int(not max(errors) < TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
