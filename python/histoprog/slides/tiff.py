"""Read through tifffile the TIFFs that OpenSlide refuses or misreads."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import product

import numpy as np
from defusedxml import ElementTree
from PIL import Image, ImageCms
from tifffile import (
    COMPRESSION,
    EXTRASAMPLE,
    PHOTOMETRIC,
    PLANARCONFIG,
    RESUNIT,
    TIFF,
    TiffFile,
    TiffPage,
    TiffPageSeries,
)

from histoprog.formats.arrays import Integers, Pixels
from histoprog.slides.formats import (
    MICROMETRES,
    NotBrightfieldError,
    UnreadableRegionError,
    UnreadableSlideError,
    UnsuitableSlideError,
    spacing_of,
)
from histoprog.slides.levels import (
    WHITE,
    Box,
    Level,
    Scan,
    Scene,
    Size,
    camera_depth,
    check_piece,
    flatten,
    overlap,
    stack_scenes,
    to_8_bits,
    to_srgb,
    upright,
    within,
    without_padding,
)
from histoprog.slides.stored_tiles import MALFORMED, check_tile_size, check_whole, decoder_for

# What an OME-TIFF's XML says of one of its images.

_PLAIN_CHANNEL = re.compile(r"|r|g|b|red|green|blue|(c|ch|channel)?[\W\d_]*", re.I)

Order = tuple[int, ...]
"""Which of the stored channels are red, green and blue."""
RGB: Order = 0, 1, 2


@dataclass(frozen=True)
class OmeImage:
    spacing: tuple[float, float] | None = None
    may_be_rgb: bool = True
    """No channel is named for a dye."""
    order: Order = RGB


def describe_ome(xml: str | None, width: int, height: int, earlier: int = 0) -> OmeImage:
    """`earlier` counts the file's images of this size that come before the one to describe."""
    alike = [
        pixels
        for pixels in ElementTree.fromstring(xml or "<OME/>").iterfind("{*}Image/{*}Pixels")
        if (pixels.get("SizeX"), pixels.get("SizeY")) == (str(width), str(height))
    ]
    if earlier >= len(alike):
        return OmeImage()
    pixels = alike[earlier]
    across, down = (
        float(pixels.get(f"PhysicalSize{axis}", 0))
        * MICROMETRES.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), 0)
        for axis in "XY"
    )
    channels = pixels.findall("{*}Channel")
    names = [channel.get("Name", "").strip() for channel in channels]
    dyed = any(channel.get("Fluor") for channel in channels)
    dyed |= not all(map(_PLAIN_CHANNEL.fullmatch, names))
    initials = [name[:1].lower() for name in names]
    named = not dyed and sorted(initials) == sorted("rgb")
    order = tuple(map(initials.index, "rgb")) if named else RGB
    return OmeImage((across, down or across) if across else None, not dyed, order)


# The stored samples of a TIFF's tiles or strips.

_RAW_ROWS = 16


