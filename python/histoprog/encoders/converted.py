"""The small encoders that CPUs use, converted once into graphs that lie beside their weights."""

import hashlib
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from histoprog.encoders.table import ENCODERS, WEIGHTS
from histoprog.formats.arrays import Pixels

FLOAT_GRAPH, INT8_GRAPH = "float.xml", "int8.xml"


class Recipe(NamedTuple):
    sha256: str
    """Of the weights whose 8-bit form benchmarks/speed/arithmetic.py has passed on real tiles."""
    spared: set[int]
    """The layers that 8 bits would harm most, counted among those with weights."""
    own_share: float
    """How far a channel's step follows its own range, and not the layer's widest."""


CONVERTED = {
    "resnet18": Recipe(
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
        spared={0},
        own_share=0.5,
    ),
    "dinov2-small": Recipe(
        "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
        spared={0, 4, 5, 6, 18, 48, 60, 71, 72},
        own_share=0.75,
    ),
}


def weights_sha256(folder: Path) -> str:
    with (folder / WEIGHTS).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def add_graphs(
    encoder: str, weights: Path, tile_px: int, examples: Callable[[], Pixels] | None, code: str
) -> None:
    """With `examples` to set its ranges, add the 8-bit graph too. Other weights get neither.

    They are kept in the user's cache under the digest of the `code` that made them, so that each
    call of `predict` need not make them again.
    """
    if weights_sha256(weights) != CONVERTED[encoder].sha256:
        return
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "histoprog"
    cached = home / f"{encoder}-{tile_px}px-{'int8' if examples else 'float'}-{code}"
    if os.path.isdir(cached):  # noqa: PTH112 (a home that cannot be entered holds nothing)
        _copy_graphs(cached, weights)
        return
    _convert(encoder, weights, tile_px, examples() if examples else None)
    # The disk may be full or read-only, or another run may have got there first.
    with suppress(OSError):
        home.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=home) as name:
            (draft := Path(name, "graphs")).mkdir()
            _copy_graphs(weights, draft)
            draft.rename(cached)


def _copy_graphs(source: Path, target: Path) -> None:
    for path in [*source.glob("*.xml"), *source.glob("*.bin")]:
        shutil.copyfile(path, target / path.name)


def _convert(encoder: str, weights: Path, tile_px: int, examples: Pixels | None) -> None:
    from histoprog.encoders.graphs import graph_of, ov
    from histoprog.encoders.quantising import quantise
    from histoprog.encoders.shortcuts import load_for_embedding

    row, recipe = ENCODERS[encoder], CONVERTED[encoder]
    graph = graph_of(load_for_embedding(row, weights, "cpu"), row, tile_px)
    ov.save_model(graph, weights / FLOAT_GRAPH, compress_to_fp16=False)
    if examples is not None:
        quantise(graph, examples, recipe.spared, recipe.own_share)
        ov.save_model(graph, weights / INT8_GRAPH, compress_to_fp16=False)
