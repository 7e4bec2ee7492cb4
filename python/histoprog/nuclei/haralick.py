"""Co-occurrence matrices and their 13 statistics (Haralick and others, 1973), in bits."""

from functools import cache

import numpy as np

from histoprog.artefacts.arrays import Floats, Integers

HARALICK = (
    *("energy", "contrast", "correlation", "variance", "homogeneity"),
    *("sum_average", "sum_variance", "sum_entropy", "entropy"),
    *("difference_variance", "difference_entropy", "information_1", "information_2"),
)


def co_occurrence(owners: Integers, first: Integers, second: Integers, levels: int) -> Floats:
    """A symmetric matrix of shares for each owner that has a pair of levels."""
    cells = (owners * levels + first) * levels + second
    size = (owners.max(initial=0) + 1) * levels**2
    counts = np.bincount(cells, minlength=size).reshape(-1, levels, levels).astype(np.float32)
    totals = counts.sum(axis=(1, 2))
    counts = counts[totals > 0]
    return np.asarray((counts + counts.mT) / (2 * totals[totals > 0, None, None]))


def haralick(matrices: Floats) -> dict[str, Floats]:
    """The statistics of each symmetric matrix, with levels counted from 0."""
    levels = matrices.shape[1]
    joint = matrices.reshape(-1, levels**2)
    margin, sums, differences = ((joint @ fold).astype(float) for fold in _folds(levels))
    variance, gaps = _variance(margin), np.arange(levels)
    contrast = differences @ gaps**2
    entropy, margin_entropy = _entropy(joint), _entropy(margin)
    information = (2 * margin_entropy - entropy).clip(min=0)
    return {
        "energy": (joint**2).sum(axis=1),
        "contrast": contrast,
        # A matrix of one level has no variance, and counts as perfectly correlated.
        "correlation": 1 - contrast / (2 * variance).clip(min=1e-9),
        "variance": variance,
        "homogeneity": differences @ (1 / (1 + gaps**2)),
        "sum_average": 2 * margin @ gaps,
        "sum_variance": _variance(sums),
        "sum_entropy": _entropy(sums),
        "entropy": entropy,
        "difference_variance": _variance(differences),
        "difference_entropy": _entropy(differences),
        "information_1": -information / margin_entropy.clip(min=1e-9),
        "information_2": np.sqrt(1 - 4.0**-information),
    }


@cache
def _folds(levels: int) -> list[Floats]:
    """Matrices that total a flattened co-occurrence by i, by i + j and by |i − j|."""
    i, j = np.indices((levels, levels)).reshape(2, -1)
    return [np.eye(key.max() + 1, dtype=np.float32)[key] for key in (i, i + j, abs(i - j))]


def _variance(shares: Floats) -> Floats:
    values = np.arange(shares.shape[1])
    return np.asarray((shares * (values - (shares @ values)[:, None]) ** 2).sum(axis=1))


def _entropy(shares: Floats) -> Floats:
    return np.asarray(-np.vecdot(shares, np.log2(np.maximum(shares, 1e-12))))
