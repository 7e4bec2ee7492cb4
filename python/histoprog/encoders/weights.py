"""Fetch an encoder's weights once, so that embedding tasks need no network."""

import shutil
from pathlib import Path

from huggingface_hub import hf_hub_download

from histoprog.artefacts.files import atomically
from histoprog.encoders.table import CONFIG, ENCODERS, WEIGHTS


def fetch_weights(encoder: str, out: Path) -> None:
    for name in (CONFIG, WEIGHTS):
        with atomically(out / name) as draft:
            shutil.copyfile(hf_hub_download(ENCODERS[encoder].hub, name), draft)
