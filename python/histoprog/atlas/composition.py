"""From counts of tiles to coordinates that a linear model can use."""

from typing import Literal

import numpy as np

from histoprog.artefacts.arrays import Floats, Integers

Zeros = Literal["adaptive", "fixed"]


def replace_zeros(counts: Integers, zeros: Zeros) -> Floats:
    """Give each absent cluster a small share, and shrink the others in proportion."""
    tiles, clusters = counts.sum(axis=1, keepdims=True), counts.shape[1]
    share = 0.5 / (tiles + clusters / 2) if zeros == "adaptive" else 1 / clusters**2
    absent = counts == 0
    left = 1 - share * absent.sum(axis=1, keepdims=True)
    return np.asarray(np.where(absent, share, counts / tiles * left))


def centred_log_ratio(shares: Floats) -> Floats:
    """Map each row of positive shares to log-ratios that sum to zero."""
    logs = np.log(shares)
    return np.asarray(logs - logs.mean(axis=1, keepdims=True))
