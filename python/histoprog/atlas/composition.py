"""From a specimen's tiles to its mix of clusters, as a linear model can use it."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from histoprog.formats.arrays import Flags, Floats, Integers
from histoprog.formats.atlas import Atlas
from histoprog.formats.embeddings import Embeddings
from histoprog.formats.model import PSEUDO_COUNT

# Give tiles to the nearest frozen centroid, or share them among the near ones.

MOST_FAR_TILES = 0.5
"""A specimen with a larger share of its tiles beyond reach is far from the atlas."""


def project(atlas: Atlas, features: Floats) -> Floats:
    return np.asarray((features - atlas.centre) @ atlas.axes)


def nearest(centroids: Floats, points: Floats) -> Integers:
    return np.asarray(_remoteness(centroids, points).argmin(axis=1))


def _remoteness(centroids: Floats, *factors: Floats) -> Floats:
    """Squared distances, less a constant for each point. The points are the factors' product.

    There are fewer centroids than axes, so it is cheaper never to work that product out.
    """
    products = np.linalg.multi_dot([*factors, centroids.T])
    return np.asarray(np.square(centroids).sum(axis=1) - 2 * products)


def _distances(centred: Floats, prototypes: Floats, clusters: Integers) -> Floats:
    """In the whole embedding: the axes alone could miss a new stain. It overwrites `centred`."""
    centred -= prototypes[clusters]
    return np.asarray(np.sqrt(np.vecdot(centred, centred)))


def memberships_and_reach(atlas: Atlas, features: Floats) -> tuple[Floats, Flags]:
    """Each tile's hard shares of the clusters, a 1 and zeros, and then its soft shares.

    With them, whether it is beyond the atlas's reach.
    """
    centred = features - atlas.centre
    remoteness = _remoteness(atlas.centroids, centred, atlas.axes)
    clusters = remoteness.argmin(axis=1)
    hard = np.eye(len(atlas.centroids), dtype=np.float32)[clusters]
    beyond = remoteness - remoteness.min(axis=1, keepdims=True)
    soft = np.exp(-beyond / max(atlas.header.softness * atlas.header.spread, 1e-20))
    far = _distances(centred, atlas.prototypes, clusters) > atlas.header.reach
    return np.hstack([hard, soft / soft.sum(axis=1, keepdims=True)]), far


def memberships(atlas: Atlas, features: Floats) -> Floats:
    return memberships_and_reach(atlas, features)[0]


def beyond_reach(atlas: Atlas, features: Floats) -> Flags:
    return memberships_and_reach(atlas, features)[1]


def locate(
    centre: Floats, axes: Floats, centroids: Floats, prototypes: Floats, features: Floats
) -> tuple[Integers, Floats]:
    """Each tile's cluster, and how far it is from that centroid."""
    centred = features - centre
    clusters = _remoteness(centroids, centred, axes).argmin(axis=1)
    return clusters, _distances(centred, prototypes, clusters)


def assign(atlas: Atlas, features: Floats) -> Integers:
    remoteness = _remoteness(atlas.centroids, features - atlas.centre, atlas.axes)
    return np.asarray(remoteness.argmin(axis=1))


def clusters_of(atlas: Atlas, tiles: Embeddings) -> Integers:
    return np.concatenate([assign(atlas, block) for block in tiles.blocks()])


# From counts of tiles to coordinates that a linear model can use.

Zeros = Literal["adaptive", "fixed"]


def hard_counts(totals: Floats) -> Integers:
    """From sums of `memberships`."""
    return np.rint(np.split(totals, 2, axis=-1)[0]).astype(int)


def soft_counts(totals: Floats) -> Floats:
    return np.split(totals, 2, axis=-1)[1]


def of_clusters(totals: Floats, clusters: Sequence[int]) -> Floats:
    """The sums that an atlas of only these clusters would have."""
    return np.concatenate(
        [half.take(clusters, -1) for half in np.split(totals, 2, axis=-1)], axis=-1
    )


def log_ratios(
    totals: Floats, zeros: Zeros, *, soft: bool, pseudo_count: float = PSEUDO_COUNT
) -> Floats:
    return centred_log_ratio(
        soft_counts(totals) + pseudo_count if soft else replace_zeros(hard_counts(totals), zeros)
    )


def replace_zeros(counts: Integers, zeros: Zeros) -> Floats:
    """Give each absent cluster a small share, and shrink the others in proportion."""
    tiles, clusters = counts.sum(axis=1, keepdims=True), counts.shape[1]
    share = 0.5 / (tiles + clusters / 2) if zeros == "adaptive" else 1 / clusters**2
    absent = counts == 0
    left = 1 - share * absent.sum(axis=1, keepdims=True)
    return np.asarray(np.where(absent, share, counts / np.maximum(tiles, 1) * left))


def centred_log_ratio(shares: Floats) -> Floats:
    """Map each row of positive shares to log-ratios that sum to zero."""
    logs = np.log(shares)
    return np.asarray(logs - logs.mean(axis=1, keepdims=True))
