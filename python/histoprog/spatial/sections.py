"""One interface to a fluorescence or IHC section's pixels and channels."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from pathlib import Path
from xml.etree.ElementTree import ParseError

import cv2
import numpy as np
import tifffile
from defusedxml import ElementTree
from tifffile import PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from histoprog.formats.arrays import Flags, Floats
from histoprog.slides.formats import (
    NotBrightfieldError,
    UnreadableRegionError,
    UnreadableSlideError,
    UnsuitableSlideError,
    recorded_mpp,
)
from histoprog.slides.levels import (
    DOWNSAMPLE_TOLERANCE,
    Box,
    Pyramid,
    Scan,
    Size,
    check_size,
    overlap,
    split_axis,
    true_sizes,
    within,
)
from histoprog.slides.qc import check_brightfield
from histoprog.slides.reader import open_scan
from histoprog.slides.stored_tiles import MALFORMED, check_tile_size, check_whole
from histoprog.slides.tiff import (
    STRIP_CACHE_BYTES,
    TILE_CACHE_BYTES,
    Pieces,
    describe_ome,
    main_image,
    page_of,
    recorded_spacing,
)

# What a multichannel TIFF calls its channels.


def channel_names(tiff: TiffFile, pages: Sequence[TiffPage], numbers: Sequence[int]) -> list[str]:
    """`numbers` are the pages' places in their series. A channel with no name gets its number."""
    count = len(pages) * pages[0].samplesperpixel
    names: list[str] = []
    if tiff.ome_metadata:
        names = _from_ome(tiff.ome_metadata, pages[0])
    elif tiff.is_qpi:
        names = [_from_akoya(page.description) for page in pages]
    elif labels := (tiff.imagej_metadata or {}).get("Labels"):
        labels = [labels] if isinstance(labels, str) else labels
        # A label's later lines are notes.
        names = [labels[number].partition("\n")[0] for number in numbers if number < len(labels)]
    if len(names) != count:
        names = [""] * count
    return [name.strip() or str(number) for number, name in enumerate(names, 1)]


def _from_ome(xml: str, page: TiffPage) -> list[str]:
    size = str(page.imagewidth), str(page.imagelength)
    for pixels in ElementTree.fromstring(xml).iterfind("{*}Image/{*}Pixels"):
        if (pixels.get("SizeX"), pixels.get("SizeY")) == size:
            channels = pixels.iterfind("{*}Channel")
            return [channel.get("Name") or channel.get("Fluor", "") for channel in channels]
    return []


def _from_akoya(description: str) -> str:
    """QPTIFF and inForm. The name is a dye's, unless the page also gives the marker."""
    if not description.lstrip().startswith("<"):
        return ""
    page = ElementTree.fromstring(description)
    name, marker = (page.findtext(tag, "").strip() for tag in ("Name", "Biomarker"))
    return name if marker in ("", "None", "--") else marker


# Read a TIFF of any number of channels in its own units, a tile or a strip at a time.


def holds_intensities(tiff: TiffFile) -> bool:
    """As opposed to being a colour picture, whose samples may need converting."""
    page = main_image(tiff).keyframe
    if page.photometric == PHOTOMETRIC.RGB:
        return tiff.is_ome or page.dtype != np.uint8
    return page.photometric == PHOTOMETRIC.MINISBLACK


