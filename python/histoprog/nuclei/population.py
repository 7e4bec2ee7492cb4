"""The nuclei of a tile, with the geometry that the families of features share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from histoprog.formats.arrays import Flags, Floats, Integers
from histoprog.nuclei.segmentation import keep_labels

# Smooth outlines of nuclei, as rows of x + iy in µm.

Points = NDArray[np.complexfloating[Any, Any]]

_POINTS = 32
_SMOOTHING_UM = 0.5
# A traced border runs through the centres of its pixels: half a pixel inside a level edge, and
# less inside a slanted one.
_INSET_PX = 0.45


def _trace(mask: Integers, mpp: float) -> Points:
    """One row of evenly spaced points for each label, running so that its area is positive."""
    rough, lengths = _resample(borders(mask))
    harmonics = np.fft.fftfreq(_POINTS, 1 / _POINTS)
    damping = np.exp(-0.5 * (2 * np.pi * _SMOOTHING_UM / mpp * harmonics / lengths[:, None]) ** 2)
    # Damping the first harmonics too would shrink small nuclei.
    spectrum = np.fft.fft(rough) * np.where(np.abs(harmonics) > 1, damping, 1)
    outwards = np.exp(1j * np.angle(np.fft.ifft(spectrum * harmonics)))
    return np.asarray((np.fft.ifft(spectrum) + _INSET_PX * outwards + (0.5 + 0.5j)) * mpp)


def following(outlines: Points) -> Points:
    """The next point along each outline."""
    return np.concatenate([outlines[:, 1:], outlines[:, :1]], axis=1)


def fan(outlines: Points) -> Floats:
    """The signed area of the triangle that each side makes with the origin."""
    return np.asarray((outlines.conj() * following(outlines)).imag / 2)


def perimeters(outlines: Points) -> Floats:
    return np.asarray(np.abs(following(outlines) - outlines).sum(axis=1))


def borders(mask: Integers) -> list[Integers]:
    """Of each label of a mask that counts from 1, without gaps."""
    return [_border(mask, label, box) for label, box in enumerate(ndimage.find_objects(mask), 1)]


def _border(mask: Integers, label: int, box: tuple[slice, slice]) -> Integers:
    """The corners of a label's largest piece, in OpenCV's order."""
    pieces, _ = cv2.findContours(
        (mask[box] == label).view(np.uint8),
        cv2.RETR_EXTERNAL,
        cv2.CHAIN_APPROX_SIMPLE,
        offset=(box[1].start, box[0].start),
    )
    return np.asarray(max(pieces, key=len))


def _resample(borders: list[Integers]) -> tuple[Points, Floats]:
    """Space points evenly around every border at once, and give each border's length."""
    corners = np.concatenate(borders).reshape(-1, 2) @ np.array([1, 1j])
    sizes = np.array([len(border) for border in borders])
    ends = sizes.cumsum()
    corners = np.insert(corners, ends, corners[ends - sizes])
    closings = ends + np.arange(len(ends))
    travelled = np.abs(np.diff(corners, prepend=corners[0])).cumsum()
    lengths = travelled[closings] - travelled[closings - sizes]
    # Backwards, since OpenCV's order gives negative areas.
    stops = travelled[closings, None] - lengths[:, None] * np.arange(_POINTS) / _POINTS
    return np.interp(stops, travelled, corners), lengths.clip(min=1)


# Nuclei as points, and the local graph that links the close ones.

_LINK_UM = 15


@dataclass(frozen=True)
class Neighbourhood:
    centres: Points
    width: float
    height: float

    @cached_property
    def distances(self) -> Floats:
        """Between every two nuclei; infinite from one to itself."""
        distances = np.abs(self.centres[:, None] - self.centres)
        np.fill_diagonal(distances, np.inf)
        return np.asarray(distances)

    @cached_property
    def linked(self) -> Flags:
        return self.distances <= _LINK_UM

    @cached_property
    def hops(self) -> Floats:
        """The fewest links between every two nuclei; infinite between clusters."""
        return np.asarray(dijkstra(self.graph(self.linked), unweighted=True))

    @cached_property
    def clusters(self) -> Integers:
        """The connected component of each nucleus, named by its first member."""
        return np.asarray(np.isfinite(self.hops).argmax(axis=1))

    def graph(self, edges: Flags) -> csr_array:
        """The chosen pairs, weighted by distance."""
        starts = np.append(0, edges.sum(axis=1).cumsum()).astype(np.int32)
        columns = (np.flatnonzero(edges) % len(edges)).astype(np.int32)
        return csr_array((self.distances[edges], columns, starts), shape=edges.shape)


