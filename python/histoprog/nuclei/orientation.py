"""How the long axes of neighbouring nuclei agree, in each cluster."""

import numpy as np

from histoprog.artefacts.arrays import Floats
from histoprog.nuclei.haralick import co_occurrence, haralick
from histoprog.nuclei.population import Population

BINS = 18


def measure_orientations(nuclei: Population) -> dict[str, Floats]:
    # The second moment points at twice the long axis's angle, so opposite directions agree.
    axes = nuclei.moment(2, 0)
    _, clusters = np.unique(nuclei.neighbourhood.clusters, return_inverse=True)
    usual = np.bincount(clusters, axes.real) + 1j * np.bincount(clusters, axes.imag)
    # Angles count from the cluster's usual one, at the centre of the middle bin. Otherwise 179°
    # would be far from 1°, and the values would depend on how the section lay on the glass.
    turns = np.angle(axes * usual[clusters].conj()) / (2 * np.pi)
    bins = (np.rint(turns * BINS).astype(np.intp) + BINS // 2) % BINS
    first, second = np.nonzero(nuclei.neighbourhood.linked)
    return haralick(co_occurrence(clusters[first], bins[first], bins[second], BINS))
