"""A pretrained network as a function from tiles to embeddings."""

import hashlib
import json
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from histoprog.artefacts.arrays import Floats, Pixels
from histoprog.artefacts.settings import EncoderSettings
from histoprog.encoders.table import CONFIG, ENCODERS, WEIGHTS

_FAST_BFLOAT16 = ("avx512_bf16", "amx_bf16")


class Encoder:
    """Several threads may call it at once."""

    def __init__(self, settings: EncoderSettings, weights: Path, device: str = "cpu") -> None:
        self.name, self.row = settings.encoder, ENCODERS[settings.encoder]
        self.device = device
        self.precision = _precision(settings.precision, self.device)
        with (weights / WEIGHTS).open("rb") as file:
            self.sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        network = _BUILDERS[self.row.library](weights).eval().to(self.device)
        self._network = network.to(memory_format=torch.channels_last)
        self._mean, self._deviation = (
            255 * torch.tensor(values, device=self.device).view(3, 1, 1)
            for values in (self.row.mean, self.row.deviation)
        )

    def __call__(self, tiles: Pixels) -> Floats:
        batch = torch.from_numpy(tiles)
        if self.device == "cuda":
            batch = batch.pin_memory().to(self.device, non_blocking=True)
        half = self.precision != "float32"
        kind = getattr(torch, self.precision) if half else None
        with torch.inference_mode():
            pixels = (batch.permute(0, 3, 1, 2).float() - self._mean) / self._deviation
            if pixels.shape[-1] != self.row.input_px:
                size = (self.row.input_px,) * 2
                pixels = torch.nn.functional.interpolate(
                    pixels, size, mode="bilinear", antialias=True
                )
            with torch.autocast(self.device, kind, enabled=half):
                output = self._network(pixels)
            pooled = output.last_hidden_state[:, 0] if self.row.pooling == "cls" else output
            features = np.asarray(pooled.float().cpu().numpy())
        if not np.isfinite(features).all():
            raise FloatingPointError(f"{self.precision} overflowed. Pass --precision float32.")
        return features


def _precision(wanted: str, device: str) -> str:
    if wanted != "auto":
        return wanted
    if device == "cuda":
        return "float16"
    capabilities = torch.cpu.get_capabilities()
    return "bfloat16" if any(map(capabilities.get, _FAST_BFLOAT16)) else "float32"


def _from_timm(weights: Path) -> torch.nn.Module:
    import timm

    network = timm.create_model(json.loads((weights / CONFIG).read_bytes())["architecture"])
    network.load_state_dict(load_file(weights / WEIGHTS))
    network.reset_classifier(0)
    return network  # type: ignore[no-any-return]


def _from_transformers(weights: Path) -> torch.nn.Module:
    from transformers import AutoModel

    return AutoModel.from_pretrained(weights, local_files_only=True)  # type: ignore[no-any-return]


_BUILDERS = {"timm": _from_timm, "transformers": _from_transformers}
