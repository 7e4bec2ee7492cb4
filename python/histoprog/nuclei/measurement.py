"""Measure the nuclei of a whole slide, tile by tile, once for every fold and arm."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from histoprog.formats.arrays import Floats, Integers, Pixels
from histoprog.formats.embeddings import Block, Embeddings, EmbeddingsHeader, Origin
from histoprog.formats.masks import Mask, corner_of
from histoprog.formats.regions import NucleiSettings
from histoprog.formats.settings import NUCLEI_TILING
from histoprog.nuclei.features import describe_nuclei
from histoprog.nuclei.imported import Segmentation, SegmentationError
from histoprog.nuclei.population import Population
from histoprog.nuclei.robust import Field, describe_field
from histoprog.nuclei.segmentation import ADAPTIVE, FIXED, density_of, rescale, segment_density
from histoprog.nuclei.vocabulary import feature_names
from histoprog.slides.reader import Slide, read_tiles
from histoprog.slides.tiles import lay_grid

_MPP = NUCLEI_TILING.tile_mpp
"""Texture and the roughness of outlines depend on the size of a pixel, so it is fixed."""
_COARSEST_MPP = 2
"""A coarser slide does not show its nuclei."""
_MIN_NUCLEI = 10
_TILES_AT_ONCE = 256


def describe_tile(
    rgb: Pixels,
    mpp: float,
    settings: NucleiSettings,
    given: tuple[Integers, Sequence[str]] | None = None,
) -> Floats | None:
    """None if it has too few whole nuclei. `given` is another tool's mask, with its types."""
    paper = settings.nuclear_features == "paper"
    density, threshold = density_of(rescale(rgb, mpp, _MPP)), FIXED if paper else ADAPTIVE
    if given:
        (mask, kinds), stain = given, threshold.stain(density, _MPP)
    else:
        (mask, stain), kinds = segment_density(density, _MPP, threshold), []
    nuclei = Population.inside(mask, stain, _MPP)
    if nuclei.count < _MIN_NUCLEI:
        return None
    own = describe_nuclei(nuclei) if paper else describe_field(Field(nuclei, mask, density))
    shares = [np.mean([_is_of(kind, wanted) for kind in kinds]) for wanted in settings.types]
    return np.append(own, shares).astype(np.float32)


def _is_of(kind: str, wanted: str) -> bool:
    """QuPath's "Tumor: Positive" is also "Tumor"."""
    return wanted.casefold() in (kind.casefold(), kind.partition(":")[0].casefold())


def describe_slide(
    slide: Slide, mask: Mask, settings: NucleiSettings, given: Segmentation | None, out: Path
) -> Embeddings:
    """Write the features of the clean tiles that have enough nuclei, as embeddings are written."""
    grid = lay_grid(mask, NUCLEI_TILING.tile_um, NUCLEI_TILING.min_tile_tissue)
    corner = corner_of(mask.header.core)

    def measure() -> Iterator[Block]:
        for start in range(0, len(grid.coords), _TILES_AT_ONCE):
            corners, found = grid.coords[start : start + _TILES_AT_ONCE], {}
            for row, tile in read_tiles(slide, corners, grid.side, NUCLEI_TILING.tile_px):
                drawn = given.draw(corners[row] + corner, grid.side, len(tile)) if given else None
                if (features := describe_tile(tile, _MPP, settings, drawn)) is not None:
                    found[row] = features
            if found:
                yield np.array(list(found.values())), corners[list(found)]

    origin = Origin(
        width=len(feature_names(settings)),
        encoder="nuclei" if settings.nuclear_features == "paper" else "nuclei-robust",
        tiling=NUCLEI_TILING,
        qc=mask.header.settings,
    )
    header = EmbeddingsHeader(origin=origin, slide_mpp=slide.mpp, side=grid.side, corner=corner)
    return Embeddings.write(out, header, measure() if slide.mpp <= _COARSEST_MPP else ())


def require_types(held: set[str], types: list[str]) -> None:
    """One slide may lack a type, but if a whole batch lacks them all they are misspelt."""
    if types and held and not any(_is_of(kind, wanted) for kind in held for wanted in types):
        named = ", ".join(sorted(held - {""})[:20])
        raise SegmentationError(
            "No nucleus in a batch of slides is of a type in --nuclear_types. "
            + (f"Name some of {named}." if named else "Their files have no types.")
        )
