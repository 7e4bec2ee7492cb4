"""Minimum-redundancy maximum-relevance feature selection (Ding and Peng, 2005)."""

import numpy as np

from histoprog.artefacts.arrays import Flags, Floats

_DUPLICATE = 0.999


def mrmr(standard: Floats, label: Flags, independent: int, most: int) -> list[int]:
    """Choose columns of standard scores, by F statistic less mean correlation with those chosen.

    F counts only the `independent` observations among the rows. Constant columns, and copies of
    a chosen one, are passed over.
    """

    def correlation(values: Floats) -> Floats:
        return np.asarray(np.abs(values @ standard) / len(values))

    explained = correlation((label - label.mean()) / label.std()) ** 2
    relevance = (independent - 2) * explained / np.maximum(1 - explained, 1e-9)
    chosen = [int(relevance.argmax())]
    redundancy = np.zeros_like(relevance)
    available = standard.std(axis=0) > 0.5
    while len(chosen) < most:
        likeness = correlation(standard[:, chosen[-1]])
        redundancy += likeness
        available &= likeness < _DUPLICATE
        if not available.any():
            break
        # Not the quotient, which rewards pure noise for resembling nothing.
        merit = relevance - redundancy / len(chosen)
        chosen.append(int(np.where(available, merit, -np.inf).argmax()))
    return chosen
