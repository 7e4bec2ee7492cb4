"""Scenes of known geometry. An oval is (x, y, long radius, short radius, angle), in µm."""

import cv2
import numpy as np

from histoprog.nuclei.features import FEATURES, describe_nuclei
from histoprog.nuclei.population import Population

GLASS, PINK, PURPLE = (244, 243, 245), (232, 160, 200), (85, 55, 135)
SIDE_UM = 128


def lattice(spacing, radii=(4, 4), angle=0):
    steps = np.arange(spacing / 2, SIDE_UM, spacing)
    return [(x, y, *radii, angle) for y in steps for x in steps]


def mask_of(ovals, mpp=0.5):
    side = round(SIDE_UM / mpp)
    mask, at = np.zeros((side, side), np.int32), (np.arange(side) + 0.5) * mpp
    for label, (x, y, long, short, angle) in enumerate(ovals, start=1):
        rows, columns = np.flatnonzero(abs(at - y) <= long), np.flatnonzero(abs(at - x) <= long)
        z = (at[columns] - x + 1j * (at[rows, None] - y)) * np.exp(-1j * np.radians(angle))
        inside = (z.real / long) ** 2 + (z.imag / short) ** 2 <= 1
        mask[np.ix_(rows, columns)] = np.where(inside, label, mask[np.ix_(rows, columns)])
    return mask


def picture_of(ovals, mpp=0.5, ground=PINK, colour=PURPLE):
    """Drawn finely and then averaged, as a scanner would."""
    fine = np.array([ground, colour], np.uint8)[np.sign(mask_of(ovals, 0.25))]
    return cv2.resize(fine, (round(SIDE_UM / mpp),) * 2, interpolation=cv2.INTER_AREA)


def features_of(mask, stain=0.5, mpp=0.5):
    nuclei = Population.inside(mask, np.broadcast_to(stain, mask.shape), mpp)
    return dict(zip(FEATURES, describe_nuclei(nuclei), strict=True))
