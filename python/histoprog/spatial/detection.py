"""Find the cells of a section, measure them, and give each a phenotype by stated thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import ceil

import numpy as np

from histoprog.artefacts.arrays import Flags, Floats, Integers
from histoprog.slides.levels import Box
from histoprog.spatial.cell_masks import REACH_UM, expand, find_nuclei
from histoprog.spatial.cells import OTHER, Cells, CellsError
from histoprog.spatial.markers import Marker
from histoprog.spatial.sections import Section
from histoprog.spatial.stains import IHC_STAINS, find_channel, nuclear_channel, unmix

WORKING_MPP = 1.05
"""Pixels are pooled in whole numbers, up to this size."""
COARSEST_MPP = 2
BLOCK_PX = 1024
FAINTEST_SHARE = 0.1
"""Of the typical nucleus's brightness. Fainter patches are autofluorescence."""
FAINTEST_DENSITY = 0.08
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
    if section.mpp > COARSEST_MPP:
        raise CellsError(
            f"The image has {section.mpp:g} µm/px, but cells can be found only up to "
            f"{COARSEST_MPP}. Give the scan at full size, or correct its scale."
        )
    step = max(1, int(WORKING_MPP / section.mpp))
    x, y, width, height = box or (0, 0, section.width, section.height)
    columns = _spans(x, x + width, section.width, step)
    rows = _spans(y, y + height, section.height, step)
    blocks = [_block(section, *spans, step, plane) for spans in product(columns, rows)]
    found = np.concatenate([np.empty((0, 3 + len(channels))), *blocks])
    found = found[_bright(found[:, 2], 0 if section.fluorescent else FAINTEST_DENSITY)]
    found = found[np.lexsort((found[:, 0], found[:, 1]))]
    return Measurements(found[:, :2], channels, found[:, 3:])


def _channels(section: Section) -> list[str]:
    return section.channels if section.fluorescent else IHC_STAINS


def _spans(start: int, stop: int, length: int, step: int) -> list[range]:
    start, stop = max(start, 0), min(stop, length // step * step)
    return [
        range(at, min(at + BLOCK_PX * step, stop)) for at in range(start, stop, BLOCK_PX * step)
    ]


def _block(section: Section, columns: range, rows: range, step: int, plane: int) -> Floats:
    """A row for each cell centred in these ranges: x, y, its nucleus's brightness, its means."""
    mpp = section.mpp * step
    reach = ceil(REACH_UM / mpp)
    # Every block pools the same pixels, so two that see one nucleus give it the same centre.
    left, top = (max(span.start // step - reach, 0) for span in (columns, rows))
    width = min(columns.stop // step + reach, section.width // step) - left
    height = min(rows.stop // step + reach, section.height // step) - top
    pixels = section.read((left * step, top * step, width * step, height * step), (width, height))
    pixels = np.nan_to_num(pixels, posinf=0, neginf=0) if section.fluorescent else unmix(pixels)
    nuclei, brightness = find_nuclei(np.ascontiguousarray(pixels[..., plane]), mpp)
    if not brightness.size:
        return np.empty((0, 3 + pixels.shape[2]))
    down, across = np.nonzero(nuclei)
    centres = _means(nuclei[down, across], np.column_stack([across + left, down + top]))
    x, y = (centres.T + 0.5) * step
    cells = expand(nuclei, mpp)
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
    return np.asarray(brightness > max(FAINTEST_SHARE * typical, floor))
