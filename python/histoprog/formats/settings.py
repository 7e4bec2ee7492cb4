"""Each stage's scientific settings. Their defaults live here and nowhere else."""

from typing import Literal, Self

from pydantic import Field, field_validator

from histoprog.formats.files import Record


class Seeded(Record):
    seed: int = Field(0, ge=0, lt=2**31, description="Seed of every random choice")


class TileSettings(Record):
    tile_mpp: float = Field(1.8, ge=0.1, le=20, description="Scale of a tile, in µm/px")
    tile_px: int = Field(224, ge=16, le=2048, description="Side of a tile, in pixels")
    min_tile_tissue: float = Field(
        0.6, gt=0, le=1, description="Share of a tile that must be tissue"
    )

    @property
    def tile_um(self) -> float:
        return self.tile_mpp * self.tile_px


NUCLEI_TILING = TileSettings(tile_mpp=0.5, tile_px=256)


USUAL_CAP, EVERY = 4000, "all"


class CapSettings(Record):
    max_tiles: str = Field(
        "",
        description="Most tiles embedded from a slide, spread evenly over its tissue, or all; "
        f"by default {USUAL_CAP} where the arms need only proportions",
    )

    @property
    def tile_cap(self) -> int | None:
        return int(self.max_tiles) if self.max_tiles.isdecimal() else None

    @field_validator("max_tiles")
    @classmethod
    def _a_count_or_all(cls, most: str) -> str:
        if most not in ("", EVERY) and not (most.isdecimal() and int(most)):
            raise ValueError(f"give a whole number above 0, or {EVERY}")
        return str(int(most)) if most.isdecimal() else most


class SampleSettings(Seeded):
    atlas_tiles_per_patient: int = Field(
        1000, ge=1, description="Most tiles that one patient gives to an atlas"
    )


class AtlasSettings(SampleSettings):
    atlas_tiles: int = Field(250_000, ge=100, description="Most tiles that an atlas clusters")
    atlas_dimensions: int = Field(
        128, ge=2, description="Wider embeddings are reduced to this many principal components"
    )
    atlas_k: int = Field(100, ge=2, description="Neighbours of each tile in the graph")
    resolution: float = Field(
        2.0, gt=0, le=100, description="Leiden resolution; higher gives more clusters"
    )
    neighbours: Literal["shortlists", "exact", "pynndescent"] = Field(
        "shortlists", description="Neighbour search; shortlists are exact up to 50,000 tiles"
    )
    harmonise: Literal["site", "none"] | None = Field(
        None,
        description="Keep the clusters from following the hospitals; by default site, if the study "
        "has several",
    )
    leiden: Literal["igraph", "leidenalg"] = Field("igraph", description="Leiden implementation")


class UmapSettings(SampleSettings):
    umap_tiles: int = Field(5000, ge=0, description="Tiles in the report's UMAP; 0 leaves it out")


class SelectionSettings(Seeded):
    select_tiles: int = Field(
        10, ge=1, le=100, description="Hot, cold or random tiles taken from each patient"
    )


class OutcomeSettings(Seeded):
    horizon: float | None = Field(
        None,
        gt=0,
        description="Time that ends follow-up and splits the weak labels, in the sheet's own unit",
    )


class ModelSettings(SelectionSettings, OutcomeSettings):
    select: Literal["top", "threshold"] = Field(
        "top", description="Take each patient's top and bottom tiles, or split them all at 0.5"
    )
    assignment: Literal["soft", "hard"] = Field(
        "soft", description="Whether the arms share a tile among its near clusters"
    )
    zeros: Literal["adaptive", "fixed"] = Field(
        "adaptive",
        description="Share of an absent cluster: 0.5/(n + c/2), or HPL's 1/c² with hard counts",
    )
    positive_label: str | None = Field(
        None, description="Subtype that counts as positive; of two, the later in the alphabet"
    )

    @property
    def soft(self) -> bool:
        return self.assignment == "soft" and self.zeros == "adaptive"

    def hardened(self) -> Self:
        return self.model_copy(update={"assignment": "hard"})


class EvaluationSettings(ModelSettings):
    permutations: int = Field(
        199,
        ge=19,
        description="Most shuffles of the outcomes, each refitting every fold; "
        "raised if Holm's correction needs more",
    )
    bootstraps: int = Field(2000, ge=100, description="Resamples of patients behind an interval")


class SectionSettings(Record):
    markers: str = Field(
        "", description="Thresholds that phenotype an if_image's cells, such as CD8=12,PanCK=5"
    )
    nuclear_channel: str | None = Field(
        None, description="Channel in which cells are found, if it is not DAPI or Hoechst"
    )
