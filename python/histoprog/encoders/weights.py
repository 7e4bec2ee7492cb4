"""Get an encoder's weights once, so that embedding tasks need no network."""

import json
import shutil
from pathlib import Path

from huggingface_hub import hf_hub_download
from safetensors import SafetensorError, safe_open

from histoprog.artefacts.files import atomically
from histoprog.encoders.table import CONFIG, ENCODERS, WEIGHTS

_WIDTH_KEYS = {"timm": "num_features", "transformers": "hidden_size"}


class WrongWeightsError(Exception):
    """The message is for users."""


def fetch_weights(encoder: str, out: Path) -> None:
    for name in (CONFIG, WEIGHTS):
        with atomically(out / name) as draft:
            shutil.copyfile(hf_hub_download(ENCODERS[encoder].hub, name), draft)


def copy_weights(encoder: str, folder: Path, out: Path) -> None:
    """Take them from a folder that holds what `fetch_weights` writes."""
    row = ENCODERS[encoder]
    remedy = f"Download {row.hub} into it, or name their own --encoder."
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        safe_open(folder / WEIGHTS, "numpy")
    except (ValueError, SafetensorError) as error:
        raise WrongWeightsError(f"the files of --weights are damaged ({error}). {remedy}") from None
    if config.get(_WIDTH_KEYS[row.library]) != row.width:
        raise WrongWeightsError(f"the files of --weights are not those of {encoder}. {remedy}")
    for name in (CONFIG, WEIGHTS):
        with atomically(out / name) as draft:
            shutil.copyfile(folder / name, draft)
