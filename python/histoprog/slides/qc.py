"""Decide whether a slide can be used, and which parts of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from shapely import Geometry
from shapely.affinity import translate

from histoprog.formats.arrays import Flags, Pixels
from histoprog.formats.masks import (
    ARTEFACTS,
    ON_GLASS,
    Disc,
    Mask,
    MaskHeader,
    PixelClass,
    QcSettings,
    SlideStatus,
    corner_of,
)
from histoprog.slides.annotations import AnnotationError, check_on_slide, read_annotations, restrict
from histoprog.slides.artefacts import (
    find_black_ink,
    find_bubbles,
    find_edges,
    find_folds,
    find_green_or_blue_ink,
    find_pale_strokes,
    find_red_ink,
    find_smears,
)
from histoprog.slides.blur import find_blur
from histoprog.slides.formats import NotBrightfieldError, UnreadableSlideError, UnsuitableSlideError
from histoprog.slides.given_masks import GivenMaskError, read_given_mask
from histoprog.slides.reader import Frame, Slide, fingerprint_of, open_slide, read_overview
from histoprog.slides.tissue import (
    FAT_CELL_UM,
    Density,
    blank,
    bridge,
    distance_to,
    find_label,
    find_tissue,
    grow,
    near_tissue,
)

# Tell fluorescence that was saved as RGB from a brightfield scan, however dark.

# In grey levels.
_NO_LIGHT, _BLACK, _DIM, _LIGHT, _TINT = 12, 60, 100, 150, 5


def check_brightfield(overview: Pixels) -> None:
    red, green, blue = (overview[..., channel] for channel in range(3))
    darkest = np.minimum(np.minimum(red, green), blue)
    # Pure white is the filling of unscanned and corrupt areas.
    scanned = darkest < 255

    def share(flags: Flags) -> float:
        return float(flags[scanned].mean()) if scanned.any() else 0

    black = share(np.maximum(np.maximum(red, green), blue) < _BLACK)
    light = share(red.astype(np.uint16) + green + blue >= 3 * _LIGHT)
    # Stain dims every colour but seldom blocks one, and black ink or padding leaves some glass.
    on_black = (black > 0.2 or share(darkest < _NO_LIGHT) > 0.5) and light <= 0.2 * (1 - black)
    # A field may hold no background. Dark H&E always lacks green the most.
    glowing = light < 0.02 and share((darkest < _DIM) & (green - darkest > _TINT)) > 0.4
    if on_black or glowing:
        raise NotBrightfieldError("it glows on a dark background, as fluorescence does")


# Label each pixel of an overview as glass, tissue or an artefact.

# About one cell a pixel: colours are those of tissues, not of single nuclei or red cells.
OVERVIEW_MPP = 8.0
_MARGIN_UM = 24


def classify_pixels(rgb: Pixels, mpp: float) -> Pixels:
    """The class of each pixel of an RGB picture at `mpp` µm/px. Blur is not judged here."""
    if mpp > 0.9 * OVERVIEW_MPP:
        return _classify(Density.of(rgb, mpp))
    height, width = rgb.shape[:2]
    size = [max(1, round(side * mpp / OVERVIEW_MPP)) for side in (width, height)]
    overview = np.asarray(cv2.resize(rgb, size, interpolation=cv2.INTER_AREA), np.uint8)
    labels = _classify(Density.of(overview, OVERVIEW_MPP))
    return np.asarray(cv2.resize(labels, (width, height), interpolation=cv2.INTER_NEAREST_EXACT))


def _classify(density: Density) -> Pixels:
    labels = np.zeros(density.green.shape, np.uint8)
    dark = find_black_ink(density)
    # Later rows win: whatever is dark enough is first seen as black ink.
    for kind, mark in (
        (PixelClass.PEN, dark),
        (PixelClass.EDGE, find_edges(dark, density.mpp)),
        (PixelClass.PEN, find_green_or_blue_ink(density) | find_red_ink(density)),
    ):
        labels[grow(mark, _MARGIN_UM, density.mpp)] = kind
    pale = find_pale_strokes(density, labels == PixelClass.GLASS)
    labels[grow(pale, _MARGIN_UM, density.mpp)] = PixelClass.PEN
    labels[grow(find_bubbles(density), _MARGIN_UM, density.mpp)] = PixelClass.EDGE
    clear = labels == PixelClass.GLASS
    tissue = find_tissue(density, clear)
    labels[find_smears(density, tissue, labels == PixelClass.PEN)] = PixelClass.PEN
    label = find_label(density, tissue & (labels == PixelClass.GLASS), labels != PixelClass.GLASS)
    labels[label] = PixelClass.PEN_ON_GLASS
    clear = labels == PixelClass.GLASS
    tissue &= clear
    labels[tissue] = PixelClass.TISSUE
    labels[find_folds(density, tissue)] = PixelClass.FOLD

    if clear.all():
        return labels

    # What a mark hides is taken to be whatever lies nearest to it, small gaps in tissue aside.
    glass = label | (clear & ~bridge(tissue, FAT_CELL_UM / 2, density.mpp))
    over_glass = distance_to(glass) < distance_to(tissue)
    for on_tissue, on_glass in ON_GLASS.items():
        labels[over_glass & (labels == on_tissue)] = on_glass
    return labels


# Run every check, and give the verdict.


@dataclass(frozen=True)
class Inspection:
    """`mask` and `overview` have one shape, and are None if the slide was refused outright.

    The overview is fit to publish: it shows only what lies near tissue.
    """

    status: SlideStatus
    mask: Mask | None = None
    overview: Pixels | None = None


def inspect_slide(
    path: Path,
    mpp: float | None,
    settings: QcSettings,
    annotation: Path | None = None,
    classes: Sequence[str] | None = None,
    core: Disc | None = None,
    given_mask: Path | None = None,
) -> Inspection:
    """Run every check on a slide, or on its annotated regions. `mpp` overrides the file's scale.

    With another tool's mask, only the checks for fluorescence and for corrupt parts are ours.
    """
    if core and not core.present:
        return Inspection(SlideStatus(status="excluded", reason="The core is lost from its array."))
    try:
        with open_slide(path, mpp, icc=settings.icc, core=core) as slide:
            region = _region(annotation, classes, slide, core) if annotation else None
            mask, overview = _mask_slide(path, slide, settings, region, core, given_mask)
    except UnreadableSlideError as error:
        return Inspection(SlideStatus(status="unreadable", reason=str(error)))
    except (UnsuitableSlideError, AnnotationError, GivenMaskError) as error:
        return Inspection(SlideStatus(status="excluded", reason=str(error)))
    return Inspection(_judge(mask), mask, overview)


def _judge(mask: Mask) -> SlideStatus:
    header = mask.header
    pixel_mm2 = header.slide_width * header.slide_height * header.slide_mpp**2 / 1e6
    pixel_mm2 /= mask.labels.size
    clean_mm2 = np.count_nonzero(mask.labels == PixelClass.TISSUE) * pixel_mm2
    lost_mm2 = {
        each.reason: np.count_nonzero(mask.labels == each) * pixel_mm2 for each in ARTEFACTS
    }
    tissue_mm2 = clean_mm2 + sum(lost_mm2.values())
    shares = {reason: float(area / tissue_mm2) for reason, area in lost_mm2.items() if area}
    status, reason = _verdict(float(clean_mm2), shares, header.settings)
    if tissue_mm2 == 0 and PixelClass.OUTSIDE in mask.labels:
        reason = "The annotation encloses none of the tissue. Check that it belongs to this slide."
    return SlideStatus(
        status=status,
        reason=reason,
        mpp=header.slide_mpp,
        tissue_mm2=float(tissue_mm2),
        lost_shares=shares,
    )


def _region(
    annotation: Path, classes: Sequence[str] | None, slide: Slide, core: Disc | None
) -> Geometry:
    """An array is annotated as a whole, so most of its regions lie off any one core."""
    left, top = corner_of(core)
    origin = slide.origin[0] + left, slide.origin[1] + top
    region = read_annotations(annotation, classes, origin, slide.stretch, slide.centre)
    if core is None:
        check_on_slide(region, slide.width, slide.height)
    return translate(region, -left, -top)


def _mask_slide(
    path: Path,
    slide: Slide,
    settings: QcSettings,
    region: Geometry | None,
    core: Disc | None,
    given_mask: Path | None,
) -> tuple[Mask, Pixels]:
    frame = Frame.over(slide, OVERVIEW_MPP)
    overview, unseen = read_overview(frame)
    check_brightfield(overview)
    labels, min_sharpness = classify_pixels(overview, frame.mpp), settings.min_sharpness
    if given_mask:
        labels, min_sharpness = read_given_mask(given_mask, slide, labels), 0
    labels[unseen] = PixelClass.UNREADABLE
    if region is not None:
        labels = restrict(labels, region, slide.width, slide.height)
    blurred, damaged = find_blur(frame, labels == PixelClass.TISSUE, min_sharpness)
    labels[blurred] = PixelClass.BLUR
    labels[damaged & (labels != PixelClass.OUTSIDE)] = PixelClass.UNREADABLE
    header = MaskHeader(
        slide_mpp=slide.mpp,
        slide_width=slide.width,
        slide_height=slide.height,
        slide_origin=slide.origin,
        slide_stretch=slide.stretch,
        core=core,
        settings=settings,
        fingerprint=fingerprint_of(path),
    )
    return Mask(header, labels), blank(overview, near_tissue(labels, frame.mpp))


def _verdict(
    clean_mm2: float, shares: dict[str, float], settings: QcSettings
) -> tuple[Literal["ok", "excluded", "unreadable"], str]:
    corrupt, lost = shares.get(PixelClass.UNREADABLE.reason, 0), sum(shares.values())
    if corrupt > 0.5:
        return (
            "unreadable",
            f"{corrupt:.0%} of the tissue is corrupt. Copy or scan the slide again.",
        )
    # Shares that make up the whole can sum to a hair over 1.
    if min(lost, 1) > settings.max_artefact_share:
        causes = sorted(shares.items(), key=lambda cause: -cause[1])
        listed = ", ".join(f"{name} {share:.0%}" for name, share in causes if share >= 0.005)
        return "excluded", (
            f"{lost:.0%} of the tissue is lost to artefacts ({listed}); "
            f"--max_artefact_share allows {settings.max_artefact_share:.0%}."
        )
    if clean_mm2 == 0:
        return "excluded", "No tissue was found."
    if clean_mm2 < settings.min_tissue_mm2:
        return "excluded", (
            f"Only {clean_mm2:.2g} mm² of clean tissue was found; "
            f"--min_tissue_mm2 asks for {settings.min_tissue_mm2:g}."
        )
    return "ok", ""
