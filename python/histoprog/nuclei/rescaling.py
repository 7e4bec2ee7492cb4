"""Pictures at another scale."""

import cv2
import numpy as np

from histoprog.artefacts.arrays import Pixels


def rescale(rgb: Pixels, mpp: float, new_mpp: float) -> Pixels:
    height, width = (max(1, round(side * mpp / new_mpp)) for side in rgb.shape[:2])
    method = cv2.INTER_AREA if mpp < new_mpp else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(rgb, (width, height), interpolation=method))
