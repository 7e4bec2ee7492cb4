"""Find the cells of a section, measure them, and give each a phenotype."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import ceil

import cv2
import numpy as np

from histoprog.formats.arrays import Flags, Floats, Integers, Pixels
from histoprog.nuclei.segmentation import small_holes, split_hills
from histoprog.slides.levels import Box
from histoprog.slides.tissue import DAB, HAEMATOXYLIN, optical_density
from histoprog.spatial.cells import OTHER, Cells, CellsError, Marker
from histoprog.spatial.sections import Section

# The channels in which cells are measured, and how a user's name for one is matched.

_IHC_STAINS = ["haematoxylin", "DAB", "both"]
"""In optical density. A nuclear DAB stain hides haematoxylin, and then nuclei are in the sum."""

_UNMIXING = (np.linalg.pinv([HAEMATOXYLIN, DAB]) @ [[1, 0, 1], [0, 1, 1]]).astype(np.float32)
_NUCLEAR = re.compile(r"dapi|hoechst|ha?ematoxylin|draq|syto|\bdna|^blue$", re.IGNORECASE)


def find_channel(channels: list[str], wanted: str) -> int:
    """By its name, by whole words of it (CD8 is "CD8 (Opal 520)", not "CD80") or by its number."""
    words = re.compile(rf"(?<![^\s(\[_,:/]){re.escape(wanted)}(?![^\s()\]_,:/])", re.IGNORECASE)
    found = (
        [n for n, name in enumerate(channels) if name.casefold() == wanted.casefold()]
        or [n for n in range(len(channels)) if wanted == str(n + 1)]
        or [n for n, name in enumerate(channels) if words.search(name)]
    )
    if len(found) != 1:
        raise CellsError(
            f'The image has {len(found) or "no"} channels called "{wanted}". {_listed(channels)} '
            "Give one's name or number: --markers NAME@CHANNEL=THRESHOLD for a marker, or "
            "--nuclear_channel CHANNEL for the nuclei."
        )
    return found[0]


def nuclear_channel(channels: list[str], wanted: str | None, otherwise: int | None = None) -> int:
    if wanted:
        return find_channel(channels, wanted)
    # Cyclic staining repeats the nuclear stain, and its first round has lost no cells.
    for number, name in enumerate(channels):
        if _NUCLEAR.search(name):
            return number
    if otherwise is not None:
        return otherwise
    raise CellsError(
        f"The image has no channel called DAPI or Hoechst. {_listed(channels)} "
        "Give the name or number of the nuclei's with --nuclear_channel."
    )


def _listed(channels: list[str]) -> str:
    return "It has " + ", ".join(f'{n} "{name}"' for n, name in enumerate(channels, 1)) + "."


# Nuclei as bright patches of one channel, and the cells around them.
#
# Every test is a ratio of nearby intensities. So the units do not matter, and a nucleus is the same
# in any block that holds `_REACH_UM` around it.

_REACH_UM = 56
_EXPANSION_UM = 2

# What is bright enough.
_BLUR_UM = 0.8
_BACKGROUND_UM = 30
"""The side of a square that fits in no nucleus."""
_PEAK_UM = 8
_PEAK_SHARE = 0.45
_SURROUND_UM = 3
_LARGEST_HOLE_UM2 = 30

# Where a patch is parted.
_BRIGHTNESS_UM = 6
"""How much deeper inside a nucleus its brightest pixel counts than a black one."""
_SHALLOWEST_WAIST = 0.96

# Which parts are nuclei.
_SMALLEST_UM2, _LARGEST_UM2 = 8, 400
_NOISE_UM = 15
_MIN_OVER_NOISE = 4
_MIN_OVER_BACKGROUND = 0.25
_MIN_OVER_GRAIN = 1.5
"""A few hot pixels are all grain, however quiet their surroundings."""


def _find_nuclei(plane: Floats, mpp: float) -> tuple[Integers, Floats]:
    """A mask in which nuclei count from 1, and how far each stands above its background."""
    smooth = _blurred(plane, _BLUR_UM / mpp)
    background = cv2.morphologyEx(smooth, cv2.MORPH_OPEN, _square(_BACKGROUND_UM / mpp))
    signal = smooth - background
    grain = np.abs(plane - smooth)
    noise = cv2.blur(grain, _square(_NOISE_UM / mpp).shape)
    floor = np.maximum(_MIN_OVER_NOISE * noise, _MIN_OVER_BACKGROUND * np.abs(background))
    near = _square(_PEAK_UM / mpp)
    peak = np.asarray(cv2.blur(cv2.dilate(signal, near), near.shape))
    level = np.maximum(_PEAK_SHARE * peak, _blurred(signal, _SURROUND_UM / mpp))
    patches = _filled((signal > level) & (peak > floor), mpp)

    depth = cv2.distanceTransform(patches, cv2.DIST_L2, 5) * np.float32(mpp)
    brightness = np.divide(signal, peak, out=np.zeros_like(signal), where=peak > 0)
    relief = _blurred(depth + _BRIGHTNESS_UM * brightness, _BLUR_UM / mpp)
    hills = split_hills(relief, patches > 0, _SHALLOWEST_WAIST)

    floor = np.maximum(floor, _MIN_OVER_GRAIN * grain)
    inside = hills > 0
    owners = hills[inside]
    sizes = np.bincount(owners, minlength=1)
    signals, floors = (np.bincount(owners, values[inside], 1) for values in (signal, floor))
    kept = (sizes * mpp**2 > _SMALLEST_UM2) & (sizes * mpp**2 < _LARGEST_UM2) & (signals > floors)
    return (kept.cumsum(dtype=np.int32) * kept).take(hills), signals[kept] / sizes[kept]


def _expand(nuclei: Integers, mpp: float) -> Integers:
    """Give each pixel near a nucleus to the nearest one."""
    distance, nearest = cv2.distanceTransformWithLabels(
        (nuclei == 0).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    # OpenCV numbers the pixels of nuclei from 1, in the order of the rows.
    owners = np.append(np.int32(0), nuclei[nuclei > 0])
    return np.asarray(owners.take(nearest) * (distance < _EXPANSION_UM / mpp + 0.3))


def _filled(bright: Flags, mpp: float) -> Pixels:
    """Nucleoli and open chromatin are dark."""
    patches = bright.astype(np.uint8)
    for hole in small_holes(patches, _LARGEST_HOLE_UM2 / mpp**2):
        cv2.fillPoly(patches, [hole], 1)
    return patches


def _blurred(values: Floats, sigma: float) -> Floats:
    return np.asarray(cv2.GaussianBlur(values, (0, 0), sigma))


def _square(side: float) -> Pixels:
    return np.ones((2 * max(1, round(side / 2)) + 1,) * 2, np.uint8)


# Measure a whole section, a block at a time.

_WORKING_MPP = 1.05
"""Pixels are pooled in whole numbers, up to this size."""
_COARSEST_MPP = 2
BLOCK_PX = 1024
_FAINTEST_SHARE = 0.1
"""Of the typical nucleus's brightness. Fainter patches are autofluorescence."""
_FAINTEST_DENSITY = 0.08
_SPECKS = 5


