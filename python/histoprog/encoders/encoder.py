"""Run a pretrained network as a function from tiles to embeddings."""

from collections.abc import Callable
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from histoprog.devices import has_fast_bfloat16
from histoprog.encoders.converted import FLOAT_GRAPH, INT8_GRAPH, weights_sha256
from histoprog.encoders.network import prepare
from histoprog.encoders.shortcuts import blocks_of, load_for_embedding
from histoprog.encoders.weights import describe, read_config
from histoprog.errors import HistoprogError
from histoprog.formats.arrays import Floats, Pixels
from histoprog.formats.embeddings import EncoderSettings

# Make a network fast on a GPU.

# Below a ViT-L, an encoder waits for its tiles anyway.
_WORTH_COMPILING = 200_000_000


def _store_in_half(network: nn.Module, dtype: torch.dtype) -> None:
    """Round once the weights that autocast would round for every batch."""
    for layer in network.modules():
        if type(layer) in (nn.Linear, nn.Conv2d):
            layer.to(dtype)


class _Compiled:
    """A large transformer with its blocks compiled, for one thread at a time.

    The blocks are alike, so they compile once, where the whole network would take each in turn.
    """

    def __init__(self, network: nn.Module, batch: int) -> None:
        self._network, self._batch = network, batch
        if sum(weights.numel() for weights in network.parameters()) >= _WORTH_COMPILING:
            # The last may differ, as it can finish the class token alone.
            for block in blocks_of(network)[:-1]:
                block.compile(dynamic=False, options={"compile_threads": 1})

    def __call__(self, pixels: Tensor) -> Any:
        # A batch of another size would compile again. A node without a C compiler cannot at all.
        with (
            torch.compiler.set_stance("default" if len(pixels) == self._batch else "force_eager"),
            torch._dynamo.config.patch(suppress_errors=True),
        ):
            return self._network(pixels)


# Carry batches to a GPU and their results back, while it works on others.


class _GpuTransfers:
    """`work` as a function between tensors on the host. Call it from several threads at once.

    `work` must only queue kernels: whatever waits for the GPU would leave it idle between batches.
    """

    def __init__(self, work: Callable[[Tensor], Tensor]) -> None:
        self._work = work
        self._side = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        self._queueing = Lock()

    def __call__(self, batch: Tensor) -> Tensor:
        pinned = batch.pin_memory()
        with torch.cuda.stream(self._side):
            arriving = pinned.to("cuda", non_blocking=True)
            arrived = self._side.record_event()
        main = torch.cuda.current_stream()
        # Its memory belongs to the side stream, which must not reuse it until the main one is done.
        arriving.record_stream(main)
        # One batch's kernels at a time, so that the GPU holds one batch's activations.
        with self._queueing:
            main.wait_event(arrived)
            result = self._work(arriving).to("cpu", non_blocking=True)
            # A blocking event lets this thread sleep, where another would spin on a reader's core.
            back = main.record_event(torch.cuda.Event(blocking=True))  # type: ignore[no-untyped-call]
        back.synchronize()
        # The result is pinned too, and pinned memory is slow to come by unless it is given back.
        return result.clone()


# The encoder, from bytes to embeddings.

BATCH_TILES = {"cpu": 8, "cuda": 128}
# Without these, a sum of 8-bit products can overflow.
_FAST_INT8 = ("avx512_vnni", "avx_vnni")


