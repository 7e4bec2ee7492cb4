"""One interface to a slide's pixels, whatever its format, and an overview of them all."""

import os
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import pairwise, product
from math import sqrt
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol, Self
from xml.etree.ElementTree import ParseError

import cv2
import imagecodecs
import numpy as np
import openslide
from openslide import OpenSlide
from PIL import ExifTags, Image, ImageCms, ImageFile
from PIL.ImageCms import PyCMSError
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from tifffile import TiffFile

from histoprog.formats.arrays import Flags, Integers, Pixels
from histoprog.formats.masks import Disc, Icc, MaskHeader, QcSettings, TilesHeader
from histoprog.formats.rows import ChangedFileError
from histoprog.formats.suffixes import MIRAX_SUFFIX
from histoprog.slides.filling import without_black_filling
from histoprog.slides.formats import (
    BFCONVERT,
    TO_CONVERT,
    GlassCentre,
    NotBrightfieldError,
    Storage,
    UnreadableRegionError,
    UnreadableSlideError,
    UnsuitableSlideError,
    is_dicom,
    recorded_mpp,
    spacing_of,
    stretch_of,
)
from histoprog.slides.levels import (
    WHITE,
    Box,
    Colour,
    Level,
    Pyramid,
    Scan,
    Size,
    camera_depth,
    check_piece,
    check_size,
    flatten,
    srgb_converter,
    to_8_bits,
    to_srgb,
    upright,
    without_padding,
)
from histoprog.slides.stored_tiles import (
    MALFORMED,
    PLAIN_TIFF_VENDORS,
    check_tiff,
    read_directly,
    read_grids,
)
from histoprog.slides.tiff import read_tiff, suits_openslide

_ICC = QcSettings().icc


class Slide(Protocol):
    """An open slide, for one thread at a time."""

    mpp: float
    width: int
    height: int
    origin: tuple[int, int]
    """Where the scanned area starts on the level-0 plane."""
    stretch: float
    """The plane's pixels are square. A stored one is as wide, and this many times as tall."""
    centre: GlassCentre | None
    """Of the whole scan, if it is Hamamatsu's."""

    def read(self, box: Box, size: Size) -> Pixels:
        """Return the level-0 box (x, y, width, height) as RGB of the given (width, height).

        Whatever was not scanned, or lies outside the slide, is glass. A box that touches corrupt
        data raises UnreadableRegionError. Reading row by row is fastest.
        """


@contextmanager
def open_slide(
    path: Path,
    mpp: float | None = None,
    *,
    icc: Icc = _ICC,
    core: Disc | None = None,
    direct: bool = True,
    fingerprint: str | None = None,
) -> Iterator[Slide]:
    """Open a slide at its recorded scale, or at `mpp`. Without `direct`, there is no fast path.

    A bad slide raises UnreadableSlideError or UnsuitableSlideError. A fault of the machine doesn't,
    nor does a file that has lost its `fingerprint`, or that is written to while it is open.
    """
    with ExitStack() as resources:
        stamp = _stamp(path)
        resources.callback(_check_unchanged, path, stamp)
        if fingerprint and fingerprint != fingerprint_of(path):
            raise ChangedFileError(path)
        scan = open_scan(path, direct, resources)
        scale = recorded_mpp(scan.spacing) if mpp is None else mpp
        check_size(scan.levels, scale)
        convert = srgb_converter(scan.profile) if icc == "apply" else None
        levels, stretch = (
            without_black_filling(scan.levels, scan.background),
            stretch_of(scan.spacing),
        )
        whole = Pyramid(levels, scale, scan.background, scan.origin, convert, stretch, scan.centre)
        yield _CoreSlide(whole, core) if core else whole


def reopen(path: Path, seen: MaskHeader) -> AbstractContextManager[Slide]:
    """Open a specimen as QC did."""
    return open_slide(
        path, seen.slide_mpp, icc=seen.settings.icc, core=seen.core, fingerprint=seen.fingerprint
    )


def reopen_tiled(path: Path, mpp: float | None, seen: TilesHeader) -> AbstractContextManager[Slide]:
    return open_slide(path, mpp, icc=seen.qc.icc, core=seen.core, fingerprint=seen.fingerprint)


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _check_unchanged(path: Path, stamp: tuple[int, int]) -> None:
    if _stamp(path) != stamp:
        raise ChangedFileError(path)


def fingerprint_of(path: Path) -> str:
    """Remembered, since each thread opens a slide for itself, and each core its array."""
    return _fingerprint(path, _stamp(path))


@lru_cache
def _fingerprint(path: Path, _stamp: tuple[int, int]) -> str:
    from histoprog.slides.finding import fingerprint

    return fingerprint(path)


