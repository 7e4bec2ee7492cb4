"""DOVER's settings, what a fold learned of regions, and what it says of each slide.

What is kept of a labeller and its networks holds no patient's ID or outcome.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, ValidationInfo, field_validator

from histoprog.formats.arrays import Floats, Integers, Pixels
from histoprog.formats.embeddings import MISSING, Embeddings, Origin, UnpairedTilesError, rows_at
from histoprog.formats.files import Document, Record, create_hdf5, open_hdf5
from histoprog.formats.model import Grid, Network
from histoprog.formats.settings import OutcomeSettings

# Beyond 8 layers, a crop and the context that it needs no longer fit in a tile.
_SIZE_LIMITS = {"region_width": (4, 512), "region_depth": (3, 8)}


class NucleiSettings(Record):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    nuclear_features: Literal["robust", "paper"] = Field(
        "robust", description="20 features that hardly move with the stain, or the paper's 256"
    )
    segmenter: Literal["threshold", "sheet"] = Field(
        "threshold", description="With sheet, nuclei come from each row's segmentation file"
    )
    nuclear_types: str = Field(
        "", description="Types in those files whose shares are features, such as Tumor,Immune"
    )

    @property
    def types(self) -> list[str]:
        return list(dict.fromkeys(filter(None, map(str.strip, self.nuclear_types.split(",")))))


class LearnerSettings(OutcomeSettings):
    region_model: Literal["texture", "encoder", "paper"] = Field(
        "texture",
        description="What regions are learned from: a small pretrained network's view of 64 µm "
        "tiles, the embeddings of --encoder, or pixels, by the paper's recipe",
    )


class NetworkSize(Record):
    width: int
    """Channels of the third and later convolutions; the first two have a quarter and a half."""
    depth: int


class RegionSettings(OutcomeSettings):
    """Those of the paper's recipe."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    labeller_features: int = Field(
        6, ge=1, le=50, description="Nuclear features that the weak labeller keeps"
    )
    region_width: str = Field(
        "32", description="Channels of the region network; of a comma list, the best is chosen"
    )
    region_depth: str = Field(
        "4", description="Convolutions of the region network; of a comma list, the best is chosen"
    )
    region_steps: int = Field(600, ge=10, description="Most training steps of the region network")
    region_epsilon: float = Field(
        0.5, gt=0, le=16, description="Size of the adversarial step, in grey levels out of 255"
    )

    @property
    def sizes(self) -> list[NetworkSize]:
        """The candidates that inner validation patients choose between."""
        pairs = product(self.region_width.split(","), self.region_depth.split(","))
        return [NetworkSize(width=int(width), depth=int(depth)) for width, depth in pairs]

    @field_validator("region_width", "region_depth")
    @classmethod
    def _candidates(cls, listed: str, info: ValidationInfo) -> str:
        low, high = _SIZE_LIMITS[str(info.field_name)]
        parts = [part.strip() for part in listed.split(",")]
        if not all(part.isdecimal() and low <= int(part) <= high for part in parts):
            raise ValueError(f"give whole numbers from {low} to {high}, with commas between them")
        return ",".join(map(str, sorted(set(map(int, parts)))))


class Labeller(Document):
    """How the weak labels were made. Scoring needs no classifier, so none is kept."""

    format_version: int = 2
    features: list[str]
    """Those that are chosen among all labelled patients. A labeller of embeddings has none."""
    split_time: float
    """A median is some patient's own time, and so is kept to two digits."""
    split_at: Literal["horizon", "median event"]
    auc: float
    """Of tiles, out of fold, with every patient counting alike."""
    auc_low: float
    auc_high: float
    patients_died: int
    patients_survived: int
    patients_unlabelled: int
    """Censored before `split_time`."""
    tiles: int
    """Those that have a label."""
    relevant_share: float

    @classmethod
    def _upgraded(cls, stored: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in stored.items() if name != "log_odds"}

    @property
    def beats_chance(self) -> bool:
        return self.auc_low > 0.5


class RegionHeader(Document):
    settings: RegionSettings
    adversarial: bool
    size: NetworkSize
    step: int
    """The training step whose weights were kept."""
    validation_loss: float
    """Cross-entropy of the inner validation patients' tiles; a network that guesses has 0.69."""
    validation_auc: float | None
    """Against their weak labels, which are noisy; None if these are all alike."""
    constant: bool
    """The network gives all tissue nearly the same score, so its ranking means nothing."""


# What a fold learned of regions, what it learned from, and what it says of each tile.

TEXTURE_ENCODER = "resnet18-texture"
RELEVANT = 0.5
"""A tile that scores more is relevant."""


MAIN: Network = "adversarial"
"""What draws the maps, whether a network or a head. Stored arms know it by this name."""


class HeadHeader(Record):
    """A linear head on embeddings, and how its regions did in cross-validation within the fold."""

    origin: Origin
    refined: bool
    """Whether it was relabelled in rounds."""
    hot_auc: float
    """Of predicting an early event from the hottest third of all tiles."""
    hot_auc_low: float
    cold_auc: float
    gain_low: float
    """The lower end of the 95% interval of hot less cold."""

    @property
    def found(self) -> bool:
        return self.hot_auc_low > 0.5 and self.gain_low > 0


