"""Tell tissue like that of the training tiles from tissue that no training tile showed.

Familiar descriptors fill an ellipsoid. That is convex, so a tile which mixes two familiar tissues
is familiar too, though no training tile need have done so.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from histoprog.formats.arrays import Flags, Floats, Integers

_KEPT_SHARE = 0.99
_FOLDS = 5
_RIDGE = 1e-3


@dataclass(frozen=True)
class Familiarity:
    centre: Floats
    axes: Floats
    """Maps a descriptor's offset from the centre to a space where the ellipsoid is a unit ball."""

    @classmethod
    def fit(cls, descriptors: Floats, patient: Integers) -> Self:
        """Size the ellipsoid to hold _KEPT_SHARE of the tiles of patients who did not shape it."""
        fold = np.unique(patient, return_inverse=True)[1] % _FOLDS
        distances = [
            cls._around(descriptors[fold != each]).distance(descriptors[fold == each])
            for each in np.unique(fold)
        ]
        radius = np.quantile(np.concatenate(distances), _KEPT_SHARE)
        whole = cls._around(descriptors)
        return cls(whole.centre, whole.axes / (radius or 1))

    @classmethod
    def _around(cls, descriptors: Floats) -> Self:
        """The ellipsoid of Mahalanobis distance one."""
        x = descriptors.astype(np.float64)
        spread = np.maximum(x.std(axis=0), 1e-3)
        correlation = np.cov(x / spread, rowvar=False, bias=True)
        variances, directions = np.linalg.eigh(correlation)
        return cls(x.mean(axis=0), directions / np.sqrt(variances + _RIDGE) / spread[:, None])

    def distance(self, descriptors: Floats) -> Floats:
        return np.asarray(np.linalg.norm((descriptors - self.centre) @ self.axes, axis=1))

    def __call__(self, descriptors: Floats) -> Flags:
        return self.distance(descriptors) <= 1
