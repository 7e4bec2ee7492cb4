"""The whole nuclei of a tile, with the geometry that several feature families share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from histoprog.artefacts.arrays import Floats, Integers
from histoprog.nuclei.neighbourhood import Neighbourhood
from histoprog.nuclei.outlines import Points, fan, following, trace
from histoprog.nuclei.segmentation import keep_labels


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
        return trace(self.mask, self.mpp)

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