class ChannelTiff:
    """The file's largest image, at its middle focal plane."""

    def __init__(self, tiff: TiffFile) -> None:
        image = main_image(tiff)
        first, numbers = image.keyframe, _page_numbers(image)
        self.width, self.height = first.imagewidth, first.imagelength
        levels = [
            _Level([page_of(level, number) for number in numbers])
            for level in image.levels
            if level.axes == image.axes and level.keyframe.samplesperpixel == first.samplesperpixel
        ]
        sizes = true_sizes([((level.width, level.height), level.tile) for level in levels])
        self._levels = [levels[index] for index in sizes]
        for level, size in zip(self._levels, sizes.values(), strict=True):
            level.width, level.height = size
        self.channels = channel_names(tiff, self._levels[0].pages, numbers)
        ome = describe_ome(tiff.ome_metadata, self.width, self.height)
        self.spacing = recorded_spacing(tiff, first, ome)

    def read(self, box: Box, size: Size) -> Floats:
        x, y, width, height = box
        downsample = max(1, min(width / size[0], height / size[1])) * DOWNSAMPLE_TOLERANCE
        level = [each for each in self._levels if each.width >= self.width / downsample][-1]
        across, down = level.width / self.width, level.height / self.height
        columns = split_axis(round(x * across), max(1, round(width * across)), size[0])
        rows = split_axis(round(y * down), max(1, round(height * down)), size[1])
        planes = []
        for page in range(len(level.pages)):
            blocks = [
                [
                    _resize(level.read(page, (left, top, wide, tall)), (narrow, short))
                    for left, wide, narrow in columns
                ]
                for top, tall, short in rows
            ]
            planes.append(_resize(np.vstack([np.hstack(row) for row in blocks]), size))
        return np.concatenate(planes, axis=2)