def read_tiles(slide: Slide, coords: Integers, side: int, px: int) -> Iterator[tuple[int, Pixels]]:
    """The squares at these level-0 corners, each with its row of `coords`, less any corrupt."""
    for row, (x, y) in enumerate(coords.tolist()):
        with suppress(UnreadableRegionError):
            yield row, slide.read((x, y, side, side), (px, px))


class _CoreSlide:
    """One core of an array, on glass, so that no tile shows a neighbour, who is another patient."""

    def __init__(self, scan: Pyramid, disc: Disc) -> None:
        self.mpp, self.width, self.height = scan.mpp, 2 * disc.reach, 2 * disc.reach
        self.origin = scan.origin[0] - disc.corner[0], scan.origin[1] - disc.corner[1]
        self.stretch, self.centre = scan.stretch, scan.centre
        self._scan, self._disc = scan, disc

    def read(self, box: Box, size: Size) -> Pixels:
        (x, y, width, height), (left, top), reach = box, self._disc.corner, self._disc.reach
        pixels = self._scan.read((left + x, top + y, width, height), size)
        across = x - reach + (np.arange(size[0]) + 0.5) * width / size[0]
        down = y - reach + (np.arange(size[1]) + 0.5) * height / size[1]
        pixels[across**2 > reach**2 - down[:, None] ** 2] = self._disc.glass
        return pixels


# Choose a file's reader by what the file holds.

_CZI = b"ZISRAWFILE"


def open_scan(path: Path, direct: bool, resources: ExitStack) -> Scan:
    """The scan can be read until `resources` closes."""
    file = resources.enter_context(path.open("rb"))
    start = file.read(len(_CZI))
    file.seek(0)
    if advice := TO_CONVERT.get(path.suffix.lower()):
        raise UnsuitableSlideError(advice)
    # An .mrxs file is itself a JPEG: a photograph of the whole slide.
    if path.suffix.lower() == MIRAX_SUFFIX:
        _check_mirax_folder(path)
    elif start[:3] in PICTURE_FORMATS:
        return _open_picture(file, PICTURE_FORMATS[start[:3]])
    elif start == _CZI:
        from histoprog.slides.czi import read_czi

        return read_czi(path, resources)

    vendor = OpenSlide.detect_format(os.fsencode(path))
    # NDPI only resembles TIFF.
    is_tiff = start[:2] in (b"II", b"MM") and vendor != "hamamatsu"
    tiff = _open_tiff(file, resources) if is_tiff else None
    if tiff is not None and vendor in (None, *PLAIN_TIFF_VENDORS):
        with _blaming_the_tiff():
            if vendor is None or not suits_openslide(tiff, vendor):
                return read_tiff(tiff)
    try:
        scan = resources.enter_context(closing(_OpenSlideReader(path))).scan()
    except openslide.OpenSlideError as error:
        if tiff is not None and vendor == "leica":
            with _blaming_the_tiff():
                return read_tiff(tiff)
        if is_dicom(path):
            from histoprog.slides.dicom import read_dicom

            return read_dicom(path, resources)
        Storage(path).raise_if_at_fault(error)
        raise UnreadableSlideError(_refusal(path, vendor, error)) from error
    levels = scan.levels
    if tiff is not None and vendor in PLAIN_TIFF_VENDORS:
        grids = read_grids(tiff)
        levels = read_directly(file, grids, levels, vendor) if direct else levels
    return replace(scan, levels=without_padding(levels))


def _refusal(path: Path, vendor: str | None, error: Exception) -> str:
    """OpenSlide's errors do not tell a damaged file from a variant that it lacks."""
    cause = "The file is in no format that histoprog reads."
    if vendor:
        said = str(error).replace(str(path), "the file").replace(str(path.parent) + os.sep, "")
        cause = f'OpenSlide knows the format as {vendor}, but says "{said}".'
    return (
        f"{cause} If no viewer opens it, it may be cut short, so copy it again with any files "
        f"that belong to it. If one does: {BFCONVERT}"
    )


@contextmanager
def _blaming_the_tiff() -> Iterator[None]:
    try:
        yield
    except (*MALFORMED, ParseError) as error:
        raise UnreadableSlideError("The TIFF is damaged or cut short. Copy it again.") from error


def _open_tiff(file: BinaryIO, resources: ExitStack) -> TiffFile | None:
    tiff = None
    # OpenSlide may yet make sense of what tifffile cannot.
    with suppress(*MALFORMED):
        tiff = resources.enter_context(TiffFile(file, is_ndpi=False, _multifile=False))
        check_tiff(tiff)
    return tiff


def _check_mirax_folder(path: Path) -> None:
    if not (path.with_suffix("") / "Slidedat.ini").is_file():
        raise UnreadableSlideError(
            f'An MRXS slide keeps its pixels in a folder of the same name, and "{path.stem}" is '
            "missing or has no Slidedat.ini. Copy that folder next to the .mrxs file."
        )