class RegionFit(Document):
    """`regions.json`. Each network lies beside it under its name, and a head as head.h5."""

    format_version: int = 3
    fold: str
    taught_by: str
    labeller: Labeller | None = None
    networks: dict[Network, RegionHeader] = {}
    head: HeadHeader | None = None
    digests: dict[Network, str] = {}
    unfitted: str | None = None

    @property
    def files(self) -> list[str]:
        return ["head.h5"] if self.head else [f"{name}.safetensors" for name in self.digests]

    @property
    def found(self) -> bool:
        """Whether the training patients give evidence that some tissue tells more than the rest."""
        if self.head:
            return self.head.found
        labeller, networks = self.labeller, self.networks.values()
        return bool(labeller and labeller.beats_chance and not any(n.constant for n in networks))


def read_region_fits(folder: Path) -> dict[str, tuple[RegionFit, Path]]:
    """Return each subfolder's fit and the subfolder itself, by fold."""
    fits = [(RegionFit.read(path), path.parent) for path in folder.glob("*/regions.json")]
    return {fit.fold: (fit, path) for fit, path in sorted(fits, key=lambda pair: pair[0].fold)}


def fits_by_fold(folder: Path) -> dict[str, RegionFit]:
    return {fold: fit for fold, (fit, _) in read_region_fits(folder).items()}


_PATCH_ARRAYS = ("features", "pixels", "coords")


class _PatchesHeader(Document):
    origin: Origin


@dataclass(frozen=True)
class Patches:
    """One specimen's tiles to learn regions from: their nuclear features and their pixels."""

    origin: Origin
    features: Floats
    pixels: Pixels
    coords: Integers

    def write(self, path: Path) -> None:
        with create_hdf5(path, _PatchesHeader(origin=self.origin)) as file:
            for name in _PATCH_ARRAYS:
                file[name] = getattr(self, name)

    @classmethod
    def read(cls, path: Path, most: int) -> Self:
        """The tiles are stored in random order, so the first few are a fair sample."""
        with open_hdf5(path) as file:
            origin = _PatchesHeader.from_hdf5(file).origin
            return cls(origin, *(file[name][:most] for name in _PATCH_ARRAYS))


def write_tile_scores(
    path: Path, coords: Mapping[Grid, Integers], scores: Mapping[tuple[str, Grid], Floats]
) -> None:
    """By the network's digest and the grid, beside its corners. An unfamiliar tile has NaN."""
    with create_hdf5(path, Document()) as file:
        for grid, corners in coords.items():
            file[f"coords/{grid}"] = corners
        for (network, grid), values in scores.items():
            file[f"{network}/{grid}"] = values


def read_tile_scores(path: Path, network: str, grid: Grid, tiles: Embeddings) -> Floats:
    """The score at the position of each of `tiles`. One that was not scored has NaN."""
    with open_hdf5(path) as file:
        if (name := f"{network}/{grid}") not in file:
            return np.full(tiles.tiles, np.nan)
        scores, scored = np.asarray(file[name]), np.asarray(file[f"coords/{grid}"])
    if not tiles.placed and tiles.tiles:
        raise UnpairedTilesError(
            f"{tiles.path} has no coordinates, so its tiles cannot be paired with their relevance. "
            "Give features with coordinates, or choose arms that use no regions."
        )
    rows = rows_at(tiles.coords(), scored)
    found = rows != MISSING
    # A review only drops tiles, so one list always holds the other.
    if found.sum() < min(len(rows), len(scored)):
        raise UnpairedTilesError(
            f"{path} scores other tiles than {tiles.path} holds: only {found.sum()} of its "
            f"{len(scored)} lie on one of them. Run `map-regions` again on these tiles."
        )
    paired = np.full(len(rows), np.nan, scores.dtype)
    paired[found] = scores[rows[found]]
    return paired


class MapHeader(Document):
    fold: str
    network: str
    slide_mpp: float
    slide_width: int
    slide_height: int
    cell_px: int
    """The level-0 side of one value of the raster."""
    corner: tuple[int, int] = (0, 0)
    """Where the raster starts on the scan, if it is of an array's core."""


class MappedSlide(Record):
    key: str
    fold: str
    tiles: int
    unfamiliar_tiles: int
    relevant_tiles: int


class MappedSlides(Document):
    rows: list[MappedSlide]


# Hot regions against cold ones.


class FeatureTest(Record):
    """One nuclear feature between patients with an early event and those followed longer."""

    cohort: str
    tiles: str
    feature: str
    median_early_event: float
    median_survived: float
    n_early_event: int
    n_survived: int
    p: float
    fdr_q: float


class FeatureValues(Record):
    cohort: str
    tiles: str
    feature: str
    measure: str
    early_event: list[float]
    survived: list[float]
    fdr_q: float


class PhenotypeShare(Record):
    cluster: int
    tiles: int
    relevant_tiles: int


class Difference(Record):
    """One nuclear feature between the hot and the cold tiles of the same held-out patients."""

    feature: str
    measure: str
    in_hot_tiles: str
    """In a pathologist's words, where the feature has any."""
    median_hot: float
    median_cold: float
    patients: int
    patients_agreeing: int
    p: float
    fdr_q: float


class HotAndCold(Document):
    """How the relevant regions of held-out patients differ from the rest."""

    differences: list[Difference] = []
    """The clearest that have words, one for each aspect of the tissue."""
    shown: list[FeatureValues] = []
    umap_x: list[float] = []
    umap_y: list[float] = []
    umap_hot: list[bool] = []
    phenotypes: list[PhenotypeShare] = []