class _Level:
    def __init__(self, pages: list[TiffPage]) -> None:
        for page in pages:
            check_tile_size(page)
            check_whole(page)
        first = pages[0]
        self.pages, self.width, self.height = pages, first.imagewidth, first.imagelength
        self.tile = (first.tilewidth, first.tilelength) if first.is_tiled else None
        self._pieces = stored = [Pieces([page]) for page in pages]
        size = stored[0].width * stored[0].height * first.samplesperpixel * first.bitspersample / 8
        budget = TILE_CACHE_BYTES if first.is_tiled else STRIP_CACHE_BYTES
        self._decode = lru_cache(math.ceil(budget / size))(Pieces.decode)

    def read(self, page: int, box: Box) -> Floats:
        pieces = self._pieces[page]
        values = np.zeros((box[3], box[2], self.pages[page].samplesperpixel), np.float32)
        x, y, width, height = inside = overlap(box, (0, 0, self.width, self.height))
        if min(width, height) <= 0:
            return values
        wide, tall = pieces.width, pieces.height
        rows = range(y // tall, math.ceil((y + height) / tall))
        for row, column in product(rows, range(x // wide, math.ceil((x + width) / wide))):
            if (piece := self._decode(pieces, row, column)) is not None:
                place = column * wide, row * tall, wide, tall
                part = overlap(place, inside)
                values[within(part, box)] = piece[within(part, place)]
        values[~np.isfinite(values)] = 0
        return values


def _page_numbers(image: TiffPageSeries) -> list[int]:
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


def _resize(values: Floats, size: Size) -> Floats:
    height, width, samples = values.shape
    if (width, height) == size:
        return values
    method = cv2.INTER_AREA if width * height > size[0] * size[1] else cv2.INTER_LINEAR
    # OpenCV averages at most four channels at once.
    return np.dstack(
        [cv2.resize(values[..., sample], size, interpolation=method) for sample in range(samples)]
    )


# One interface to a fluorescence or IHC section's pixels.

_COLOURS = ["red", "green", "blue"]
_GLANCE_PX = 256


class SectionError(Exception):
    """The section cannot be used. The message is for users."""


@dataclass(frozen=True)
class Section:
    """An open section, for one thread at a time. A colour picture has red, green and blue."""

    name: str
    mpp: float
    width: int
    height: int
    channels: list[str]
    fluorescent: bool
    pixels: Callable[[Box, Size], Floats]
    spacing: tuple[float, float] | None = None
    """The recorded µm/px across and down, plausible or not."""
    origin: tuple[int, int] = (0, 0)
    """Where the scanned area starts."""
    nuclear: str | None = None
    """The channel that the user has named as the nuclei's."""

    @property
    def recorded_mpp(self) -> float | None:
        with suppress(UnsuitableSlideError):
            return recorded_mpp(self.spacing)
        return None

    def read(self, box: Box, size: Size) -> Floats:
        """The level-0 box (x, y, width, height) at (width, height), with the channels last.

        Values are float32 in the file's own units. Outside the image is zero, or glass.
        """
        with _explained(self.name):
            return self.pixels(box, size)


@contextmanager
def open_section(path: Path, mpp: float | None = None) -> Iterator[Section]:
    """Open a section at its recorded scale, or at `mpp`."""
    if not path.is_file():
        raise SectionError(f"{path} is not a file. Check its path.")
    with ExitStack() as resources:
        with _explained(path.name):
            section = _open(path, mpp, resources)
        yield section


def _open(path: Path, mpp: float | None, resources: ExitStack) -> Section:
    try:
        scan = open_scan(path, True, resources)
    except NotBrightfieldError:
        scan = None
    if scan is not None and not _glows(scan):
        return _colour_section(path.name, scan, mpp, fluorescent=False)

    file = resources.enter_context(path.open("rb"))
    if file.read(2) in (b"II", b"MM"):
        file.seek(0)
        try:
            tiff = resources.enter_context(TiffFile(file, _multifile=False))
            image = ChannelTiff(tiff) if holds_intensities(tiff) else None
        except (*MALFORMED, ParseError) as error:
            raise UnreadableSlideError("The TIFF is damaged. Copy it again.") from error
        if image is not None:
            scale = recorded_mpp(image.spacing) if mpp is None else mpp
            return Section(
                path.name,
                scale,
                image.width,
                image.height,
                image.channels,
                True,
                image.read,
                image.spacing,
            )
    if scan is None:
        raise UnreadableSlideError("The picture has one grey channel. Save it as a TIFF.")
    return _colour_section(path.name, scan, mpp, fluorescent=True)


def _glows(scan: Scan) -> bool:
    whole = Pyramid(scan.levels, 1, scan.background)
    try:
        check_brightfield(whole.read((0, 0, whole.width, whole.height), (_GLANCE_PX,) * 2))
    except NotBrightfieldError:
        return True
    return False


def _colour_section(name: str, scan: Scan, mpp: float | None, fluorescent: bool) -> Section:
    scale = recorded_mpp(scan.spacing) if mpp is None else mpp
    check_size(scan.levels, scale)
    whole = Pyramid(scan.levels, scale, (0, 0, 0) if fluorescent else scan.background)

    def pixels(box: Box, size: Size) -> Floats:
        return whole.read(box, size).astype(np.float32)

    return Section(
        name,
        scale,
        whole.width,
        whole.height,
        list(_COLOURS),
        fluorescent,
        pixels,
        scan.spacing,
        scan.origin,
    )


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (UnreadableSlideError, UnsuitableSlideError, UnreadableRegionError) as error:
        # The slide reader's remedies name the H&E's column.
        raise SectionError(f"{name}: {error}".replace('"mpp"', '"if_mpp"')) from error


# Where an image lies, so that a table's cells can be put on it.

_UM_PER_UNIT = {2: 25_400, 3: 10_000}
_OVERHANG = 0.01
"""How far a cell may lie outside its image, as a share of the image: scales get rounded."""


@dataclass(frozen=True)
class Canvas:
    width: int
    height: int
    origin_um: tuple[float, float] | None = None
    """The top-left corner on the scanner's stage, from where inForm counts its microns."""
    scanned_from: tuple[int, int] = (0, 0)
    recorded_mpp: float | None = None

    def holds(self, points: Floats) -> Flags:
        off_centre = np.abs(points / (self.width, self.height) - 0.5)
        return np.asarray((off_centre <= 0.5 + _OVERHANG).all(axis=1))


def canvas_of(image: Path, section: Section) -> Canvas:
    on_stage = stage_origin(image)
    return Canvas(section.width, section.height, on_stage, section.origin, section.recorded_mpp)


def stage_origin(image: Path) -> tuple[float, float] | None:
    try:
        with tifffile.TiffFile(image) as tiff:
            tags = tiff.pages.first.tags
            unit = _UM_PER_UNIT.get(tags.valueof("ResolutionUnit", 2))
            x, y = (tags.valueof(name) for name in ("XPosition", "YPosition"))
    except tifffile.TiffFileError:
        return None
    if not (unit and x and y and x[1] and y[1]):
        return None
    return unit * x[0] / x[1], unit * y[0] / y[1]
