"""One interface to a fluorescence or IHC section's pixels and channels."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np
from tifffile import TiffFile

from histoprog.formats.arrays import Flags, Floats
from histoprog.slides.formats import (
    NotBrightfieldError,
    UnreadableRegionError,
    UnreadableSlideError,
    UnsuitableSlideError,
    recorded_mpp,
    stretch_of,
)
from histoprog.slides.levels import Box, Pyramid, Scan, Size, check_size
from histoprog.slides.qc import check_brightfield
from histoprog.slides.reader import open_scan
from histoprog.slides.stored_tiles import MALFORMED
from histoprog.slides.tiff import read_channels, stage_origin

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
            if mpp is None and (stretch := stretch_of(section.spacing)) != 1:
                raise UnsuitableSlideError(
                    f"Its pixels are {stretch:.3g} times as tall as wide. Resample it to squares."
                )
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
            image = read_channels(tiff)
        except (*MALFORMED, ParseError) as error:
            raise UnreadableSlideError("The TIFF is damaged. Copy it again.") from error
        if image is not None:
            scale = recorded_mpp(image.spacing) if mpp is None else mpp
            size = image.pyramids[0].width, image.pyramids[0].height
            return Section(path.name, scale, *size, image.names, True, image.read, image.spacing)
    if scan is None:
        raise UnreadableSlideError("Grey channels are read only from a TIFF. Save it as a TIFF.")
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

    size = whole.width, whole.height
    return Section(name, scale, *size, [*_COLOURS], fluorescent, pixels, scan.spacing, scan.origin)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (UnreadableSlideError, UnsuitableSlideError, UnreadableRegionError) as error:
        # The slide reader's remedies name the H&E's column.
        raise SectionError(f"{name}: {error}".replace('"mpp"', '"if_mpp"')) from error


# Where an image lies, so that a table's cells can be put on it.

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
