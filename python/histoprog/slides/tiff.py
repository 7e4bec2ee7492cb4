"""Read through tifffile the TIFFs that OpenSlide refuses or misreads.

Those are OME, untiled, planar, palette, CMYK and 16-bit pictures, most codecs, stacks of focal
planes, Leica regions that differ, and all fluorescence.
"""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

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
    TiffFileError,
    TiffPage,
    TiffPageSeries,
)

from histoprog.formats.arrays import Floats, Pixels
from histoprog.slides.focus import sharpest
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
    Pyramid,
    Samples,
    Scan,
    Scene,
    Size,
    camera_depth,
    flatten,
    stack_scenes,
    tiled_level,
    to_8_bits,
    to_srgb,
    upright,
    without_padding,
)
from histoprog.slides.stored_tiles import Pieces, true_photometric

# What an OME-TIFF's XML says of one of its images.

_PLAIN_CHANNEL = re.compile(r"|r|g|b|red|green|blue|(c|ch|channel)?[\W\d_]*", re.I)

_Order = tuple[int, ...]
"""Which of the stored channels are red, green and blue."""
RGB: _Order = 0, 1, 2


@dataclass(frozen=True)
class _OmeImage:
    spacing: tuple[float, float] | None = None
    may_be_rgb: bool = True
    """No channel is named for a dye."""
    order: _Order = RGB
    names: tuple[str, ...] = ()


def _describe_ome(xml: str | None, width: int, height: int, earlier: int = 0) -> _OmeImage:
    """`earlier` counts the file's images of this size that come before the one to describe."""
    alike = [
        pixels
        for pixels in ElementTree.fromstring(xml or "<OME/>").iterfind("{*}Image/{*}Pixels")
        if (pixels.get("SizeX"), pixels.get("SizeY")) == (str(width), str(height))
    ]
    if earlier >= len(alike):
        return _OmeImage()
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
    called = tuple(channel.get("Name") or channel.get("Fluor", "") for channel in channels)
    return _OmeImage((across, down or across) if across else None, not dyed, order, called)


# Which of a file's images show the tissue, and their colours.


