"""What a reader of any format gives: a pyramid's levels, from which any box is read."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from io import BytesIO
from itertools import pairwise, product
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from histoprog.formats.arrays import Floats, Integers, Pixels
from histoprog.slides.formats import GlassCentre, TooLargeError, UnreadableSlideError

Box = tuple[int, int, int, int]
"""x, y, width and height."""
Size = tuple[int, int]
"""Width and height."""
Colour = tuple[int, int, int]
Samples = NDArray[Any]
"""Rows by columns by channels: bytes of RGB, or fluorescence as float32."""

WHITE: Colour = 255, 255, 255
# A level that is nominally 4 times smaller reports 4.003, and must still serve a request for 4.
_DOWNSAMPLE_TOLERANCE = 1.02
_SHAPE_TOLERANCE = 0.02
_BLOCK_PX = 2048


@dataclass(frozen=True)
class Level:
    width: int
    height: int
    read: Callable[[Box], Samples]
    """Return a new array for a box that lies inside this level, in its own pixels."""
    tile: Size | None = None
    """The size of its stored tiles, in a format whose writers may pad a level to whole tiles."""


@dataclass(frozen=True)
class Scan:
    levels: list[Level]
    """From finest to coarsest."""
    spacing: tuple[float, float] | None
    """The recorded µm/px across and down, plausible or not."""
    profile: bytes | None
    background: Colour = WHITE
    origin: tuple[int, int] = (0, 0)
    """Where the scanned area starts on the level-0 plane."""
    centre: GlassCentre | None = None


def tiled_level(
    size: Size, tile: Size, load: Callable[[int, int], Samples | None], unscanned: Samples
) -> Level:
    """`load` gives the tile in a row and a column.

    `unscanned` is the pixel that stands for a missing tile, and gives the type of all.
    """
    wide, tall = tile

    def read(box: Box) -> Samples:
        x, y, width, height = box
        pixels = np.empty((height, width, len(unscanned)), unscanned.dtype)
        rows = range(y // tall, math.ceil((y + height) / tall))
        for row, column in product(rows, range(x // wide, math.ceil((x + width) / wide))):
            place = column * wide, row * tall, wide, tall
            part, piece = overlap(place, box), load(row, column)
            pixels[within(part, box)] = unscanned if piece is None else piece[within(part, place)]
        if pixels.dtype.kind == "f":
            pixels[~np.isfinite(pixels)] = 0
        return pixels

    return Level(*size, read, tile)


class Pyramid:
    """Levels from finest to coarsest, with glass of the colour `background` all around."""

    def __init__(
        self,
        levels: Sequence[Level],
        mpp: float,
        background: Colour | Floats,
        origin: tuple[int, int] = (0, 0),
        convert: Callable[[Pixels], Pixels] | None = None,
        stretch: float = 1,
        centre: GlassCentre | None = None,
    ) -> None:
        """`convert` changes colours. It comes after resizing, when there are fewest pixels.

        Stored pixels that are `stretch` times as tall as wide are read as squares of their width.
        """
        self.mpp, self.stretch, self.centre = mpp, stretch, centre
        self.origin = origin[0], round(stretch * origin[1])
        self.width, self.height = levels[0].width, levels[0].height
        if not all(0 < at.width <= self.width and 0 < at.height <= self.height for at in levels):
            raise UnreadableSlideError("The file is damaged: its levels' sizes make no sense.")
        self._levels = [level for level in levels if self._has_same_shape(level)]
        self.height = max(1, round(stretch * self.height))
        self._background = np.asarray(background, getattr(background, "dtype", np.uint8))
        self._convert = convert

    def read(self, box: Box, size: Size) -> Samples:
        pixels = self._read(box, size)
        return self._convert(pixels) if self._convert else pixels

    def _has_same_shape(self, level: Level) -> bool:
        """An image of other proportions is no level, and may be the slide's label."""
        across, down = level.width / self.width, level.height / self.height
        rounding = 1 / self.width + 1 / self.height
        return abs(across - down) <= rounding + _SHAPE_TOLERANCE * across

    def _read(self, box: Box, size: Size) -> Samples:
        x, y, width, height = box
        if min(width, height, *size) < 1:
            raise ValueError(f"Cannot read the box {box} at size {size}: one of them is empty.")
        level = self._coarsest_within(min(width / size[0], height / size[1]))
        across, down = level.width / self.width, level.height / self.height
        # Whole pixels of the level: an origin between them would be interpolated, and so blurred.
        left, top = round(x * across), round(y * down)
        window = left, top, max(1, round(width * across)), max(1, round(height * down))
        if max(window[2:]) > _BLOCK_PX:
            return resize(self._read_in_blocks(level, window, size), size)
        return resize(self._read_on_glass(level, window), size)

    def _coarsest_within(self, downsample: float) -> Level:
        narrowest = self.width / (max(1, downsample) * _DOWNSAMPLE_TOLERANCE)
        return [level for level in self._levels if level.width >= narrowest][-1]

    def _read_in_blocks(self, level: Level, window: Box, size: Size) -> Samples:
        """Shrink the window a block at a time, to `size` but at least a pixel for each block."""
        x, y, width, height = window
        rows = []
        for top, tall, shrunk_height in _split_axis(y, height, size[1]):
            blocks = [
                resize(
                    self._read_on_glass(level, (left, top, wide, tall)),
                    (shrunk_width, shrunk_height),
                )
                for left, wide, shrunk_width in _split_axis(x, width, size[0])
            ]
            rows.append(np.hstack(blocks))
        return np.vstack(rows)

    def _read_on_glass(self, level: Level, window: Box) -> Samples:
        inside = overlap(window, (0, 0, level.width, level.height))
        if inside == window:
            return level.read(window)
        pixels = np.full((window[3], window[2], len(self._background)), self._background)
        if min(inside[2:]) > 0:
            pixels[within(inside, window)] = level.read(inside)
        return pixels