class Pieces:
    """Pages of one size and layout, cut into `rows` and `columns` of `width` by `height`."""

    def __init__(self, pages: list[TiffPage]) -> None:
        first = pages[0]
        if first.compression not in TIFF.DECOMPRESSORS:
            raise UnreadableSlideError(
                f"The TIFF's compression, {first.compression}, is unknown. Save it with another."
            )
        self.pages = pages
        # Uncompressed rows can be read a few at a time, however tall their strip is.
        self._raw = all(map(_is_raw, pages))
        self.width = first.tilewidth or first.imagewidth
        self.height = _RAW_ROWS if self._raw else first.tilelength or first.rowsperstrip
        check_piece(self.width, self.height)
        self.rows = math.ceil(first.imagelength / self.height)
        self.columns = math.ceil(first.imagewidth / self.width)
        # Bio-Formats has tagged YCbCr streams as RGB. tifffile knows them by their JFIF marker.
        mistagged = first.photometric == PHOTOMETRIC.RGB and first.is_jfif
        self._checked = decoder_for(first) if first.is_tiled and not mistagged else None

    def decode(self, row: int, column: int) -> Integers | None:
        """Rows by columns by samples, or None for a piece that was never scanned."""
        try:
            planes = [
                self._rows(page, plane, row) if self._raw else self._piece(page, plane, row, column)
                for page in self.pages
                for plane in range(page.shaped[0])
            ]
            found = [plane for plane in planes if plane is not None]
            if len(found) < len(planes):
                return None
            return found[0] if len(found) == 1 else np.concatenate(found, axis=2)
        except MALFORMED as error:
            raise UnreadableRegionError("Part of the image is corrupt.") from error

    def _piece(self, page: TiffPage, plane: int, row: int, column: int) -> Integers | None:
        index = (plane * self.rows + row) * self.columns + column
        if not page.databytecounts[index]:
            return None
        stream = _bytes(page, page.dataoffsets[index], page.databytecounts[index])
        if self._checked and (pixels := self._checked(stream)) is not None:
            return pixels
        if page.compression == COMPRESSION.JPEG and b"\xff\xd9" not in stream[-64:]:
            raise UnreadableRegionError("Part of the image is cut short.")
        samples, _, _ = page.decode(stream, index, jpegtables=page.jpegtables)
        height = min(self.height, page.imagelength - row * self.height)
        width = min(self.width, page.imagewidth - column * self.width)
        return np.asarray(samples)[0, :height, :width].reshape(height, width, page.shaped[-1])

    def _rows(self, page: TiffPage, plane: int, row: int) -> Integers:
        kind = np.dtype(page.dtype).newbyteorder(page.parent.byteorder)
        line = self.width * page.shaped[-1] * kind.itemsize
        start = page.dataoffsets[0] + (plane * page.imagelength + row * _RAW_ROWS) * line
        height = min(_RAW_ROWS, page.imagelength - row * _RAW_ROWS)
        samples = np.frombuffer(_bytes(page, start, height * line), kind)
        return samples.reshape(height, self.width, page.shaped[-1])


def _is_raw(page: TiffPage) -> bool:
    return page.is_final and not page.is_tiled and sum(page.databytecounts) >= page.nbytes


def _bytes(page: TiffPage, offset: int, length: int) -> bytes:
    page.parent.filehandle.seek(offset)
    return page.parent.filehandle.read(length)


# Read a TIFF's levels through tifffile, a tile or a strip at a time.

TILE_CACHE_BYTES = 128 * 2**20
# A strip spans the image, and is decoded again for each block across it unless it is kept.
STRIP_CACHE_BYTES = 512 * 2**20
_PIECES_SAMPLED_FOR_DEPTH = 64
_ALPHA_MODES: dict[int, str] = {EXTRASAMPLE.ASSOCALPHA: "RGBa", EXTRASAMPLE.UNASSALPHA: "RGBA"}


