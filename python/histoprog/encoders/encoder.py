"""Run a pretrained network as a function from tiles to embeddings."""

import hashlib
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from histoprog.encoders.network import Backbone, load_network, prepare
from histoprog.encoders.table import WEIGHTS
from histoprog.encoders.weights import describe, read_config
from histoprog.formats.arrays import Floats, Pixels
from histoprog.formats.embeddings import EncoderSettings

# Spare a network the work that changes nothing in its embeddings but their rounding.

# In these, a norm always takes the output of the convolution that is listed before it.
_PLAIN_CONVOLUTIONAL = ("timm.models.resnet", "histoprog.encoders.hpl")
# These end by adding a function of each token alone, which starts at `norm2`.
_PLAIN_BLOCKS = (
    "timm.models.vision_transformer.Block",
    "transformers.models.dinov2.modeling_dinov2.Dinov2Layer",
)
# Below a ViT-L, an encoder waits for its tiles anyway.
_WORTH_COMPILING = 200_000_000


def _take_shortcuts(backbone: Backbone) -> None:
    """The backbone must be in evaluation mode, and cannot be trained afterwards."""
    if type(backbone.network).__module__ in _PLAIN_CONVOLUTIONAL:
        _fold_norms(backbone)
    if backbone.pooling == "cls":
        _finish_class_token_alone(backbone)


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
            for block in _blocks(network)[:-1]:
                block.compile(dynamic=False, options={"compile_threads": 1})

    def __call__(self, pixels: Tensor) -> Any:
        # A batch of another size would compile again. A node without a C compiler cannot at all.
        with (
            torch.compiler.set_stance("default" if len(pixels) == self._batch else "force_eager"),
            torch._dynamo.config.patch(suppress_errors=True),
        ):
            return self._network(pixels)


def _blocks(network: nn.Module) -> list[Any]:
    return [each for each in network.modules() if hasattr(each, "norm2")]


def _fold_norms(network: nn.Module) -> None:
    for parent in list(network.modules()):
        for (name, layer), (next_name, norm) in pairwise(list(parent.named_children())):
            if type(layer) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(parent, name, fuse_conv_bn_eval(layer, norm))
                setattr(parent, next_name, nn.Identity())


def _finish_class_token_alone(network: nn.Module) -> None:
    """The last block adds the class token's update to every token, and only that one is read."""
    blocks = _blocks(network)
    if blocks and f"{type(blocks[-1]).__module__}.{type(blocks[-1]).__name__}" in _PLAIN_BLOCKS:
        blocks[-1].norm2.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])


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
_FAST_BFLOAT16 = ("avx512_bf16", "amx_bf16")


class Encoder:
    """Several threads may call it at once."""

    def __init__(self, settings: EncoderSettings, weights: Path, device: str = "cpu") -> None:
        self.settings, self.device = settings, device
        self.row = describe(settings.encoder, read_config(weights))
        self.precision = choose_precision(settings.precision, device, self.row.gpu_precision)
        with (weights / WEIGHTS).open("rb") as file:
            self.sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        self._network = load_network(self.row, weights, device).eval().requires_grad_(False)
        _take_shortcuts(self._network)
        if device == "cuda" and self.precision != "float32":
            _store_in_half(self._network, getattr(torch, self.precision))
        self._network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.pooling = self._network.pooling
        self._forward = (
            _Compiled(self._network, BATCH_TILES[device]) if device == "cuda" else self._network
        )
        self._run = _GpuTransfers(self.on_device) if device == "cuda" else self.on_device
        blank = np.zeros((1, self.row.input_px, self.row.input_px, 3), np.uint8)
        self.width = self.row.width or self(blank).shape[1]

    def __call__(self, tiles: Pixels) -> Floats:
        features = np.asarray(self._run(torch.from_numpy(tiles)).numpy())
        if not np.isfinite(features).all():
            remedy = (
                "Check --weights" if self.precision == "float32" else "Pass --precision float32"
            )
            raise FloatingPointError(f"The encoder overflowed in {self.precision}. {remedy}.")
        return features

    def on_device(self, tiles: torch.Tensor) -> torch.Tensor:
        """From N × H × W × 3 bytes, which are normalised and resized where the network is."""
        with torch.inference_mode():
            pixels = prepare(tiles.permute(0, 3, 1, 2).float(), self.row)
            with autocast(self.precision, self.device):
                output = self._forward(pixels)
            # A class token is a view, which would keep every other token in memory.
            pooled: torch.Tensor = output.float().contiguous()
            return functional.normalize(pooled) if self.settings.embedding_norm == "l2" else pooled


def autocast(precision: str, device: str) -> torch.autocast:
    half = precision != "float32"
    return torch.autocast(device, getattr(torch, precision) if half else None, enabled=half)


def choose_precision(wanted: str, device: str, on_gpu: str = "float16") -> str:
    if wanted != "auto":
        return wanted
    if device == "cuda":
        return on_gpu
    capabilities = torch.cpu.get_capabilities()
    return "bfloat16" if any(map(capabilities.get, _FAST_BFLOAT16)) else "float32"
