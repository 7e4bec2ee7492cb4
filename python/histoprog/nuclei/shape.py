"""The size and form of each nucleus."""

import cv2
import numpy as np

from histoprog.artefacts.arrays import Floats
from histoprog.nuclei.outlines import Points, perimeters
from histoprog.nuclei.population import Population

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