@dataclass(frozen=True)
class Measurements:
    points: Floats
    """N × 2: the centres of the nuclei, in level-0 pixels."""
    channels: list[str]
    means: Floats
    """N × channels: over the nucleus and a rim around it, in the file's own units."""

    def of(self, marker: Marker) -> Floats:
        return self.means[:, find_channel(self.channels, marker.channel)]

    def cells(self, markers: Sequence[Marker]) -> Cells:
        """A cell that passes several thresholds takes the first marker listed."""
        phenotypes = np.full(len(self.points), OTHER, object)
        for marker in reversed(markers):
            phenotypes[self.of(marker) > marker.threshold] = marker.name
        return Cells(self.points, phenotypes)


def detect_cells(
    section: Section, markers: Sequence[Marker], nuclear: str | None = None, box: Box | None = None
) -> Cells:
    """The cells whose centres lie in `box`, or else in the whole section."""
    check_channels(section, markers, nuclear)
    return measure_cells(section, nuclear, box).cells(markers)


def check_channels(section: Section, markers: Sequence[Marker], nuclear: str | None) -> None:
    """Refuse a wrong name before any pixel is read."""
    nuclear_channel(_channels(section), nuclear)
    for marker in markers:
        find_channel(_channels(section), marker.channel)


def measure_cells(
    section: Section, nuclear: str | None = None, box: Box | None = None
) -> Measurements:
    channels = _channels(section)
    plane = nuclear_channel(channels, nuclear)
    if section.mpp > _COARSEST_MPP:
        raise CellsError(
            f"The image has {section.mpp:g} µm/px, but cells can be found only up to "
            f"{_COARSEST_MPP}. Give the scan at full size, or correct its scale."
        )
    step = max(1, int(_WORKING_MPP / section.mpp))
    x, y, width, height = box or (0, 0, section.width, section.height)
    columns = _spans(x, x + width, section.width, step)
    rows = _spans(y, y + height, section.height, step)
    blocks = [_block(section, *spans, step, plane) for spans in product(columns, rows)]
    found = np.concatenate([np.empty((0, 3 + len(channels))), *blocks])
    found = found[_bright(found[:, 2], 0 if section.fluorescent else _FAINTEST_DENSITY)]
    found = found[np.lexsort((found[:, 0], found[:, 1]))]
    return Measurements(found[:, :2], channels, found[:, 3:])


