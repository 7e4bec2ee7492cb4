"""All that follows from one row's section: a fit, a picture and its cells on the H&E."""

import math
import textwrap
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from histoprog.cohort.table import TableError
from histoprog.formats.arrays import Flags, Floats, Pixels
from histoprog.formats.cells import Fit, PlacedCells, SectionStatus, Transform
from histoprog.formats.masks import MaskHeader, corner_of
from histoprog.formats.settings import SectionSettings
from histoprog.formats.study import SectionFiles
from histoprog.slides.formats import UnreadableRegionError
from histoprog.slides.levels import Box, Size
from histoprog.slides.qc import OVERVIEW_MPP, classify_pixels
from histoprog.slides.reader import Slide, reopen
from histoprog.slides.tissue import Density, blank, near_tissue
from histoprog.spatial.cell_tables import check_landmarks, read_cells
from histoprog.spatial.cells import OTHER, Cells, CellsError, Marker, parse_markers
from histoprog.spatial.detection import check_channels, detect_cells
from histoprog.spatial.landmarks import Landmarks, read_landmarks
from histoprog.spatial.rasters import blur, nuclei_of
from histoprog.spatial.registration import register, register_cores
from histoprog.spatial.sections import Section, SectionError, canvas_of, open_section

# A picture by which a person can judge a registration.

_MOST_PIXELS = 4_000_000
_GAP_PX, _LINE_PX, _FONT_PX = 8, 19, 14
_INK, _GOOD, _BAD = (30, 30, 30), (0, 100, 60), (180, 30, 30)


def verdict(fit: Fit) -> str:
    if not fit.accepted:
        return f"Refused. {fit.reason}"
    alike = "" if fit.similarity is None else f" The patterns correlate at {fit.similarity:.2f}."
    shared = "" if fit.covered is None else f" The section covers {fit.covered:.0%} of the tissue."
    return (
        f"Accepted, by {'the images' if fit.method == 'image' else 'landmarks'}: off by about "
        f"{fit.error_um:.0f} µm, and {fit.tolerance_um:g} is allowed.{alike}{shared}"
    )


def draw_fit(slide: Slide, section: Section | None, fit: Fit, side: int = 300) -> Pixels:
    """The H&E, the section laid on it, and both in two colours, each at most `side` pixels."""
    zoom = side / max(fit.box[2:])
    width, height = (max(round(length * zoom), 1) for length in fit.box[2:])
    he = np.full((height, width, 3), 255, np.uint8)
    with suppress(UnreadableRegionError):
        he = _without_label(slide, fit.box, (width, height))
    panels = {f"H&E, {fit.box[2] * slide.mpp / 1000:.3g} mm across": he}
    if section is not None and fit.transform is not None:
        picture, amount = _laid_on(section, fit.transform, fit, (width, height))
        own, other = _even(_stain(he)), _even(amount)
        panels["Section" if fit.accepted else "Section, at the best guess"] = picture
        panels["H&E magenta, section green"] = _bytes(np.dstack([own, other, own]))

    pitch, font = side + _GAP_PX, ImageFont.load_default(_FONT_PX)
    # The font that Pillow carries has no µ.
    lines = textwrap.wrap(verdict(fit).replace("µm", "microns"), int(3 * side / 7.2))
    top = _LINE_PX + 6
    page = Image.new(
        "RGB", (3 * pitch + _GAP_PX, top + height + _GAP_PX + _LINE_PX * len(lines) + 4), "white"
    )
    pen = ImageDraw.Draw(page)
    for number, (title, panel) in enumerate(panels.items()):
        pen.text((_GAP_PX + number * pitch, 4), title, _INK, font)
        page.paste(Image.fromarray(panel), (_GAP_PX + number * pitch, top))
    for number, line in enumerate(lines):
        place = _GAP_PX, top + height + _GAP_PX + number * _LINE_PX
        pen.text(place, line, _GOOD if fit.accepted else _BAD, font)
    return np.array(page)


