"""Read Zeiss's CZI through its own library. OpenSlide lacks JPEG XR, which ZEN saves by default."""

from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from defusedxml import ElementTree
from pylibCZIrw.czi import CacheOptions, CziReader

from histoprog.formats.arrays import Integers, Pixels
from histoprog.slides.focus import sharpest
from histoprog.slides.formats import (
    MICROMETRES,
    CodecError,
    NotBrightfieldError,
    Storage,
    UnreadableRegionError,
    UnreadableSlideError,
)
from histoprog.slides.levels import Box, Level, Scan, camera_depth, check_piece, resize, to_8_bits

_CACHE = CacheOptions(max_memory_usage=256 * 2**20)
# None, JPEG XR and two kinds of Zstandard.
_CODECS = {0, 4, 5, 6}
_OTHER_CODECS = {1: "JPEG", 2: "LZW"}
_BLOCKS_SAMPLED_FOR_DEPTH = 4


def read_czi(path: Path, resources: ExitStack) -> Scan:
    """All scenes, where they lie on the glass. The label is an attachment, and is never read."""
    storage, blocks = Storage(path), list[Any]()

    def keep(_: int, block: Any) -> bool:
        blocks.append(block)
        return True

    try:
        czi = resources.enter_context(closing(CziReader(str(path), cache_options=_CACHE)))
        czi.enumerate_subblocks(keep)
        downsamples = {round(block.logicalRect.w / block.physicalSize.w) for block in blocks}
        _check(czi, blocks)
        spacing = _spacing(czi.raw_metadata)
    except (RuntimeError, ValueError, ZeroDivisionError, ParseError) as error:
        storage.raise_if_at_fault(error)
        raise UnreadableSlideError("The CZI is damaged or cut short. Copy it again.") from error

    def read(plane: int, by: int, area: Box, unscanned: float) -> Integers:
        try:
            bgr = czi.read(area, {"Z": plane}, zoom=1 / by, background_pixel=(unscanned,) * 3)
        except RuntimeError as error:
            storage.raise_if_at_fault(error)
            raise UnreadableRegionError("Part of the image is corrupt.") from error
        return bgr[..., ::-1].copy()  # type: ignore[no-any-return]

    left, top, width, height = czi.total_bounding_rectangle_no_pyramid
    depth = 8
    if czi.get_channel_pixel_type(0) == "Bgr48":
        sampled = (it.logicalRect for it in blocks if it.logicalRect.w == it.physicalSize.w)
        areas = [(at.x, at.y, at.w, at.h) for at in sampled][:_BLOCKS_SAMPLED_FOR_DEPTH]
        depth = camera_depth(max(int(read(0, 1, area, 0).max()) for area in areas))

    def read_level(plane: int, by: int, box: Box) -> Pixels:
        x, y, wide, tall = (by * at for at in box)
        samples = read(plane, by, (left + x, top + y, wide, tall), 1)
        # The library rounds a third of a side down.
        return resize(to_8_bits(samples, depth), box[2:])

    def levels(plane: int) -> list[Level]:
        # Only the stored ones: the library would shrink to any other by skipping pixels.
        stored = sorted(by for by in downsamples | {1} if 1 <= by <= min(width, height))
        return [Level(width // by, height // by, partial(read_level, plane, by)) for by in stored]

    return Scan(sharpest(czi.total_bounding_box["Z"][1], levels), spacing, None)


def _check(czi: Any, blocks: list[Any]) -> None:
    if not min(czi.total_bounding_rectangle_no_pyramid[2:]) > 0:
        raise ValueError("There is no image.")
    if (kind := czi.get_channel_pixel_type(0)) not in ("Bgr24", "Bgr48"):
        raise NotBrightfieldError(f"its pixels are of type {kind}")
    for block in blocks:
        check_piece(block.physicalSize.w, block.physicalSize.h)
        if (codec := block.compressionModeRaw) not in _CODECS:
            raise CodecError(_OTHER_CODECS.get(codec, f"number {codec}"), "CZI")


def _spacing(xml: str) -> tuple[float, float] | None:
    root = ElementTree.fromstring(xml or "<ImageDocument/>")
    across, down = (
        float(root.findtext(f"Metadata/Scaling/Items/Distance[@Id='{axis}']/Value") or 0)
        * MICROMETRES["m"]
        for axis in "XY"
    )
    return (across, down or across) if across else None
