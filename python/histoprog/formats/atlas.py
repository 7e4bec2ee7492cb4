"""Frozen phenotype clusters, and the picture of them in two dimensions."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from histoprog.formats import migrations
from histoprog.formats.arrays import Floats
from histoprog.formats.cohort import ClusterReview
from histoprog.formats.embeddings import Origin
from histoprog.formats.files import Document, Record, create_hdf5, open_hdf5
from histoprog.formats.settings import AtlasSettings

_ARRAYS = ("centre", "axes", "centroids")


class AtlasHeader(Document):
    format_version: int = 3
    fold: str
    origin: Origin
    settings: AtlasSettings
    tiles: int
    k: int
    """The neighbours really used, which a small sample reduces."""
    modularity: float
    agreement: float
    """The share of sampled tiles whose nearest centroid is that of their Leiden cluster."""
    spread: float
    """The sampled tiles' mean squared distance to their centroids, along the axes."""
    softness: float = 0.25
    """A tile's soft share of a cluster goes as `exp(-distance² / (softness * spread))`."""
    reach: float
    """A tile that lies farther than this from its centroid is far from the atlas."""
    sites: int = 0
    """How many were harmonised. With any, the axes are shrunk, and so not orthonormal."""
    labelled: bool = False
    """Whether the training patients' classes told which differences between sites to keep."""
    stability: float | None = None
    """The adjusted Rand index between these clusters and those that another seed gives."""
    stabilities: list[float] = []
    """Each cluster's Jaccard index with the most alike of those."""
    fingerprints: list[str]
    """Of the embeddings and the slides that it was made from."""

    @classmethod
    def _upgraded(cls, stored: dict[str, Any]) -> dict[str, Any]:
        return stored | {"softness": migrations.SOFTNESS}


@dataclass(frozen=True)
class Atlas:
    """A tile belongs to the centroid nearest to `(embedding - centre) @ axes`."""

    header: AtlasHeader
    centre: Floats
    axes: Floats
    centroids: Floats

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(b"".join(getattr(self, a).tobytes() for a in _ARRAYS)).hexdigest()

    @cached_property
    def prototypes(self) -> Floats:
        """The centroids in the space of the embeddings, less `centre`."""
        return prototypes_of(self.centroids, self.axes, orthonormal=not self.header.sites)

    @property
    def name(self) -> str:
        """No spreadsheet takes this for a number."""
        return f"atlas-{self.digest[:12]}"

    def misfits(self, review: ClusterReview) -> list[str]:
        clusters = len(self.centroids)
        if review.atlas not in (None, self.name):
            return [
                f"--cluster_review is of {review.atlas}, but this study's is {self.name}, whose "
                "numbers mean other clusters. Other slides or settings give another atlas: review "
                "this one after --until atlas, or pass the reviewed one as --atlas."
            ]
        named = [*review.names, *review.artefacts, *review.merges, *review.merges.values()]
        if beyond := [cluster for cluster in named if cluster >= clusters]:
            return [f"--cluster_review has cluster {beyond[0]}, but the last is {clusters - 1}."]
        if len(review.artefacts) == clusters:
            return ["--cluster_review flags every cluster as an artefact, which leaves no tile."]
        return []

    def write(self, path: Path) -> None:
        with create_hdf5(path, self.header) as file:
            for name in _ARRAYS:
                file[name] = getattr(self, name)

    @classmethod
    def read(cls, path: Path) -> Self:
        with open_hdf5(path) as file:
            return cls(AtlasHeader.from_hdf5(file), *(file[name][:] for name in _ARRAYS))


def prototypes_of(centroids: Floats, axes: Floats, *, orthonormal: bool) -> Floats:
    return np.asarray(centroids @ (axes.T if orthonormal else np.linalg.pinv(axes)))


def read_atlases(folder: Path) -> dict[str, Atlas]:
    """Return the atlases in a folder, by fold."""
    atlases = map(Atlas.read, folder.glob("*.h5"))
    return {atlas.header.fold: atlas for atlas in sorted(atlases, key=lambda a: a.header.fold)}


class Umap(Document):
    x: list[float]
    y: list[float]
    cluster: list[int]


class ClusterSize(Record):
    cluster: int
    tiles: int
    patients: int
    largest_patient_share: float
    largest_site_share: float | None = None
    site_q: float | None = None
    """Whether a site gives more of its tiles than chance would, under false-discovery control."""
    name: str = ""
    artefact: bool = False
    merged_into: int | None = None


class SiteMix(Record):
    site: str
    patients: int
    shares: list[float]
    """Of each cluster, averaged over the site's patients."""
    auc: float | None = None
    """With which composition tells the site from the others, in held-out patients."""


class ClusterSummary(Document):
    """The final atlas's clusters among the development patients, or else among all."""

    clusters: list[ClusterSize]
    sites: list[SiteMix] = []
    counts: dict[str, list[int]] = {}
    """Of each cluster's tiles, for every patient of any cohort."""

    @property
    def site_auc(self) -> float | None:
        known = [site.auc for site in self.sites if site.auc is not None]
        return sum(known) / len(known) if known else None
