"""What the DOVER stages found, where they ran."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from histoprog.artefacts.cohort import Specimen, trains
from histoprog.artefacts.crops import Crop, read_crops
from histoprog.artefacts.relevance import Contrast, MappedSlide, MappedSlides, RegionFit

_SLIDES_SHOWN = 6


@dataclass(frozen=True)
class ShownMap:
    specimen: Specimen
    picture: Path
    counts: MappedSlide
    extremes: list[Crop]
    """The hottest tile, and the coldest."""


@dataclass(frozen=True)
class RegionFindings:
    fits: list[RegionFit]
    held_out: dict[str, list[MappedSlide]]
    """By cohort, the slides whose network never saw their patient."""
    shown: list[ShownMap]
    contrast: Contrast

    @classmethod
    def read(cls, specimens: list[Specimen], parts: Path) -> Self:
        fits = map(RegionFit.read, parts.glob("*/regions/regions.json"))
        batches = (MappedSlides.read(path).rows for path in parts.glob("*/mapped.json"))
        counts = {row.key: row for rows in batches for row in rows}
        unseen = [s for s in specimens if s.key in counts and not trains(s, s.fold)]
        held_out: dict[str, list[MappedSlide]] = {}
        for specimen in unseen:
            held_out.setdefault(specimen.cohort, []).append(counts[specimen.key])
        # The largest show most, and size says nothing of how well a map came out.
        largest = sorted(unseen, key=lambda s: -counts[s.key].tiles)[:_SLIDES_SHOWN]
        crops: dict[str, list[Crop]] = {specimen.key: [] for specimen in largest}
        for crop in (crop for path in parts.glob("*/extremes.h5") for crop in read_crops(path)):
            crops.get(crop.caption.key, []).append(crop)
        shown = [
            ShownMap(s, next(parts.glob(f"*/maps/{s.key}.png")), counts[s.key], crops[s.key])
            for s in largest
        ]
        contrast = next(map(Contrast.read, parts.glob("*/contrast.json")), Contrast())
        return cls(sorted(fits, key=lambda fit: fit.fold), held_out, shown, contrast)