def resize(pixels: Samples, size: Size) -> Samples:
    height, width = pixels.shape[:2]
    if (width, height) == size:
        return pixels
    shrinks = width * height > size[0] * size[1]
    if pixels.dtype != np.uint8:
        # A cubic would overshoot into negative light, and OpenCV averages four channels at most.
        method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
        planes = np.moveaxis(pixels, 2, 0)
        return np.dstack([cv2.resize(plane, size, interpolation=method) for plane in planes])
    double = 2 * size[0], 2 * size[1]
    if 0.75 < width / double[0] < 1.1 and 0.75 < height / double[1] < 1.1:
        # OpenCV halves so much faster than it shrinks by a fraction that this detour pays.
        pixels = np.asarray(cv2.resize(pixels, double, interpolation=cv2.INTER_LINEAR))
    method = cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(pixels, size, interpolation=method))


def overlap(one: Box, other: Box) -> Box:
    """The box that both cover. Its width or height is not positive if there is none."""
    left, top = max(one[0], other[0]), max(one[1], other[1])
    right = min(one[0] + one[2], other[0] + other[2])
    bottom = min(one[1] + one[3], other[1] + other[3])
    return left, top, right - left, bottom - top


def within(part: Box, whole: Box) -> tuple[slice, slice]:
    """The rows and columns that `part` takes up in an array that holds `whole`."""
    left, top = part[0] - whole[0], part[1] - whole[1]
    return slice(top, top + part[3]), slice(left, left + part[2])