@dataclass(frozen=True)
class Population:
    mask: Integers
    """Nuclei count from 1, without gaps."""
    stain: Floats
    mpp: float

    @classmethod
    def inside(cls, mask: Integers, stain: Floats, mpp: float) -> Self:
        """Leave out the nuclei that the border cuts."""
        whole = np.bincount(mask.ravel()) > 0
        whole[np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]])] = False
        return cls(keep_labels(mask, whole), stain, mpp)

    @cached_property
    def count(self) -> int:
        return int(self.mask.max())

    @cached_property
    def outlines(self) -> Points:
        """Each nucleus's outline, about its own centroid."""
        return self._traced - self._centroids[:, None]

    @cached_property
    def areas(self) -> Floats:
        return np.asarray(self._fan.sum(axis=1))

    @cached_property
    def neighbourhood(self) -> Neighbourhood:
        height, width = self.mask.shape
        return Neighbourhood(self._centroids, width * self.mpp, height * self.mpp)

    def moment(self, p: int, q: int) -> Points:
        """The integral of z^p conj(z)^q over each nucleus, for a nucleus of unit area."""
        middles, weights = self._unit_fan
        return np.asarray(
            (weights * middles**p * middles.conj() ** q).sum(axis=1) * 2 / (p + q + 2)
        )

    @cached_property
    def _traced(self) -> Points:
        return _trace(self.mask, self.mpp)

    @cached_property
    def _fan(self) -> Floats:
        return fan(self._traced)

    @cached_property
    def _centroids(self) -> Points:
        centres = (self._traced + following(self._traced)) / 3
        return np.asarray((self._fan * centres).sum(axis=1) / self.areas)

    @cached_property
    def _unit_fan(self) -> tuple[Points, Floats]:
        unit = self.outlines / np.sqrt(self.areas)[:, None]
        return (unit + following(unit)) / 2, fan(unit)


# Statistics that reduce each row of measurements to one number.

# Differences smaller than this are rounding, and dividing by them would invent a value.
_NOTHING = 1e-6


class _Sample:
    """Rows of measurements, with the passes over them that several statistics need."""

    def __init__(self, rows: Floats) -> None:
        self.ordered = np.sort(rows, axis=1)
        self.size = rows.shape[1]
        self.least, self.most = self.ordered[:, 0], self.ordered[:, -1]
        self.mean = rows.sum(axis=1) / self.size
        self.centred = rows - self.mean[:, None]
        self.sd = np.sqrt(np.vecdot(self.centred, self.centred) / self.size)

    def standard_moment(self, order: int) -> Floats:
        return _ratio((self.centred**order).mean(axis=1), self.sd**order)

    def median(self) -> Floats:
        return (self.ordered[:, self.size // 2] + self.ordered[:, (self.size - 1) // 2]) / 2


def _ratio(top: Floats, bottom: Floats) -> Floats:
    return np.asarray(top / np.maximum(bottom, _NOTHING))


_STATISTICS: dict[str, Callable[[_Sample], Floats]] = {
    "value": lambda sample: sample.mean,
    "mean": lambda sample: sample.mean,
    "sd": lambda sample: sample.sd,
    "median": _Sample.median,
    "range": lambda sample: sample.most - sample.least,
    "min_max": lambda sample: _ratio(sample.least, sample.most),
    # The same as 1 − 1 / (1 + SD / mean).
    "disorder": lambda sample: _ratio(sample.sd, sample.mean + sample.sd),
    "skewness": lambda sample: sample.standard_moment(3),
    "kurtosis": lambda sample: sample.standard_moment(4),
}


def summarise(rows: Floats, statistics: tuple[str, ...]) -> Floats:
    """A column for each statistic. Where there was nothing to measure, all are 0."""
    if not rows.size:
        return np.zeros((len(rows), len(statistics)))
    sample = _Sample(rows)
    return np.array([_STATISTICS[name](sample) for name in statistics]).T
