"""The amount and the grain of chromatin in each nucleus."""

import numpy as np

from histoprog.artefacts.arrays import Floats
from histoprog.nuclei.haralick import co_occurrence, haralick
from histoprog.nuclei.population import Population

LEVELS = 16
LEVEL_STEP = 0.1
"""As a share of the nucleus's mean density, so that a stronger stain has the same texture."""


def measure_textures(nuclei: Population) -> dict[str, Floats]:
    """Pairs are pixels of one nucleus that lie side by side, or one above the other."""
    mask = nuclei.mask.ravel()
    places = np.flatnonzero(mask > 0)
    labels, stain = mask[places], nuclei.stain.ravel()[places]
    owners = labels.astype(np.intp) - 1
    means = np.bincount(owners, stain) / np.bincount(owners)
    steps = (stain / means.clip(min=1e-6)[owners] - 1) / LEVEL_STEP + LEVELS / 2
    own = steps.clip(0, LEVELS - 1).astype(np.uint8)
    levels = np.zeros(mask.size, np.uint8)
    levels[places] = own

    # Whole nuclei keep off the border, so no step leaves the tile.
    neighbours = places + np.array([[1], [nuclei.mask.shape[1]]])
    paired = mask[neighbours] == labels
    first, owner = (np.broadcast_to(values, paired.shape)[paired] for values in (own, owners))
    matrices = co_occurrence(owner, first, levels[neighbours[paired]], LEVELS)
    return {"haematoxylin": means, **haralick(matrices)}
