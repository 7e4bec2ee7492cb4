"""Give an OpenVINO graph's layers 8-bit weights and inputs, with little change to its output.

Rounding alone leaves a centred cosine of 0.98. Three corrections take it past 0.99: channels get
their own steps (as in SmoothQuant), each weight makes up for the rounding of those before it (as
in GPTQ), and the bias takes up the mean error.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import cholesky

from histoprog.encoders.graphs import compiled, ov
from histoprog.formats.arrays import Floats, Pixels

# Real tissue stirs channels that the examples leave quiet, so none gets a narrow range.
_LEAST_SPAN_IN_MEDIANS, _HEADROOM = 1.5, 1.1
_WIDEST_CORRECTED, _DAMPING = 1536, 0.1
_WEIGHTED = ("Convolution", "MatMul")
_ROWS_A_SIDE, _TILES_AT_ONCE, _COLUMNS_AT_ONCE = 14, 8, 64


@dataclass(frozen=True)
class _Inputs:
    """What a layer was given. Each channel has a least and a greatest value."""

    least: Floats
    greatest: Floats
    rows: int
    total: Floats
    products: Floats
    """The last three are of the vectors that the weights multiply. Long ones get no products."""

    @classmethod
    def of(cls, values: Floats, layer: Any) -> Self:
        if values.ndim == 4:
            side, pad = layer.input(1).get_shape()[2], layer.get_attributes()["pads_begin"][0]
            least, greatest = values.min(axis=(0, 2, 3)), values.max(axis=(0, 2, 3))
            padded = np.pad(values, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
            step = max(1, values.shape[2] // _ROWS_A_SIDE)
            windows = sliding_window_view(padded, (side, side), (2, 3))[:, :, ::step, ::step]
            rows = windows.transpose(0, 2, 3, 1, 4, 5).reshape(-1, len(least) * side * side)
        else:
            rows = values.reshape(-1, values.shape[-1])
            least, greatest = rows.min(axis=0), rows.max(axis=0)
        products = rows.T @ rows if rows.shape[1] <= _WIDEST_CORRECTED else np.empty(0)
        return cls(least, greatest, len(rows), rows.sum(axis=0), products)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            np.minimum(self.least, other.least),
            np.maximum(self.greatest, other.greatest),
            self.rows + other.rows,
            self.total + other.total,
            self.products + other.products,
        )


def quantise(graph: Any, examples: Pixels, spared: Collection[int], own_share: float) -> None:
    """Change every layer with weights, but those whose places among them are `spared`."""
    weighted = (each for each in graph.get_ordered_ops() if each.get_type_name() in _WEIGHTED)
    layers = [layer for place, layer in enumerate(weighted) if place not in spared]
    sources = [layer.input_value(0) for layer in layers]
    distinct = list(dict.fromkeys(sources))
    observe = compiled(ov.Model(distinct, graph.get_parameters()))
    seen: dict[int, _Inputs] = {}
    for start in range(0, len(examples), _TILES_AT_ONCE):
        outputs = [observe(tile[None]).to_tuple() for tile in examples[start:][:_TILES_AT_ONCE]]
        for number, (layer, source) in enumerate(zip(layers, sources, strict=True)):
            values = np.concatenate([each[distinct.index(source)] for each in outputs])
            found = _Inputs.of(values, layer)
            seen[number] = seen[number] + found if start else found
    rounded: dict[Any, Any] = {}
    for layer, source, inputs in zip(layers, sources, seen.values(), strict=True):
        low, step = _levels(inputs, own_share)
        shape = (1, -1, 1, 1) if layer.get_type_name() == "Convolution" else (1, 1, -1)
        limits = (np.reshape(each, shape) for each in (low, low + 255 * step, 0, 255))
        if source not in rounded:
            rounded[source] = ov.opset13.fake_quantize(source, *map(_constant, limits), 256)
        layer.input(0).replace_source_output(rounded[source].output(0))
        _round_weights(layer, inputs, low, step)
    graph.validate_nodes_and_infer_types()


def _levels(inputs: _Inputs, own_share: float) -> tuple[Floats, Floats]:
    """Each channel's value at level 0, and its step from one level to the next."""
    least = np.minimum(inputs.least, 0)
    seen = np.maximum(inputs.greatest - least, 1e-9)
    span = _HEADROOM * np.maximum(seen, _LEAST_SPAN_IN_MEDIANS * np.median(seen))
    span = span**own_share * span.max() ** (1 - own_share)
    # After a ReLU this makes level 0 mean zero, which is what a convolution pads with.
    return np.maximum((least + inputs.greatest - span) / 2, least.min()), span / 255


def _round_weights(layer: Any, inputs: _Inputs, low: Floats, step: Floats) -> None:
    """The layer now takes levels, so its weights take in the steps, and its bias the lows."""
    stored = layer.input_value(1).get_node().get_data()
    weights, mean = stored.reshape(len(stored), -1), inputs.total / inputs.rows
    low, step = (each.repeat(len(mean) // len(each)) for each in (low, step))
    scales = np.abs(weights * step).max(axis=1, keepdims=True).clip(1e-12) / 127
    exact = weights * step / scales
    if not inputs.products.size:
        whole = np.rint(exact)
    else:
        covariance = inputs.products / inputs.rows - np.outer(mean, mean)
        whole = _round_in_turn(exact, covariance / np.outer(step, step))
    bytes_ = ov.opset13.constant(whole.astype(np.int8).reshape(stored.shape))
    factors = _constant(scales.reshape(-1, *[1] * (stored.ndim - 1)))
    scaled = ov.opset13.multiply(ov.opset13.convert(bytes_, np.float32), factors)
    layer.input(1).replace_source_output(scaled.output(0))
    (adding,) = (each.get_node() for each in layer.output(0).get_target_inputs())
    bias = adding.input_value(1).get_node().get_data()
    lost = weights @ mean - (whole * scales) @ ((mean - low) / step)
    adding.input(1).replace_source_output(_constant(bias + lost.reshape(bias.shape)).output(0))


def _round_in_turn(weights: Floats, covariance: Floats) -> Floats:
    """Round a column at a time, and let correlated inputs' columns make up for its error."""
    variances = np.diag(covariance)
    order = np.argsort(-variances, kind="stable")
    damped = covariance + _DAMPING * variances.mean() * np.eye(len(order), dtype=np.float32)
    root = cholesky(damped[np.ix_(order[::-1], order[::-1])])[::-1, ::-1]
    feedback = np.ascontiguousarray(root / np.diag(root)[:, None], np.float32)
    columns = np.ascontiguousarray(weights[:, order].T, np.float32)
    errors = np.zeros_like(columns)
    for start in range(0, len(order), _COLUMNS_AT_ONCE):
        part = slice(start, start + _COLUMNS_AT_ONCE)
        for at, wanted in enumerate(columns[part] + feedback[part, :start] @ errors[:start], start):
            chosen = np.rint(wanted + feedback[at, start:at] @ errors[start:at])
            errors[at] = columns[at] - chosen.clip(-127, 127)
    return np.asarray(np.rint(columns - errors)[np.argsort(order)].T)


def _constant(values: Any) -> Any:
    return ov.opset13.constant(np.asarray(values, np.float32))