def _split_axis(start: int, length: int, shrunk: int) -> list[tuple[int, int, int]]:
    """Cut one axis into blocks: the start, the length and the shrunk length of each."""
    blocks = math.ceil(length / _BLOCK_PX)
    shrunk = max(shrunk, blocks)
    cuts = [block * shrunk // blocks for block in range(blocks + 1)]
    edges = [(start + round(cut * length / shrunk), cut) for cut in cuts]
    return [(at, end - at, next_cut - cut) for (at, cut), (end, next_cut) in pairwise(edges)]


# Some writers pad a pyramid's levels to whole tiles, so that their sizes belie their scale.

_MOST_DOWNSAMPLE = 4096


def without_padding(levels: Sequence[Level]) -> list[Level]:
    sizes = _true_sizes([((level.width, level.height), level.tile) for level in levels])
    return [Level(*size, levels[index].read) for index, size in sizes.items()]


def _true_sizes(levels: Sequence[tuple[Size, Size | None]]) -> dict[int, Size]:
    """From each level's stored size and that of its tiles. A level of doubtful scale has none."""
    base = levels[0][0]
    sizes, finer = {0: base}, 1
    for index, (size, tile) in enumerate(levels[1:], 1):
        fitting = _downsamples(base, size, tile, finer) if tile else []
        if not fitting:
            sizes[index], finer = size, max(finer, base[0] // max(size[0], 1))
        elif len(fitting) == 1:
            finer = fitting[0]
            width, height = (max(1, round(side / finer)) for side in base)
            sizes[index] = min(width, size[0]), min(height, size[1])
    return sizes


def _downsamples(base: Size, size: Size, tile: Size, finer: int) -> list[int]:
    """The likely whole factors, above `finer`, that give this size once it is padded."""
    if size[0] % tile[0] or size[1] % tile[1]:
        return []
    sides = list(zip(base, size, tile, strict=True))
    fitting = [
        by
        for by in range(finer + 1, _MOST_DOWNSAMPLE + 1)
        if all(own - step < math.ceil(full / by) and full // by <= own for full, own, step in sides)
    ]
    exact = [by for by in fitting if all(abs(full / by - own) < 1 for full, own, _ in sides)]
    halvings = [by for by in fitting if by.bit_count() == 1]
    return [by for by in exact if by in halvings] or sorted({*exact, *halvings}) or fitting


# The largest images that are read. Each limit is checked before any pixel is.

_MAX_SIDE_PX = 1_000_000
_MAX_SIDE_MM = 250
_MAX_COARSEST_LEVEL_PIXELS = 40_000_000_000
_MAX_PIECE_PIXELS = 16_384**2
"""Of what must be decoded in one go: a PNG, a JPEG, or a compressed strip of a TIFF."""
MAX_TILE_PX = 8192

_SAVE_AS_PYRAMID = "Save it as a tiled, pyramidal TIFF."


def check_size(levels: Sequence[Level], mpp: float) -> None:
    side = max(levels[0].width, levels[0].height)
    if side > _MAX_SIDE_PX:
        raise TooLargeError(
            f"The image is {side:,} pixels long, and the limit is {_MAX_SIDE_PX:,}. Crop it."
        )
    if levels[-1].width * levels[-1].height > _MAX_COARSEST_LEVEL_PIXELS:
        raise TooLargeError(
            f"The image has no level within the limit of {_MAX_COARSEST_LEVEL_PIXELS:,} pixels. "
            + _SAVE_AS_PYRAMID
        )
    if side * mpp / 1000 > _MAX_SIDE_MM:
        raise TooLargeError(
            f"At {mpp:.4g} µm/px the image is {side * mpp / 1000:,.0f} mm long, and the limit is "
            f'{_MAX_SIDE_MM}. Give its true µm/px in the samplesheet\'s "mpp" column.'
        )


def check_piece(width: int, height: int) -> None:
    if width * height > _MAX_PIECE_PIXELS:
        raise TooLargeError(
            f"The image stores {width:,} × {height:,} pixels in one piece, and the limit is "
            f"{_MAX_PIECE_PIXELS:,}. {_SAVE_AS_PYRAMID}"
        )


# Bring stored colours to 8-bit sRGB.

_CAMERA_DEPTHS = (8, 10, 12, 14, 16)
_SOME_OF_EVERY_COLOUR = np.mgrid[:256:15, :256:15, :256:15].T.reshape(1, -1, 3).astype(np.uint8)


@lru_cache(2)
def srgb_converter(profile: bytes | None) -> Callable[[Pixels], Pixels] | None:
    """Convert RGB from an ICC profile. None if there is nothing to change.

    A table of all colours is several times faster than LittleCMS, and serves a scanner's slides.
    """
    transform = to_srgb(profile, "RGB")
    if transform is None:
        return None
    probe = np.asarray(transform.apply(Image.fromarray(_SOME_OF_EVERY_COLOUR)), int)
    if np.abs(probe - _SOME_OF_EVERY_COLOUR).max() <= 1:
        return None
    table = np.arange(2**24, dtype="<u4")
    for part in table.reshape(256, -1):
        colours = Image.frombytes("RGB", (len(part), 1), part.tobytes(), "raw", "RGBX")
        part[:] = np.frombuffer(transform.apply(colours).tobytes("raw", "RGBX"), "<u4")
    return partial(_look_up, table)


def _look_up(table: Integers, pixels: Pixels) -> Pixels:
    colours = cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA).view("<u4") & 0xFFFFFF
    return np.asarray(cv2.cvtColor(table.take(colours).view(np.uint8), cv2.COLOR_RGBA2RGB))


def to_srgb(profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """As in a picture viewer, a profile that is damaged or for another mode counts as none."""
    if not profile:
        return None
    try:
        return ImageCms.buildTransform(
            BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB"
        )
    except ImageCms.PyCMSError:
        return None


def flatten(image: Image.Image, glass: Colour, inks: ImageCms.ImageCmsTransform | None) -> Pixels:
    """RGB, with glass wherever the image is transparent. `inks` converts CMYK."""
    if image.mode == "CMYK" and inks:
        return np.array(inks.apply(image))
    if not image.has_transparency_data:
        return np.array(image.convert("RGB"))
    layer = image if image.mode == "RGBA" else image.convert("RGBA")
    flat = Image.new("RGB", image.size, glass)
    flat.paste(layer, mask=layer)
    return np.array(flat)


def camera_depth(brightest: int) -> int:
    """Cameras save 10 to 14 bits in 16 without scaling them, and glass nearly fills their range."""
    return next(depth for depth in _CAMERA_DEPTHS if brightest < 2**depth)


def to_8_bits(samples: Integers, depth: int) -> Pixels:
    if samples.dtype == np.uint8:
        return np.asarray(samples, np.uint8)
    return np.asarray(np.minimum(samples >> (depth - 8), 255), np.uint8)


# Levels as they are to be seen: upright, and with all scenes on one plane.

# By EXIF orientation: whether to transpose the stored pixels, then mirror x, then mirror y.
_TURNS = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


def upright(level: Level, orientation: int) -> Level:
    """The level as a picture viewer shows it."""
    if orientation not in _TURNS:
        return level
    transpose, mirror_x, mirror_y = _TURNS[orientation]
    if transpose:
        level = Level(level.height, level.width, partial(_read_transposed, level))
    return Level(level.width, level.height, partial(_read_mirrored, level, mirror_x, mirror_y))


def _read_transposed(level: Level, box: Box) -> Pixels:
    x, y, width, height = box
    return level.read((y, x, height, width)).swapaxes(0, 1)


def _read_mirrored(level: Level, mirror_x: bool, mirror_y: bool, box: Box) -> Pixels:
    x, y, width, height = box
    left = level.width - x - width if mirror_x else x
    top = level.height - y - height if mirror_y else y
    pixels = level.read((left, top, width, height))
    return np.ascontiguousarray(pixels[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1])


# A scene starts on a multiple of this, and so on whole pixels of every level, after as wide a gap.
_STEP_PX = 1024


@dataclass(frozen=True)
class Scene:
    size: Size
    """In the level-0 pixels of the main image."""
    open: Callable[[], list[Level]]


def stack_scenes(main: list[Level], others: list[Scene]) -> list[Level]:
    """Lay separately scanned regions one below another. The main image keeps its coordinates."""
    scenes = [Scene((main[0].width, main[0].height), lambda: main), *others]
    places, top = [], 0
    for scene in scenes:
        places.append((0, top, *scene.size))
        top += _STEP_PX * (-(-scene.size[1] // _STEP_PX) + 1)
    width, height = max(place[2] for place in places), places[-1][1] + places[-1][3]

    # Each open scene holds a cache of tiles, and reading row by row meets one at a time.
    @lru_cache(2)
    def opened(index: int) -> Pyramid:
        return Pyramid(scenes[index].open(), 1, WHITE)

    def read(by: int, box: Box) -> Pixels:
        pixels = np.full((box[3], box[2], 3), WHITE, np.uint8)
        for index, (_, y, wide, tall) in enumerate(places):
            part = overlap(box, (0, y // by, wide // by, tall // by))
            if min(part[2:]) > 0:
                scene, (left, upper, across, down) = opened(index), part
                zoom = by * scene.width / wide
                x, y, w, h = (round(zoom * at) for at in (left, upper - y // by, across, down))
                own = x, y, max(w, 1), max(h, 1)
                pixels[within(part, box)] = scene.read(own, (across, down))
        return pixels

    downsamples = sorted({round(main[0].width / level.width) for level in main})
    return [Level(-(-width // by), -(-height // by), partial(read, by)) for by in downsamples]
