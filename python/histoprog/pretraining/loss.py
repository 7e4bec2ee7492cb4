"""The objective of Barlow Twins."""

from torch import Tensor

_EPSILON = 1e-8


def barlow_twins(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Return the invariance and redundancy terms of two views' N × D embeddings."""
    correlation = _standardised(first).T @ _standardised(second) / len(first)
    diagonal = correlation.diagonal()
    return (1 - diagonal).square().sum(), (correlation - diagonal.diag()).square().sum()


def _standardised(z: Tensor) -> Tensor:
    return (z - z.mean(0)) / (z.var(0, correction=0) + _EPSILON).sqrt()