def _channels(section: Section) -> list[str]:
    return section.channels if section.fluorescent else _IHC_STAINS


def _spans(start: int, stop: int, length: int, step: int) -> list[range]:
    start, stop = max(start, 0), min(stop, length // step * step)
    return [
        range(at, min(at + BLOCK_PX * step, stop)) for at in range(start, stop, BLOCK_PX * step)
    ]


def _block(section: Section, columns: range, rows: range, step: int, plane: int) -> Floats:
    """A row for each cell centred in these ranges: x, y, its nucleus's brightness, its means."""
    mpp = section.mpp * step
    reach = ceil(_REACH_UM / mpp)
    # Every block pools the same pixels, so two that see one nucleus give it the same centre.
    left, top = (max(span.start // step - reach, 0) for span in (columns, rows))
    width = min(columns.stop // step + reach, section.width // step) - left
    height = min(rows.stop // step + reach, section.height // step) - top
    pixels = section.read((left * step, top * step, width * step, height * step), (width, height))
    if section.fluorescent:
        pixels = np.nan_to_num(pixels, posinf=0, neginf=0)
    else:
        pixels = optical_density(pixels, log=np.log10) @ _UNMIXING
    nuclei, brightness = _find_nuclei(np.ascontiguousarray(pixels[..., plane]), mpp)
    if not brightness.size:
        return np.empty((0, 3 + pixels.shape[2]))
    down, across = np.nonzero(nuclei)
    centres = _means(nuclei[down, across], np.column_stack([across + left, down + top]))
    x, y = (centres.T + 0.5) * step
    cells = _expand(nuclei, mpp)
    found = np.column_stack([x, y, brightness, _means(cells[cells > 0], pixels[cells > 0])])
    return np.asarray(
        found[(x >= columns.start) & (x < columns.stop) & (y >= rows.start) & (y < rows.stop)]
    )


def _means(owners: Integers, values: Floats) -> Floats:
    totals = np.column_stack([np.bincount(owners, column) for column in values.T])
    return np.asarray(totals[1:] / np.bincount(owners)[1:, None])


def _bright(brightness: Floats, floor: float) -> Flags:
    """The typical nucleus is a median weighted by light, which many faint patches hardly move."""
    if not brightness.size:
        return np.zeros(0, bool)
    # Nor do a few glaring specks, once they are capped.
    capped = brightness.clip(max=np.sort(brightness)[-_SPECKS:][0])
    typical = np.quantile(capped, 0.5, weights=capped, method="inverted_cdf")
    return np.asarray(brightness > max(_FAINTEST_SHARE * typical, floor))
