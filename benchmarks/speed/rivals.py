"""Run LazySlide and TIAToolbox from slides to features."""

import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import HERE, peer, report_of
from made_slides import MPP, make_slide

from histoprog.encoders.encoder import choose_precision
from histoprog.encoders.weights import copy_weights
from histoprog.formats.settings import TileSettings

BFLOAT16 = choose_precision("auto", "cpu") == "bfloat16"
_USUAL_MPP = TileSettings().tile_mpp
RIVALS = ("LazySlide", "TIAToolbox")


@dataclass(frozen=True)
class Extraction:
    tiles: int
    seconds: float
    """After start-up."""
    whole_seconds: float
    features: np.ndarray
    coords: np.ndarray
    """Both of the first slide."""


def run_rival(
    name: str,
    folder: Path,
    slides: list[Path],
    weights: Path,
    threads: int,
    tile_mpp: float = _USUAL_MPP,
) -> Extraction:
    """At its best. Each slide has its own process of one thread, which spares all waiting."""
    command = [peer(name.lower()), HERE / "peers" / f"{name.lower()}_features.py"]
    # Some versions of timm take our graphs for checkpoints.
    copy_weights(weights.name, weights, plain := folder / "plain" / weights.name)
    shared = {
        "encoder": weights.name,
        "weights": plain,
        "settings": _fastest_settings(name, weights.name),
        "warm_up": make_slide(folder, 6400, 6400),
        "tile_mpp": tile_mpp,
        "slide_mpp": MPP,
    }
    jobs = [shared | {"slides": [slide], "out": tempfile.mkdtemp(dir=folder)} for slide in slides]

    def run(job: dict) -> dict:
        return report_of([*command, json.dumps(job, default=str)], threads // len(jobs))

    start = time.perf_counter()
    with ThreadPoolExecutor(len(jobs)) as pool:
        reports = list(pool.map(run, jobs))
    whole_seconds = time.perf_counter() - start
    tiles = sum(report["tiles"] for report in reports)
    # The processes' rates add up, as they would over a cohort.
    seconds = tiles / sum(report["tiles"] / report["seconds"] for report in reports)
    return Extraction(tiles, seconds, whole_seconds, **np.load(Path(jobs[0]["out"], "first.npz")))


def _fastest_settings(name: str, encoder: str) -> dict:
    """Of those tried on a CPU. Neither tool offers channels last, but both gain by it."""
    if name == "TIAToolbox":
        # It compiles only for a GPU. It has no mixed precision, but a user's model can bring it.
        return {"channels_last": True, "amp": BFLOAT16}
    # Compiling, which needs a C++ compiler, speeds up ResNet-18 and slows DINOv2.
    faster = {"reader": "fastslide", "batch_size": 8, "compile": encoder == "resnet18"}
    return faster | {"amp": BFLOAT16, "channels_last": True}