# OpenSlide: the reader for most scanners' formats, and the reference for the fast path.

_MAY_BE_PADDED = ("aperio", "dicom", "generic-tiff")
_FROM_CENTRE = ("hamamatsu.XOffsetFromSlideCentre", "hamamatsu.YOffsetFromSlideCentre")


class _OpenSlideReader:
    def __init__(self, path: Path) -> None:
        self._path, self._storage = path, Storage(path)
        self._slide = self._open()
        # Vendors' own names need not be text, and those that are not cannot be looked up.
        every, wanted = self._slide.properties, ("openslide.", *_FROM_CENTRE)
        self._properties = {name: every[name] for name in every if name.startswith(wanted)}
        colour = self._properties.get("openslide.background-color", "FFFFFF")
        red, green, blue = bytes.fromhex(colour)
        self._background: Colour = red, green, blue
        self._downsamples = self._slide.level_downsamples

    def scan(self) -> Scan:
        levels = [
            Level(width, height, partial(self._read, index), self._tile(index))
            for index, (width, height) in enumerate(self._slide.level_dimensions)
        ]
        across, down = (self._properties.get(f"openslide.mpp-{axis}") for axis in "xy")
        spacing = (float(across), float(down or across)) if across else None
        x, y = (int(self._properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
        centre = self._centre(spacing) if spacing and min(spacing) > 0 else None
        return Scan(levels, spacing, self._profile(), self._background, (x, y), centre)

    def _centre(self, spacing: tuple[float, float]) -> GlassCentre | None:
        """Hamamatsu records how many nanometres the image's centre lies from that of the glass."""
        try:
            x, y = (float(self._properties[name]) for name in _FROM_CENTRE)
        except (KeyError, ValueError):
            return None
        (width, height), (across, down) = self._slide.dimensions, (1000 * mpp for mpp in spacing)
        return GlassCentre(width / 2 - x / across, height / 2 - y / down, across, down)

    def close(self) -> None:
        self._slide.close()

    def _tile(self, level: int) -> Size | None:
        """For other vendors, OpenSlide knows each level's true extent."""
        if self._properties["openslide.vendor"] not in _MAY_BE_PADDED:
            return None
        width, height = (
            int(self._properties.get(f"openslide.level[{level}].tile-{side}", 0))
            for side in ("width", "height")
        )
        return (width, height) if width and height else None

    def _profile(self) -> bytes | None:
        try:
            profile = self._slide.color_profile
        except PyCMSError:
            return None
        return profile.tobytes() if profile else None

    def _open(self) -> openslide.OpenSlide:
        return openslide.OpenSlide(os.fsencode(self._path))

    def _read(self, level: int, box: Box) -> Pixels:
        # OpenSlide takes the origin in level-0 pixels, so this is as near the grid as it gets.
        x, y = (round(at * self._downsamples[level]) for at in box[:2])
        try:
            region = self._slide.read_region((x, y), level, box[2:])
        except openslide.OpenSlideError as error:
            self._reopen()
            self._storage.raise_if_at_fault(error)
            raise UnreadableRegionError("Part of the image is corrupt.") from error
        return flatten(region, self._background, None)

    def _reopen(self) -> None:
        """After one bad tile, OpenSlide fails every call on the same handle."""
        try:
            fresh = self._open()
        except openslide.OpenSlideError as error:
            raise OSError(f"{self._path} opened before, but no longer does.") from error
        self._slide.close()
        self._slide = fresh


# PNG and JPEG, which are decoded whole.

# Image.open would put its own, lower limit on size in the place of ours.
PICTURE_FORMATS: dict[bytes, type[ImageFile.ImageFile]] = {
    b"\x89PN": PngImageFile,
    b"\xff\xd8\xff": JpegImageFile,
}
"""By a file's first three bytes."""

_COLOUR_MODES = ("RGB", "RGBA", "P", "CMYK")
_MALFORMED = (OSError, SyntaxError, ValueError, EOFError, struct.error, imagecodecs.PngError)


def _open_picture(file: BinaryIO, kind: type[ImageFile.ImageFile]) -> Scan:
    try:
        stored = kind(file)
        check_piece(*stored.size)
        if stored.mode not in _COLOUR_MODES:
            raise NotBrightfieldError("it has one grey channel")
        image = _decode(file, stored)
        orientation = stored.getexif().get(ExifTags.Base.Orientation, 1)
    except _MALFORMED as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise UnreadableSlideError("The picture is damaged or cut short. Copy it again.") from error
    profile = stored.info.get("icc_profile")
    level = Level(*image.size, partial(_crop, image, to_srgb(profile, "CMYK")))
    spacing = spacing_of(stored.info.get("dpi", (0, 0)), "inch")
    return Scan([upright(level, orientation)], spacing, profile)


def _decode(file: BinaryIO, stored: ImageFile.ImageFile) -> Image.Image:
    if stored.tile and stored.tile[0].args == "RGB;16B":
        # Pillow keeps the high byte, which is nearly black in a 12-bit picture.
        file.seek(0)
        samples = imagecodecs.png_decode(file.read())
        return Image.fromarray(to_8_bits(samples, camera_depth(int(samples[..., :3].max()))))
    stored.load()
    return stored


def _crop(image: Image.Image, inks: ImageCms.ImageCmsTransform | None, box: Box) -> Pixels:
    x, y, width, height = box
    return flatten(image.crop((x, y, x + width, y + height)), WHITE, inks)


# Read a whole slide at low resolution, around any parts that are corrupt.

_MAX_PIXELS = 12_000_000
_BLOCK_PX = 128
# The finest scale that QC reads at.
DETAIL_MPP = 2.0
# A failed read is slow, so wide damage is outlined more coarsely than a single bad tile.
_MAX_WINDOWS_TO_SPLIT = 512


class Window(NamedTuple):
    """A rectangle of overview pixels."""

    top: int
    bottom: int
    left: int
    right: int

    @property
    def pixels(self) -> tuple[slice, slice]:
        return np.s_[self.top : self.bottom, self.left : self.right]

    def quarters(self) -> list["Window"]:
        rows = sorted({self.top, (self.top + self.bottom) // 2, self.bottom})
        columns = sorted({self.left, (self.left + self.right) // 2, self.right})
        return list(_between(rows, columns))


@dataclass(frozen=True)
class Frame:
    """A coarse raster that spans a slide's level-0 plane."""

    slide: Slide
    shape: tuple[int, int]

    @classmethod
    def over(cls, slide: Slide, mpp: float) -> Self:
        step = max(1, mpp / slide.mpp, sqrt(slide.width * slide.height / _MAX_PIXELS))
        return cls(slide, (max(1, round(slide.height / step)), max(1, round(slide.width / step))))

    @property
    def mpp(self) -> float:
        return self.slide.mpp * self.slide.width / self.shape[1]

    def window(self, box: Box) -> Window:
        """The pixels that show a level-0 box."""
        x, y, width, height = box
        top, bottom = (round(at * self.shape[0] / self.slide.height) for at in (y, y + height))
        left, right = (round(at * self.shape[1] / self.slide.width) for at in (x, x + width))
        return Window(top, bottom, left, right)

    def read(self, window: Window, mpp: float) -> Pixels:
        """Read the window from detail of about `mpp`, at one pixel for each of its own."""
        y, y_end = (round(at * self.slide.height / self.shape[0]) for at in window[:2])
        x, x_end = (round(at * self.slide.width / self.shape[1]) for at in window[2:])
        width, height = window.right - window.left, window.bottom - window.top
        zoom = max(1, round(self.mpp / max(mpp, self.slide.mpp)))
        pixels = self.slide.read((x, y, x_end - x, y_end - y), (zoom * width, zoom * height))
        return np.asarray(cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA))


def read_overview(frame: Frame) -> tuple[Pixels, Flags]:
    """Return the picture, white where it is corrupt, and where that is."""
    picture = np.full((*frame.shape, 3), 255, np.uint8)

    def paste(window: Window, mpp: float) -> None:
        picture[window.pixels] = frame.read(window, mpp)

    rows, columns = ([*range(0, side, _BLOCK_PX), side] for side in frame.shape)
    failed = _failures(partial(paste, mpp=frame.mpp), _between(rows, columns))
    # One bad tile of a coarse level hides millimetres that a finer level may still hold.
    return picture, locate_damage(partial(paste, mpp=DETAIL_MPP), failed, frame.shape)


def locate_damage(
    read: Callable[[Window], object], windows: list[Window], shape: tuple[int, int]
) -> Flags:
    """Read every window, quartering those that fail, and flag what could never be read."""
    failed = _failures(read, windows)
    while len(failed) <= _MAX_WINDOWS_TO_SPLIT:
        quarters = [quarter for window in failed for quarter in window.quarters()]
        if quarters == failed:
            break
        failed = _failures(read, quarters)
    damaged = np.zeros(shape, bool)
    for window in failed:
        damaged[window.pixels] = True
    return damaged


def _failures(read: Callable[[Window], object], windows: Iterable[Window]) -> list[Window]:
    failed = []
    for window in windows:
        try:
            read(window)
        except UnreadableRegionError:
            failed.append(window)
    return failed


def _between(rows: list[int], columns: list[int]) -> Iterator[Window]:
    for down, across in product(pairwise(rows), pairwise(columns)):
        yield Window(*down, *across)
