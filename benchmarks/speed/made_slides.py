"""Aperio-style test slides of any size, written quickly from a few squares of tissue."""

import os
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import tifffile

from histoprog.formats.arrays import Pixels
from histoprog.slides.reader import open_slide

MPP = 0.252
"""As on many 40× scanners. At exactly 0.25, tiles of 0.5 µm/px would need no true resampling."""
TISSUE = "HISTOPROG_BENCH_TISSUE"
"""The environment variable that names a slide to take tissue from. Otherwise it is simulated."""
_STORED_PX, _SQUARE_PX, _QUALITY, _GLASS = 240, 960, 70, 243
_SQUARE = _SQUARE_PX, _SQUARE_PX

Content = Callable[[], list[Pixels]]


def tissue() -> list[Pixels]:
    if os.environ.get(TISSUE):
        return _fullest_squares(Path(os.environ[TISSUE]))
    from histoprog.simulate.tissue import PATTERNS, render

    return [render(pattern, _SQUARE, MPP) for pattern in PATTERNS]


def noise() -> list[Pixels]:
    """It takes about as many bytes as real tissue, and needs no SciPy, unlike simulated tissue."""
    coarse = np.random.default_rng(0).integers(60, 240, (4, 200, 200, 3), np.uint8)
    return [cv2.resize(square, _SQUARE, interpolation=cv2.INTER_CUBIC) for square in coarse]


def make_slide(
    folder: Path,
    width: int,
    height: int,
    seed: int = 0,
    full: bool = False,
    content: Content = tissue,
) -> Path:
    """An oval of tissue on glass, or a `full` slide of it, in RGB JPEG at levels 1, 4 and 16."""
    path = folder / f"{content.__name__}-{width}x{height}-{seed}{'-full' * full}.svs"
    y, x = np.mgrid[:height:_SQUARE_PX, :width:_SQUARE_PX] + _SQUARE_PX / 2
    inside = full | (np.hypot(x / width - 0.5, y / height - 0.5) < 0.46)
    choices = len(_squares(content, _SQUARE_PX))
    layout = inside * np.random.default_rng(seed).integers(1, choices, inside.shape)
    description = f"Aperio Image Library\n{width}x{height} JPEG/RGB|AppMag = 40|MPP = {MPP}"
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for downsample in (1, 4, 16):
            shape = height // downsample, width // downsample
            tiff.write(
                _stored_tiles(content, layout, _SQUARE_PX // downsample, shape),
                shape=(*shape, 3),
                dtype=np.uint8,
                tile=(_STORED_PX, _STORED_PX),
                photometric="rgb",
                compression="jpeg",
                compressionargs={"outcolorspace": "rgb"},
                subsampling=(1, 1),
                description=description,
                metadata=None,
            )
    return path


def _stored_tiles(
    content: Content, layout: np.ndarray, side: int, shape: tuple[int, int]
) -> Iterator[bytes]:
    """A stored tile is one of a square's `parts` by `parts`, or holds `span` by `span` squares."""
    span, parts = max(1, _STORED_PX // side), max(1, side // _STORED_PX)
    layout = np.pad(layout, (0, span))
    for y, x in np.ndindex(*(-(-length // _STORED_PX) for length in shape)):
        top, left = y * span // parts, x * span // parts
        numbers = tuple(map(tuple, layout[top : top + span, left : left + span].tolist()))
        yield _encoded(content, numbers, side, y % parts, x % parts)


@cache
def _encoded(content: Content, numbers: tuple, side: int, row: int, column: int) -> bytes:
    squares = _squares(content, side)
    block = np.vstack([np.hstack([squares[number] for number in line]) for line in numbers])
    tile = block[row * _STORED_PX :, column * _STORED_PX :][:_STORED_PX, :_STORED_PX]
    return bytes(imagecodecs.jpeg8_encode(tile, _QUALITY, colorspace="rgb", outcolorspace="rgb"))


@cache
def _squares(content: Content, side: int) -> list[Pixels]:
    """Glass, then each square in four turns."""
    if side != _SQUARE_PX:
        whole = _squares(content, _SQUARE_PX)
        return [cv2.resize(each, (side, side), interpolation=cv2.INTER_AREA) for each in whole]
    turned = [np.rot90(square, turns).copy() for square in content() for turns in range(4)]
    return [np.full((*_SQUARE, 3), _GLASS, np.uint8), *turned]


def _fullest_squares(path: Path) -> list[Pixels]:
    with open_slide(path) as slide:
        side = round(_SQUARE_PX * MPP / slide.mpp)
        columns, rows = max(1, slide.width // side), max(1, slide.height // side)
        overview = slide.read((0, 0, columns * side, rows * side), (columns, rows))
        darkest = np.argsort(overview[..., 1], axis=None)[: min(16, max(1, rows * columns // 4))]
        corners = [divmod(int(index), columns) for index in darkest]
        return [slide.read((x * side, y * side, side, side), _SQUARE) for y, x in corners]