def _without_label(image: Slide | Section, box: Box, size: Size) -> Pixels:
    """Tissue is told from writing at QC's scale, which on a whole slide is finer than a panel's."""
    shrink = max(OVERVIEW_MPP / image.mpp, math.sqrt(box[2] * box[3] / _MOST_PIXELS))
    width, height = (max(1, round(side / shrink)) for side in box[2:])
    overview, mpp = image.read(box, (width, height)).astype(np.uint8), shrink * image.mpp
    shown = near_tissue(classify_pixels(overview, mpp), mpp)
    return blank(image.read(box, size).astype(np.uint8), shown)


def _laid_on(
    section: Section, transform: Transform, fit: Fit, size: tuple[int, int]
) -> tuple[Pixels, Floats]:
    """The section as a picture, and as an amount of stain."""
    grid = np.indices(size[::-1], float)[::-1].reshape(2, -1).T + 0.5
    places = transform.to_section(fit.box[:2] + grid * fit.box[2:] / size)
    area = abs(np.linalg.det(np.array(transform.matrix)[:, :2]))
    shrink = max(int(math.sqrt(area) * fit.box[2] / size[0]), 1)
    left, top = np.floor(places.min(axis=0)).astype(int).tolist()
    wide, tall = (np.ptp(places, axis=0) // shrink + 2).astype(int).tolist()
    box = left, top, wide * shrink, tall * shrink
    if section.fluorescent:
        values = section.read(box, (wide, tall))
        nuclei = values[..., nuclei_of(section)]
        values = np.dstack([values.sum(axis=2) - nuclei, nuclei, nuclei])
    else:
        values = _without_label(section, box, (wide, tall)).astype(np.float32)
    at = ((places - (left, top)) / shrink - 0.5).astype(np.float32).reshape(*size[::-1], 2)
    edge = cv2.BORDER_REPLICATE
    moved = cv2.remap(values, at[..., 0], at[..., 1], cv2.INTER_LINEAR, None, edge).astype(float)
    if not section.fluorescent:
        return moved.astype(np.uint8), _stain(moved.astype(np.uint8))
    markers, nuclei = _stretched(moved[..., 0]), _stretched(moved[..., 1])
    colours = np.dstack([markers + 0.15 * nuclei, 0.7 * markers + 0.45 * nuclei, nuclei])
    return _bytes(colours), nuclei + 0.5 * markers


def _stain(rgb: Pixels) -> Floats:
    density = Density.of(rgb, 1)
    return density.red + density.green + density.blue


def _even(amount: Floats) -> Floats:
    """Blurred, since the cells differ, and with pale and strong stains brought together."""
    return np.sqrt(_stretched(blur(amount, 1)))


def _stretched(plane: Floats) -> Floats:
    lit = plane[plane > 0]
    low, high = np.quantile(lit, [0.05, 0.99]).tolist() if lit.size else (0, 1)
    return np.asarray(((plane - low) / (high - low + 1e-6)).clip(0, 1))


def _bytes(colours: Floats) -> Pixels:
    return np.asarray(255 * colours.clip(0, 1)).astype(np.uint8)


# Carry a registered section's cells onto its H&E.

_LATTICE = np.mgrid[0:1:9j, 0:1:9j].reshape(2, -1).T


@dataclass(frozen=True)
class _Listed:
    """The cells of a table."""

    cells: Cells
    names: list[str]

    def within(self, box: Box) -> Cells:
        x, y, width, height = box
        kept = _inside(self.cells.points - (x, y), width, height)
        return Cells(self.cells.points[kept], self.cells.phenotypes[kept])


@dataclass(frozen=True)
class _Detected:
    """The cells of an image, found when they are asked for."""

    section: Section
    markers: list[Marker]

    @property
    def names(self) -> list[str]:
        return sorted({OTHER, *(marker.name for marker in self.markers)})

    def within(self, box: Box) -> Cells:
        return detect_cells(self.section, self.markers, self.section.nuclear, box)


def _place_cells(source: _Listed | _Detected, fit: Fit, specimen: MaskHeader) -> PlacedCells:
    corner, size = corner_of(specimen.core), (specimen.slide_width, specimen.slide_height)
    outline = fit.to_section(corner + _LATTICE * size)
    left, top = np.floor(outline.min(axis=0)).astype(int).tolist()
    right, bottom = np.ceil(outline.max(axis=0)).astype(int).tolist()
    cells = source.within((left, top, right - left, bottom - top))
    points = fit.to_he(cells.points) - corner
    kept = _inside(points, *size)
    phenotypes = np.searchsorted(source.names, cells.phenotypes[kept].astype(str))
    return PlacedCells(source.names, phenotypes, points[kept] * specimen.slide_mpp)


def _inside(points: Floats, width: int, height: int) -> Flags:
    return np.asarray(((points >= 0) & (points < (width, height))).all(axis=1))


# Register each of a row's specimens.


@dataclass(frozen=True)
class Registered:
    status: SectionStatus
    picture: Pixels | None = None
    cells: PlacedCells | None = None


@dataclass(frozen=True)
class Stained:
    files: SectionFiles
    staged: Callable[[int], Path]
    settings: SectionSettings

    def register(self, slide: Path, specimens: dict[str, MaskHeader]) -> Iterator[Registered]:
        """`specimens` is the slide itself, or some of its cores. A bad file fails only these."""
        waiting = dict(specimens)
        try:
            for each in self._register(slide, specimens) if specimens else ():
                del waiting[each.status.key]
                yield each
        except (SectionError, CellsError, TableError, UnreadableRegionError) as error:
            for key in waiting:
                yield Registered(SectionStatus(key=key, status="unreadable", reason=str(error)))

    def _register(self, path: Path, specimens: dict[str, MaskHeader]) -> Iterator[Registered]:
        files, first = self.files, next(iter(specimens.values()))
        landmarks = read_landmarks(self.staged(files.landmarks.number)) if files.landmarks else None
        with ExitStack() as opened:
            slide = opened.enter_context(reopen(path, first.model_copy(update={"core": None})))
            section = None
            if files.image:
                section = opened.enter_context(
                    open_section(self.staged(files.image.number), files.mpp)
                )
                section = replace(section, nuclear=self.settings.nuclear_channel)
            source = self._cells(section, landmarks)
            discs = [(c.x, c.y, c.radius) for each in specimens.values() if (c := each.core)]
            fits = (
                register_cores(slide, section, discs, landmarks)
                if discs
                else [register(slide, section, landmarks)]
            )
            for (key, specimen), fit in zip(specimens.items(), fits, strict=True):
                cells = _place_cells(source, fit, specimen) if source and fit.accepted else None
                status = SectionStatus(
                    key=key,
                    status="registered" if fit.accepted else "refused",
                    cells=len(cells.phenotypes) if cells else None,
                    **fit.model_dump(include={"reason", "method", "error_um", "similarity"}),
                )
                yield Registered(status, draw_fit(slide, section, fit), cells)

    def _cells(
        self, section: Section | None, landmarks: Landmarks | None
    ) -> _Listed | _Detected | None:
        files = self.files
        if files.cells:
            mpp, name, canvas = files.mpp, None, None
            if section and files.image:
                mpp, name = section.mpp, files.image.name
                canvas = canvas_of(self.staged(files.image.number), section)
            table = self.staged(files.cells.number)
            cells = read_cells(table, files.cells.name, mpp, name, canvas, shared=files.shared)
            if cells.on_stage and landmarks:
                check_landmarks(cells.points, landmarks.section, files.cells.name)
            return _Listed(cells, sorted(set(cells.phenotypes)))
        if section and self.settings.markers:
            markers = parse_markers(self.settings.markers)
            check_channels(section, markers, section.nuclear)
            return _Detected(section, markers)
        return None
