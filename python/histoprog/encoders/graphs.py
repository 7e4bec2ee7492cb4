"""OpenVINO's graphs: made from torch's networks, and run on a CPU.

Importing `openvino` reports itself to Google Analytics through the package `openvino_telemetry`,
unless that cannot be imported. So take `ov` from here, and never call its `convert_model`.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

from histoprog.encoders.network import Backbone, prepare
from histoprog.encoders.table import EncoderRow
from histoprog.formats.arrays import Floats, Pixels

sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino as ov  # noqa: E402

__all__ = ["Graph", "compiled", "graph_of", "ov"]
_TYPES = {"float32": "f32", "bfloat16": "bf16"}


class _FromBytes(torch.nn.Module):
    def __init__(self, network: Backbone, row: EncoderRow) -> None:
        super().__init__()
        self.network, self.row = network, row

    def forward(self, tiles: torch.Tensor) -> Any:
        return self.network(prepare(tiles.permute(0, 3, 1, 2).float(), self.row))


def graph_of(network: Backbone, row: EncoderRow, tile_px: int) -> Any:
    """It takes one tile, so that no tile's embedding can depend on another."""
    from openvino.frontend.pytorch.fx_decoder import TorchFXPythonDecoder
    from openvino.passes import ConstantFolding

    tile = torch.zeros(1, tile_px, tile_px, 3, dtype=torch.uint8)
    program = torch.export.export(_FromBytes(network, row), (tile,))
    # The front end keeps no reference to it.
    decoder = TorchFXPythonDecoder.from_exported_program(program)
    front_end = ov.frontend.FrontEndManager().load_by_framework("pytorch")
    graph = front_end.convert(front_end.load(decoder))
    graph.reshape(list(tile.shape))
    ConstantFolding().run_on_model(graph)
    return graph


def compiled(graph: Any, floats: str = "float32", threads: int = 1) -> Any:
    """Each tile is computed on one thread, so the numbers are the same with any number of them."""
    settings = {
        "INFERENCE_PRECISION_HINT": _TYPES[floats],
        "NUM_STREAMS": threads,
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
        # Other tasks share the machine.
        "ENABLE_CPU_PINNING": False,
    }
    return ov.Core().compile_model(graph, "CPU", settings)


class Graph:
    """A stored graph as a function from tiles to embeddings, for `threads` threads at once."""

    runtime = f"OpenVINO {ov.__version__.partition('-')[0]}"

    def __init__(self, path: Path, floats: str, threads: int) -> None:
        self._compiled = compiled(path, floats, threads)
        # OpenVINO's first use of an array holds a lock of its own while it waits for the GIL.
        # Two threads that get there together wait for each other for ever.
        self(np.zeros(tuple(self._compiled.input().shape), np.uint8))

    def __call__(self, tiles: Pixels) -> Floats:
        request = self._compiled.create_infer_request()
        return np.concatenate([request.infer(tile[None])[0] for tile in tiles])
