"""The shape, texture and orientation of nuclei."""

from functools import cache

import cv2
import numpy as np

from histoprog.formats.arrays import Floats, Integers
from histoprog.nuclei.population import Points, Population, perimeters

# The size and form of each nucleus.

# The first harmonic is the unit of the others, so they do not depend on size.
_HARMONICS = (-1, 2, -2, 3, -3, 4, -4, 5, -5, 6)
_RULERS = np.array([1, 2, 4])

MOMENTS = tuple(f"moment_{number}" for number in range(1, 8))
DESCRIPTORS = tuple(f"fourier_{number}" for number in range(1, len(_HARMONICS) + 1))


def measure_shapes(nuclei: Population) -> dict[str, Floats]:
    outlines, areas = nuclei.outlines, nuclei.areas
    radii = np.abs(outlines)
    longest, mean = radii.max(axis=1), radii.mean(axis=1)
    variance = radii.var(axis=1) / longest**2
    bends = np.abs(np.diff(radii, 2, prepend=radii[:, -1:], append=radii[:, :1])) / 2
    moments = _invariant_moments(nuclei)
    spectrum = np.abs(np.fft.fft(outlines))
    return {
        "area": areas,
        "eccentricity": np.sqrt(2 * moments[1] / (moments[0] + moments[1])),
        "solidity": areas / _hull_areas(outlines),
        "area_ratio": areas / (np.pi * longest**2),
        "radius_mean_ratio": mean / longest,
        "radius_min_ratio": radii.min(axis=1) / longest,
        "radius_sd": np.sqrt(variance),
        "radius_variance": variance,
        "perimeter_ratio": perimeters(outlines) ** 2 / areas,
        "smoothness": bends.sum(axis=1) / mean,
        "fractal_dimension": _fractal_dimension(outlines),
        **dict(zip(MOMENTS, moments, strict=True)),
        **dict(zip(DESCRIPTORS, spectrum.T[list(_HARMONICS)] / spectrum[:, 1], strict=True)),
    }


def _invariant_moments(nuclei: Population) -> list[Floats]:
    """Hu's seven, from complex moments (Flusser, 2000).

    Each is a magnitude, rooted by its degree: raw values span ten orders, and one odd nucleus
    would decide a tile's mean.
    """
    c11, c20, c30, c21 = (nuclei.moment(p, q) for p, q in ((1, 1), (2, 0), (3, 0), (2, 1)))
    skew = c30 * c21.conj() ** 3
    return [
        *map(np.abs, (c11, c20, c30, c21)),
        np.abs(skew.real) ** (1 / 4),
        np.abs((c20 * c21.conj() ** 2).real) ** (1 / 3),
        np.abs(skew.imag) ** (1 / 4),
    ]


def _hull_areas(outlines: Points) -> Floats:
    polygons = outlines.astype(np.complex64).view(np.float32).reshape(len(outlines), -1, 2)
    return np.array([cv2.contourArea(cv2.convexHull(polygon)) for polygon in polygons])


def _fractal_dimension(outlines: Points) -> Floats:
    """One plus the rate at which the perimeter shrinks as the ruler grows, on log scales."""
    lengths = np.log([perimeters(outlines[:, ::ruler]) for ruler in _RULERS])
    rulers = np.log(_RULERS) - np.log(_RULERS).mean()
    return np.asarray(1 - rulers @ lengths / (rulers @ rulers))


# Co-occurrence matrices and their 13 statistics (Haralick and others, 1973), in bits.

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


# The amount and the grain of chromatin in each nucleus.

_LEVELS = 16
_LEVEL_STEP = 0.1
"""As a share of the nucleus's mean density, so that a stronger stain has the same texture."""


def measure_textures(nuclei: Population) -> dict[str, Floats]:
    """Pairs are pixels of one nucleus that lie side by side, or one above the other."""
    mask = nuclei.mask.ravel()
    places = np.flatnonzero(mask > 0)
    labels, stain = mask[places], nuclei.stain.ravel()[places]
    owners = labels.astype(np.intp) - 1
    means = np.bincount(owners, stain) / np.bincount(owners)
    steps = (stain / means.clip(min=1e-6)[owners] - 1) / _LEVEL_STEP + _LEVELS / 2
    own = steps.clip(0, _LEVELS - 1).astype(np.uint8)
    levels = np.zeros(mask.size, np.uint8)
    levels[places] = own

    # Whole nuclei keep off the border, so no step leaves the tile.
    neighbours = places + np.array([[1], [nuclei.mask.shape[1]]])
    paired = mask[neighbours] == labels
    first, owner = (np.broadcast_to(values, paired.shape)[paired] for values in (own, owners))
    matrices = co_occurrence(owner, first, levels[neighbours[paired]], _LEVELS)
    return {"haematoxylin": means, **haralick(matrices)}


# How the long axes of neighbouring nuclei agree, in each cluster.

_BINS = 18


def measure_orientations(nuclei: Population) -> dict[str, Floats]:
    # The second moment points at twice the long axis's angle, so opposite directions agree.
    axes = nuclei.moment(2, 0)
    _, clusters = np.unique(nuclei.neighbourhood.clusters, return_inverse=True)
    usual = np.bincount(clusters, axes.real) + 1j * np.bincount(clusters, axes.imag)
    # Angles count from the cluster's usual one, at the centre of the middle bin. Otherwise 179°
    # would be far from 1°, and the values would depend on how the section lay on the glass.
    turns = np.angle(axes * usual[clusters].conj()) / (2 * np.pi)
    bins = (np.rint(turns * _BINS).astype(np.intp) + _BINS // 2) % _BINS
    first, second = np.nonzero(nuclei.neighbourhood.linked)
    return haralick(co_occurrence(clusters[first], bins[first], bins[second], _BINS))
