"""The colours of maps. They need no Matplotlib, which `predict` is spared."""

import numpy as np

from histoprog.formats.arrays import Floats, Pixels

# Each is the farthest in CIELAB from all before it, in whichever of normal, protan, deutan and
# tritan vision brings them closest.
_CLUSTERS = """
    0072b2 e69f00 009e73 e7d1fd 8f1600 42374d 58f2a5 a58f42 a5a5fd 00378f 843737 b0e76e 796e8f
    e7a5bb b05800 b09ad1 6e3779 008ffd 8f6337 4d6e63 79bb79 6358c6 6edc79 bb8400 7984dc a5bb4d
    791616 c6bbfd 632c37 c684a5 c62158 fdc6c6 848f58 84426e c6a59a 8f84c6 dcd14d a5379a d1b0dc
    588f84 a5370b d158a5 422c79 2c6e4d 8fb063 004d21 796edc a5632c
"""
_PALETTE = _CLUSTERS.split()
_BLUE_TO_RED = np.array([(33, 102, 172), (240, 240, 240), (178, 24, 43)])


def cluster_colour(cluster: int) -> str:
    """The same in every picture."""
    return f"#{_PALETTE[cluster % len(_PALETTE)]}"


def cluster_rgb(cluster: int) -> tuple[int, int, int]:
    red, green, blue = bytes.fromhex(cluster_colour(cluster)[1:])
    return red, green, blue


def blue_to_red(values: Floats) -> Pixels:
    """From -1 to 1, with grey at 0."""
    channels = [np.interp(values, (-1, 0, 1), stops) for stops in _BLUE_TO_RED.T]
    return np.rint(np.stack(channels, axis=-1)).astype(np.uint8)