_NOT_TISSUE = re.compile(r"(.*\n)?\W*(slide )?(label|macro|overview|thumbnail)( image)?\b", re.I)
# Against the main image: a scene scanned at 10× beside one at 40×.
_COARSEST_SCENE = 4.1
_RGB = (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
_SAMPLES: dict[int, int] = dict.fromkeys(_RGB, 3)
_SAMPLES |= {PHOTOMETRIC.PALETTE: 1, PHOTOMETRIC.SEPARATED: 4}
_UNITS: dict[int, str] = {RESUNIT.INCH: "inch", RESUNIT.CENTIMETER: "cm"}
_APERIO_MPP = re.compile(r"\|\s*MPP = (\d*[.,]?\d+)")
_OPENSLIDE_CODECS = (
    *(COMPRESSION.NONE, COMPRESSION.LZW, COMPRESSION.JPEG),
    *(COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE),
)
_APERIO_CODECS = (COMPRESSION.APERIO_JP2000_YCBC, COMPRESSION.APERIO_JP2000_RGB)


def suits_openslide(tiff: TiffFile, vendor: str) -> bool:
    """Whether an Aperio or generic TIFF is a plain pyramid, in the colours that its tags say."""
    first, later = tiff.pages.first, [page.aspage() for page in tiff.pages[1:]]
    if true_photometric(first) != first.photometric:
        return False
    if any(page.is_tiled and page.shape == first.shape for page in later):
        return False
    if vendor == "aperio":
        return first.compression in (*_OPENSLIDE_CODECS, *_APERIO_CODECS)
    return (
        first.compression in _OPENSLIDE_CODECS
        and first.photometric in _RGB
        and first.dtype == np.uint8
        and first.planarconfig == PLANARCONFIG.CONTIG
        and not (tiff.is_ome or first.subifds)
        # OpenSlide would take a tiled label for one of the levels.
        and not any(_NOT_TISSUE.match(page.description) for page in later)
    )


def _main_image(tiff: TiffFile) -> TiffPageSeries:
    """The largest image that is no label."""
    images = [each for each in tiff.series if not _is_label(each)]
    if not images:
        raise UnreadableSlideError("The file holds only a label or an overview of the slide.")
    return max(images, key=lambda each: each.keyframe.imagewidth * each.keyframe.imagelength)


def read_tiff(tiff: TiffFile) -> Scan:
    """Read the main image and any other scenes of OME or Leica, each at its sharpest plane."""
    main = _main_image(tiff)
    first, ome = main.keyframe, _describe(tiff, main)
    scan = Scan(_levels(main, ome), _recorded_spacing(tiff, first, ome), first.iccprofile)
    scenes = []
    has_scenes = tiff.is_ome or tiff.is_scn
    images = [(image, _describe(tiff, image)) for image in tiff.series] if has_scenes else []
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


def _describe(tiff: TiffFile, image: TiffPageSeries) -> _OmeImage:
    if tiff.is_scn:
        return _OmeImage(_recorded_spacing(tiff, image.keyframe, _OmeImage()))
    alike = [each for each in tiff.series if _size(each.keyframe) == _size(image.keyframe)]
    earlier = [each is image for each in alike].index(True)
    return _describe_ome(tiff.ome_metadata, *_size(image.keyframe), earlier)


def _size(page: TiffPage) -> Size:
    return page.imagewidth, page.imagelength


def _zoom_of_scene(image: TiffPageSeries, own: _OmeImage, main: _OmeImage) -> float | None:
    """The main image's pixels to one of a scene's. A label or an overview is none."""
    if _is_label(image) or (own.spacing is None) != (main.spacing is None):
        return None
    zoom = own.spacing[0] / main.spacing[0] if own.spacing and main.spacing else 1
    return None if zoom > _COARSEST_SCENE else zoom


def _is_reduced_copy(
    image: TiffPageSeries, own: _OmeImage, larger: TiffPageSeries, theirs: _OmeImage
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


def _levels(image: TiffPageSeries, ome: _OmeImage) -> list[Level]:
    stored = [level for level in image.levels if not _is_label(level)]
    orientation = image.keyframe.tags.valueof("Orientation", 1)

    def at_focus(plane: int) -> list[Level]:
        pages = [_planes(level, ome, plane) for level in stored]
        return [upright(level, orientation) for level in _colour_levels(pages, ome.order)]

    return sharpest(_focal_planes(image), at_focus)


def _focal_planes(level: TiffPageSeries) -> int:
    paged = "Z" in level.axes and "Z" not in level.keyframe.axes
    return level.shape[level.axes.index("Z")] if paged else 1


def _stride(level: TiffPageSeries, axis: str) -> int:
    """The pages from one place along an axis to the next."""
    later = set(level.axes.partition(axis)[2]) - set(level.keyframe.axes)
    return math.prod(n for each, n in zip(level.axes, level.shape, strict=True) if each in later)


def _recorded_spacing(tiff: TiffFile, page: TiffPage, ome: _OmeImage) -> tuple[float, float] | None:
    if tiff.is_svs and (aperio := _APERIO_MPP.search(page.description)):
        mpp = float(aperio[1].replace(",", "."))
        return mpp, mpp
    unit = (tiff.imagej_metadata or {}).get("unit") or _UNITS.get(page.resolutionunit, "")
    return ome.spacing or spacing_of(page.resolution, unit)


def _is_label(image: TiffPageSeries) -> bool:
    page = image.keyframe
    if page.parent.is_scn:
        return str(page.index) in _leica_overviews(page.parent.pages.first.description)
    # The first page's description is of the whole file.
    names = [image.name, page.description if page is not page.parent.pages.first else ""]
    return any(_NOT_TISSUE.match(name) for name in names)


def _leica_overviews(xml: str) -> list[str | None]:
    """The numbers of the pages that show the whole glass."""
    return [
        level.get("ifd")
        for glass in ElementTree.fromstring(xml).iterfind("{*}collection")
        for image in glass.iterfind("{*}image")
        for view in image.iterfind("{*}view")
        if all(view.get(side) == glass.get(side) for side in ("sizeX", "sizeY"))
        for level in image.iterfind("{*}pixels/{*}dimension")
    ]


def _planes(level: TiffPageSeries, ome: _OmeImage, focus: int) -> list[TiffPage]:
    """One page of colour, or three that hold red, green and blue."""
    first = level.keyframe
    start = min(focus, _focal_planes(level) - 1) * _stride(level, "Z")
    if first.dtype not in (np.uint8, np.uint16):
        raise NotBrightfieldError(f"it holds intensities of type {first.dtype}, not colours")
    if first.photometric in _SAMPLES:
        if first.samplesperpixel < _SAMPLES[first.photometric] + len(first.extrasamples):
            raise UnreadableSlideError("The TIFF is damaged: it lacks a colour. Copy it again.")
        return [_page(level, start)]
    sizes = dict(zip(level.axes, level.shape, strict=True))
    channels = sizes.get("C") or math.prod(n for axis, n in sizes.items() if axis not in "YXZT")
    if channels != 3 or first.dtype != np.uint8 or not ome.may_be_rgb:
        raise NotBrightfieldError(
            "it has one grey channel"
            if channels == 1
            else f"its {channels} channels are not red, green and blue"
        )
    if first.samplesperpixel == 3:
        return [_page(level, start)]
    return [_page(level, start + channel * _stride(level, "C")) for channel in range(3)]


def _page(level: TiffPageSeries, index: int) -> TiffPage:
    if (page := level[index]) is None:
        raise UnreadableSlideError("Part of the image is in another file. Save it as one file.")
    return page.aspage()


def stage_origin(path: Path) -> tuple[float, float] | None:
    """The image's top-left corner on the scanner's stage, in µm."""
    try:
        with TiffFile(path) as tiff:
            page = tiff.pages.first
            unit = MICROMETRES.get(_UNITS.get(page.resolutionunit, ""))
            x, y = (page.tags.valueof(name) for name in ("XPosition", "YPosition"))
    except TiffFileError:
        return None
    if not (unit and x and y and x[1] and y[1]):
        return None
    return unit * x[0] / x[1], unit * y[0] / y[1]


# Any number of channels, in the file's own units.


@dataclass(frozen=True)
class Channels:
    names: list[str]
    spacing: tuple[float, float] | None
    pyramids: list[Pyramid]
    """One for each page, so that only one page's pixels are ever held at full size."""

    def read(self, box: Box, size: Size) -> Floats:
        return np.concatenate([each.read(box, size) for each in self.pyramids], axis=2)


def read_channels(tiff: TiffFile) -> Channels | None:
    """The main image at its middle focal plane. None for a picture in colours."""
    image = _main_image(tiff)
    first, samples = image.keyframe, image.keyframe.samplesperpixel
    deep_rgb = first.photometric == PHOTOMETRIC.RGB and (tiff.is_ome or first.dtype != np.uint8)
    if not (deep_rgb or first.photometric == PHOTOMETRIC.MINISBLACK):
        return None
    numbers, dark, levels = _channel_pages(image), np.zeros(samples, np.float32), []
    for level in image.levels:
        if level.axes == image.axes and level.keyframe.samplesperpixel == samples:
            stored = [Pieces([_page(level, number)]) for number in numbers]
            load = _cached(Pieces.decode, stored[0], samples * first.bitspersample / 8)
            levels.append([_level(pieces, load, dark) for pieces in stored])
    pyramids = [Pyramid(without_padding(own), 1, dark) for own in zip(*levels, strict=True)]
    ome = _describe_ome(tiff.ome_metadata, *_size(first))
    names = list(ome.names) if tiff.ome_metadata else _channel_names(tiff, image, numbers)
    if len(names) != len(numbers) * samples:
        names = [""] * len(numbers) * samples
    names = [name.strip() or str(number) for number, name in enumerate(names, 1)]
    return Channels(names, _recorded_spacing(tiff, first, ome), pyramids)


def _channel_pages(image: TiffPageSeries) -> list[int]:
    """Which of the series' pages hold the channels."""
    paged = image.shape[: len(image.shape) - len(image.keyframe.shape)]
    axes = image.axes[: len(paged)]
    if not paged:
        return [0]
    # ImageJ calls a plain stack's images slices, and other writers give the axis no meaning.
    plain = len(paged) == 1 and not image.keyframe.parent.is_ome
    along = 0 if plain else max(map(axes.find, "CS"))
    place = [
        slice(None) if index == along else length // 2 if axis == "Z" else 0
        for index, (axis, length) in enumerate(zip(axes, paged, strict=True))
    ]
    return list(np.arange(math.prod(paged)).reshape(paged)[tuple(place)].ravel().tolist())


def _channel_names(tiff: TiffFile, image: TiffPageSeries, numbers: list[int]) -> list[str]:
    if tiff.is_qpi:
        return [_akoya_name(_page(image, number).description) for number in numbers]
    labels = (tiff.imagej_metadata or {}).get("Labels") or []
    labels = [labels] if isinstance(labels, str) else labels
    # A label's later lines are notes.
    return [labels[number].partition("\n")[0] for number in numbers if number < len(labels)]


def _akoya_name(description: str) -> str:
    """QPTIFF and inForm. The name is a dye's, unless the page also gives the marker."""
    if not description.lstrip().startswith("<"):
        return ""
    page = ElementTree.fromstring(description)
    name, marker = (page.findtext(tag, "").strip() for tag in ("Name", "Biomarker"))
    return name if marker in ("", "None", "--") else marker


# Levels, read a tile or a strip at a time.

_TILE_CACHE_BYTES = 128 * 2**20
# A strip spans the image, and is decoded again for each block across it unless it is kept.
_STRIP_CACHE_BYTES = 512 * 2**20
_PIECES_SAMPLED_FOR_DEPTH = 64
_ALPHA_MODES: dict[int, str] = {EXTRASAMPLE.ASSOCALPHA: "RGBa", EXTRASAMPLE.UNASSALPHA: "RGBA"}

_Load = Callable[[Pieces, int, int], Samples | None]


def _colour_levels(planes: list[list[TiffPage]], order: _Order) -> list[Level]:
    """`planes` has, for each level, the pages whose samples make up its colour."""
    stored = [Pieces(pages) for pages in planes]
    first = planes[0][0]
    depth = 8 if first.dtype == np.uint8 else _depth(stored[-1])
    inks = to_srgb(first.iccprofile, "CMYK")

    def load(pieces: Pieces, row: int, column: int) -> Pixels | None:
        pixels = _colours(pieces, depth, inks, row, column)
        return pixels if pixels is None or order == RGB else pixels.take(order, axis=2)

    glass = np.array(WHITE, np.uint8)
    return without_padding([_level(each, _cached(load, each, 3), glass) for each in stored])


def _cached(load: _Load, pieces: Pieces, pixel_bytes: float) -> _Load:
    budget = _TILE_CACHE_BYTES if pieces.pages[0].is_tiled else _STRIP_CACHE_BYTES
    return lru_cache(max(1, int(budget / (pixel_bytes * pieces.width * pieces.height))))(load)


def _level(pieces: Pieces, load: _Load, unscanned: Samples) -> Level:
    page = pieces.pages[0]
    level = tiled_level(
        _size(page), (pieces.width, pieces.height), partial(load, pieces), unscanned
    )
    return level if page.is_tiled else replace(level, tile=None)


def _colours(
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
