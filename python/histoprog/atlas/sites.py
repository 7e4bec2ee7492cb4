"""Keep an atlas from describing hospitals, by what its own training tiles say of them.

Neither step needs to know where a new slide is from, so one from an unseen site is assigned alike.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from histoprog.formats.arrays import Flags, Floats, Integers

_STRENGTH = 10
"""A direction is halved where the sites vary by 0.3 of the tiles' mean variance."""
_LARGEST_SITE = 2 / 3


@dataclass(frozen=True)
class Provenance:
    """Of each tile. Sites that differ only because their labels do are left to differ."""

    patient: Integers
    site: NDArray[np.str_]
    label: NDArray[np.str_]

    def __getitem__(self, rows: Flags) -> "Provenance":
        return Provenance(self.patient[rows], self.site[rows], self.label[rows])

    @property
    def sites(self) -> int:
        return len(np.unique(self.site))


def shrinkage(tiles: Floats, provenance: Provenance) -> Floats:
    """A matrix that shrinks each direction by how much the sites differ along it.

    The patient is the unit. What sites of a few patients would differ by chance is taken off.
    """
    _, first, patient = np.unique(provenance.patient, return_index=True, return_inverse=True)
    means = _means(tiles, patient)
    label, site = (
        np.unique(each[first], return_inverse=True)[1]
        for each in (provenance.label, provenance.site)
    )
    means -= _means(means, label)[label]
    between = _means(means, site)[site]
    within, sites = means - between, site.max() + 1
    by_chance = within.T @ within * (sites - 1) / max(len(means) - sites, 1)
    variances, directions = np.linalg.eigh((between.T @ between - by_chance) / len(means))
    usual = max(float(tiles[:: 1 + len(tiles) // 20_000].var(axis=0).mean()), 1e-30)
    factors = 1 / np.sqrt(1 + _STRENGTH * variances.clip(min=0) / usual)
    return np.asarray((directions * factors) @ directions.T)


def kin(provenance: Provenance) -> Integers:
    """Number the tiles so that those of one number are not each other's neighbours.

    They are those of a site. Where one site has most of a label's tiles, the others are too few to
    be all its neighbours, so they are those of a patient.
    """
    site = np.unique(provenance.site, return_inverse=True)[1]
    groups = site.copy()
    for label in np.unique(provenance.label):
        own = provenance.label == label
        if np.bincount(site[own]).max() > _LARGEST_SITE * own.sum():
            groups[own] = site.max() + 1 + provenance.patient[own]
    return groups


def _means(rows: Floats, groups: Integers) -> Floats:
    shares = (1 / np.bincount(groups)[groups]).astype(rows.dtype)
    return np.asarray(sparse.csr_array((shares, (groups, np.arange(len(rows))))) @ rows, float)
