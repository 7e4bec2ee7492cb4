"""Stain normalisation: one map of colours for each slide, towards a fixed reference.

A map for each tile would erase the differences in colour between tissues, and would turn the noise
of a nearly blank tile into stain. It is offered only because HPL's weights were trained on it.
"""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from histoprog.formats.arrays import Floats, Pixels
from histoprog.formats.embeddings import Stain
from histoprog.formats.masks import Tiles
from histoprog.slides.reader import Slide, read_tiles
from histoprog.slides.tissue import LEVELS, optical_density

Normaliser = Callable[[Pixels], Pixels]
"""No closure, since it is sent to the processes that read for a GPU."""
REFERENCES = {
    # The mean of tissue in CIELAB, then its deviation.
    "reinhard": ((65.0, 25.0, -15.0), (14.0, 8.0, 7.0)),
    # The same for a whole tile. DeepPATH's, with which HPL's authors cut their tiles.
    "reinhard-tile": ((57.0, 22.0, -8.0), (20.0, 10.0, 5.0)),
    # Haematoxylin, then eosin: the density in red, green and blue, and the 99th centile's amount.
    "macenko": ((0.5626, 0.7201, 0.4062, 1.9705), (0.2159, 0.8012, 0.5581, 1.0308)),
}
_WHITE = 240
_DENSITY = optical_density(LEVELS, _WHITE).astype(np.float32)
_STAINED = 0.15
_TILES_FITTED, _FEWEST_PIXELS = 64, 200
_MOST_GAIN = 4
_NARROWEST_ANGLE = np.radians(5)


def slide_normaliser(stain: Stain, slide: Slide, tiles: Tiles) -> Normaliser:
    """Fit to tiles that are spread evenly through the slide's grid."""
    if stain == "none":
        return np.asarray
    side, px = tiles.header.side, tiles.header.tiling.tile_px
    spread = tiles.coords[:: 1 + len(tiles.coords) // _TILES_FITTED]
    pixels = [tile[::3, ::3].reshape(-1, 3) for _, tile in read_tiles(slide, spread, side, px)]
    return fit_normaliser(stain, np.concatenate([np.empty((0, 3), np.uint8), *pixels]))


def fit_normaliser(stain: Stain, pixels: Pixels) -> Normaliser:
    """Where the pixels show too little stain to measure, colours are left as they are."""
    if stain == "reinhard-tile":
        return _reinhard_by_itself
    tissue = pixels[_DENSITY[pixels].mean(axis=-1) > _STAINED]
    if len(tissue) < _FEWEST_PIXELS:
        return np.asarray
    return {"reinhard": _reinhard, "macenko": _macenko}[stain](tissue)


def _reinhard(tissue: Pixels) -> Normaliser:
    (mean, deviation), own = np.array(REFERENCES["reinhard"]), _lab(tissue[None])[0].astype(float)
    gain = _gain(deviation, own.std(axis=0))
    affine = np.column_stack([np.diag(gain), mean - gain * own.mean(axis=0)])
    return partial(_map_lab, affine)


def _reinhard_by_itself(tile: Pixels) -> Pixels:
    (mean, deviation), own = np.array(REFERENCES["reinhard-tile"]), _lab(tile)
    own_mean, own_deviation = (each.ravel() for each in cv2.meanStdDev(own))
    moved = (own - own_mean) * deviation / own_deviation.clip(1e-3) + mean
    moved = moved.clip((0, -128, -128), (100, 127, 127)).astype(np.float32)
    return _levels(255 * cv2.cvtColor(moved, cv2.COLOR_Lab2RGB))


def _map_lab(affine: Floats, tile: Pixels) -> Pixels:
    moved = 255 * cv2.cvtColor(cv2.transform(_lab(tile), affine), cv2.COLOR_Lab2RGB)
    # The map fades out towards glass, which it would otherwise tint.
    share = (_DENSITY[tile].mean(axis=-1, keepdims=True) / _STAINED).clip(0, 1)
    return _levels(tile + share * (moved - tile))


def _macenko(tissue: Pixels) -> Normaliser:
    density = _DENSITY[tissue].astype(float)
    plane = np.linalg.eigh(density.T @ density).eigenvectors[:, :0:-1]
    plane[:, 0] *= np.sign(plane[:, 0].sum())
    along, across = (density @ plane).T
    angles = np.percentile(np.arctan2(across, along), [1, 99])
    if angles[1] - angles[0] < _NARROWEST_ANGLE:
        return np.asarray
    stains = plane @ [np.cos(angles), np.sin(angles)]
    # Haematoxylin is the one that absorbs more red.
    unmixing = np.linalg.pinv(stains[:, np.argsort(-stains[0])])
    reference = np.array(REFERENCES["macenko"]).T
    gain = _gain(reference[3], np.percentile(density @ unmixing.T, 99, axis=0))
    return partial(_map_density, (reference[:3] * gain) @ unmixing)


def _map_density(matrix: Floats, tile: Pixels) -> Pixels:
    return _levels(_WHITE * np.exp(-cv2.transform(_DENSITY[tile], matrix)))


def _gain(wanted: Floats, found: Floats) -> Floats:
    return np.asarray(wanted / found.clip(wanted / _MOST_GAIN, wanted * _MOST_GAIN))


def _lab(rgb: Pixels) -> Floats:
    return np.asarray(cv2.cvtColor(rgb.astype(np.float32) / 255, cv2.COLOR_RGB2Lab))


def _levels(rgb: Floats) -> Pixels:
    return np.asarray(np.rint(rgb).clip(0, 255), np.uint8)