def read_levels(planes: list[list[TiffPage]], order: Order) -> list[Level]:
    """`planes` has, for each level, the pages whose samples make up its colour."""
    stored = [Pieces(pages) for pages in planes]
    first = planes[0][0]
    depth = 8 if first.dtype == np.uint8 else _depth(stored[-1])
    inks = to_srgb(first.iccprofile, "CMYK")
    levels = []
    for pieces in stored:
        page = pieces.pages[0]
        budget = TILE_CACHE_BYTES if page.is_tiled else STRIP_CACHE_BYTES
        cache = lru_cache(max(1, budget // (3 * pieces.width * pieces.height)))
        load = cache(partial(_load, pieces, depth, inks))
        tile = (pieces.width, pieces.height) if page.is_tiled else None
        read = partial(_read, pieces, load, order)
        levels.append(Level(page.imagewidth, page.imagelength, read, tile))
    return without_padding(levels)


def _read(
    pieces: Pieces, load: Callable[[int, int], Pixels | None], order: Order, box: Box
) -> Pixels:
    x, y, width, height = box
    wide, tall = pieces.width, pieces.height
    pixels = np.empty((height, width, 3), np.uint8)
    rows = range(y // tall, math.ceil((y + height) / tall))
    for row, column in product(rows, range(x // wide, math.ceil((x + width) / wide))):
        place = column * wide, row * tall, wide, tall
        part, piece = overlap(place, box), load(row, column)
        pixels[within(part, box)] = WHITE if piece is None else piece[within(part, place)]
    return pixels if order == RGB else pixels.take(order, axis=2)


def _load(
    pieces: Pieces, depth: int, inks: ImageCms.ImageCmsTransform | None, row: int, column: int
) -> Pixels | None:
    page = pieces.pages[0]
    if (samples := pieces.decode(row, column)) is None:
        return None
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        palette = to_8_bits(page.colormap.T, camera_depth(int(page.colormap.max())))
        return np.asarray(palette.take(samples[..., 0], axis=0, mode="clip"))
    pixels = to_8_bits(samples, depth)
    if page.photometric == PHOTOMETRIC.SEPARATED:
        mode = "CMYK"
    elif page.photometric == PHOTOMETRIC.YCBCR and page.compression not in TIFF.IMAGE_COMPRESSIONS:
        mode = "YCbCr"
    elif page.extrasamples and page.extrasamples[0] in _ALPHA_MODES:
        mode = _ALPHA_MODES[page.extrasamples[0]]
    else:
        return np.ascontiguousarray(pixels[..., :3])
    size = pixels.shape[1], pixels.shape[0]
    return flatten(Image.frombytes(mode, size, pixels[..., :4].tobytes()), WHITE, inks)


def _depth(pieces: Pieces) -> int:
    count, brightest = pieces.rows * pieces.columns, 0
    for index in range(0, count, math.ceil(count / _PIECES_SAMPLED_FOR_DEPTH)):
        with suppress(UnreadableRegionError):
            if (samples := pieces.decode(*divmod(index, pieces.columns))) is not None:
                brightest = max(brightest, int(samples[..., :3].max()))
    return camera_depth(brightest)


# The TIFFs that OpenSlide refuses or misreads: OME, untiled, planar, palette, CMYK and 16-bit.

_NOT_TISSUE = re.compile(r"(.*\n)?\W*(slide )?(label|macro|overview|thumbnail)( image)?\b", re.I)
# Against the main image: a scene scanned at 10× beside one at 40×.
_COARSEST_SCENE = 4.1
_RGB = (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
_SAMPLES: dict[int, int] = dict.fromkeys(_RGB, 3)
_SAMPLES |= {PHOTOMETRIC.PALETTE: 1, PHOTOMETRIC.SEPARATED: 4}
_UNITS: dict[int, str] = {RESUNIT.INCH: "inch", RESUNIT.CENTIMETER: "cm"}


def suits_openslide(tiff: TiffFile) -> bool:
    """Whether this is a plain pyramid. OpenSlide would take a tiled label for one of its levels."""
    first = tiff.pages.first
    return (
        first.is_tiled
        and first.photometric in _RGB
        and first.dtype == np.uint8
        and first.planarconfig == PLANARCONFIG.CONTIG
        and not (tiff.is_ome or first.subifds)
        and not any(_NOT_TISSUE.match(page.aspage().description) for page in tiff.pages[1:])
    )


def main_image(tiff: TiffFile) -> TiffPageSeries:
    """The largest image that is no label."""
    images = [each for each in tiff.series if not _is_label(each)]
    if not images:
        raise UnreadableSlideError("The file holds only a label or an overview of the slide.")
    return max(images, key=lambda each: each.keyframe.imagewidth * each.keyframe.imagelength)


def read_tiff(tiff: TiffFile) -> Scan:
    """Read the main image and an OME-TIFF's other scenes, each at its first focal plane."""
    main = main_image(tiff)
    first, ome = main.keyframe, _describe(tiff, main)
    scan = Scan(_levels(main, ome), recorded_spacing(tiff, first, ome), first.iccprofile)
    scenes = []
    images = [(image, _describe(tiff, image)) for image in tiff.series] if tiff.is_ome else []
    for image, own in images:
        if image is main or not (zoom := _zoom_of_scene(image, own, ome)):
            continue
        # Bio-Formats can write each level of each scene's pyramid as an image of its own.
        if any(_is_reduced_copy(image, own, *other) for other in images):
            continue
        # A mask or a fluorescence image may be stored beside the section.
        with suppress(NotBrightfieldError):
            base = _levels(image, own)[0]
            size = round(zoom * base.width), round(zoom * base.height)
            scenes.append(Scene(size, partial(_levels, image, own)))
    if scenes and not ome.spacing:
        raise UnsuitableSlideError(
            f"The OME-TIFF holds {len(scenes) + 1} images and no pixel size, so a scene cannot be "
            "told from a label. Save each scene by itself, as `bfconvert -series N` does."
        )
    return replace(scan, levels=stack_scenes(scan.levels, scenes)) if scenes else scan


def _describe(tiff: TiffFile, image: TiffPageSeries) -> OmeImage:
    alike = [each for each in tiff.series if _size(each.keyframe) == _size(image.keyframe)]
    earlier = [each is image for each in alike].index(True)
    return describe_ome(tiff.ome_metadata, *_size(image.keyframe), earlier)


def _size(page: TiffPage) -> Size:
    return page.imagewidth, page.imagelength


def _zoom_of_scene(image: TiffPageSeries, own: OmeImage, main: OmeImage) -> float | None:
    """The main image's pixels to one of a scene's. A label or an overview is none."""
    if _is_label(image) or (own.spacing is None) != (main.spacing is None):
        return None
    zoom = own.spacing[0] / main.spacing[0] if own.spacing and main.spacing else 1
    return None if zoom > _COARSEST_SCENE else zoom


def _is_reduced_copy(
    image: TiffPageSeries, own: OmeImage, larger: TiffPageSeries, theirs: OmeImage
) -> bool:
    across, down = np.divide(_size(larger.keyframe), _size(image.keyframe))
    if across <= 1.5 or not math.isclose(across, down, rel_tol=0.02) or _is_label(larger):
        return False
    if own.spacing is None or theirs.spacing is None:
        return own.spacing is None
    if math.isclose(own.spacing[0] / theirs.spacing[0], across, rel_tol=0.02):
        return True
    # A level may be given the pixel size of its base, and is then known by its size in pixels.
    reduced = np.divide(_size(larger.keyframe), round(across))
    return own.spacing == theirs.spacing and bool(abs(reduced - _size(image.keyframe)).max() < 1)


def _levels(image: TiffPageSeries, ome: OmeImage) -> list[Level]:
    planes = [_planes(level, ome) for level in image.levels if not _is_label(level)]
    for page in (page for level in planes for page in level):
        check_tile_size(page)
        check_whole(page)
    orientation = image.keyframe.tags.valueof("Orientation", 1)
    return [upright(level, orientation) for level in read_levels(planes, ome.order)]


def recorded_spacing(tiff: TiffFile, page: TiffPage, ome: OmeImage) -> tuple[float, float] | None:
    unit = (tiff.imagej_metadata or {}).get("unit") or _UNITS.get(page.resolutionunit, "")
    return ome.spacing or spacing_of(page.resolution, unit)


def _is_label(image: TiffPageSeries) -> bool:
    page = image.keyframe
    # The first page's description is of the whole file.
    names = [image.name, page.description if page is not page.parent.pages.first else ""]
    return any(_NOT_TISSUE.match(name) for name in names)


def _planes(level: TiffPageSeries, ome: OmeImage) -> list[TiffPage]:
    """One page of colour, or three that hold red, green and blue."""
    first = level.keyframe
    if first.dtype not in (np.uint8, np.uint16):
        raise NotBrightfieldError(f"it holds intensities of type {first.dtype}, not colours")
    if first.photometric in _SAMPLES:
        if first.samplesperpixel < _SAMPLES[first.photometric] + len(first.extrasamples):
            raise UnreadableSlideError("The TIFF is damaged: it lacks a colour. Copy it again.")
        return [page_of(level, 0)]
    sizes = dict(zip(level.axes, level.shape, strict=True))
    channels = sizes.get("C") or math.prod(n for axis, n in sizes.items() if axis not in "YXZT")
    if channels != 3 or first.dtype != np.uint8 or not ome.may_be_rgb:
        raise NotBrightfieldError(
            "it has one grey channel"
            if channels == 1
            else f"its {channels} channels are not red, green and blue"
        )
    if first.samplesperpixel == 3:
        return [page_of(level, 0)]
    later = level.axes.partition("C")[2] if "C" in sizes else ""
    stride = math.prod(sizes[axis] for axis in later if axis not in "YX")
    return [page_of(level, channel * stride) for channel in range(3)]


def page_of(level: TiffPageSeries, index: int) -> TiffPage:
    if (page := level[index]) is None:
        raise UnreadableSlideError("Part of the image is in another file. Save it as one file.")
    return page.aspage()