class Encoder:
    """Up to `threads` threads can call it at once.

    On a CPU it runs any graph that lies beside the weights, which takes tiles of one size only.
    """

    def __init__(
        self, settings: EncoderSettings, weights: Path, device: str = "cpu", threads: int = 1
    ) -> None:
        self.settings, self.device, self._batch = settings, device, BATCH_TILES[device]
        self.row = describe(settings.encoder, read_config(weights))
        self.precision = choose_precision(settings.precision, device, self.row.gpu_precision)
        self.sha256, self.pooling = weights_sha256(weights), self.row.pooling
        native = self.precision in ("float32", choose_precision("auto", "cpu"))
        converted = device == "cpu" and native and (weights / FLOAT_GRAPH).exists()
        self._run = self._graph(weights, threads) if converted else self._torch(weights)
        blank = np.zeros((1, self.row.input_px, self.row.input_px, 3), np.uint8)
        self.width = self.row.width or self(blank).shape[1]

    def __call__(self, tiles: Pixels) -> Floats:
        """The embeddings are float16, unless they were computed in float32."""
        features = self._in_batches(tiles)
        if self.settings.embedding_norm == "l2":
            features /= np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)
        if not (np.abs(features) <= np.finfo(self.dtype).max).all():
            remedy = (
                "Check --weights" if self.precision == "float32" else "Pass --precision float32"
            )
            raise FloatingPointError(f"The encoder overflowed in {self.precision}. {remedy}.")
        return features.astype(self.dtype, copy=False)

    @property
    def dtype(self) -> type[np.floating[Any]]:
        return np.float32 if self.precision == "float32" else np.float16

    def on_device(self, tiles: torch.Tensor) -> torch.Tensor:
        """From N × H × W × 3 bytes, which are normalised and resized where the network is."""
        with torch.inference_mode():
            pixels = prepare(tiles.permute(0, 3, 1, 2).float(), self.row)
            with autocast(self.precision, self.device):
                output = self._forward(pixels)
            # A class token is a view, which would keep every other token in memory.
            pooled: torch.Tensor = output.float().contiguous()
            return pooled

    def _in_batches(self, tiles: Pixels) -> Floats:
        """Whenever a GPU runs out of memory, this batch and all later ones are halved."""
        done: list[Floats] = []
        while len(tiles):
            batch = tiles[: self._batch]
            try:
                done.append(self._run(batch))
                tiles = tiles[len(batch) :]
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise HistoprogError(
                        f"The GPU has too little free memory for one tile of "
                        f"{self.settings.encoder}. Give the task a GPU of its own, or a larger one."
                    ) from None
                self._batch = min(self._batch, len(batch) // 2)
        return np.concatenate(done)

    def _graph(self, weights: Path, threads: int) -> Callable[[Pixels], Floats]:
        from histoprog.encoders.graphs import Graph

        self.runtime, floats, int8 = Graph.runtime, self.precision, weights / INT8_GRAPH
        fast = any(map(torch.cpu.get_capabilities().get, _FAST_INT8))
        if self.settings.precision == "auto" and int8.exists() and fast:
            self.precision = "int8"
            return Graph(int8, floats, threads)
        return Graph(weights / FLOAT_GRAPH, floats, threads)

    def _torch(self, weights: Path) -> Callable[[Pixels], Floats]:
        network, on_gpu = load_for_embedding(self.row, weights, self.device), self.device == "cuda"
        if on_gpu and self.precision != "float32":
            _store_in_half(network, getattr(torch, self.precision))
        network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.runtime, self.pooling = f"torch {torch.__version__}", network.pooling
        self._forward = _Compiled(network, self._batch) if on_gpu else network
        run = _GpuTransfers(self.on_device) if on_gpu else self.on_device
        return lambda tiles: run(torch.from_numpy(tiles)).numpy()


def autocast(precision: str, device: str) -> torch.autocast:
    half = precision != "float32"
    return torch.autocast(device, getattr(torch, precision) if half else None, enabled=half)


def choose_precision(wanted: str, device: str, on_gpu: str = "float16") -> str:
    if wanted != "auto":
        return wanted
    if device == "cuda":
        # A V100 or a T4 only emulates bfloat16.
        emulated = on_gpu == "bfloat16" and not torch.cuda.is_bf16_supported(False)
        return "float16" if emulated else on_gpu
    return "bfloat16" if has_fast_bfloat16() else "float32"
