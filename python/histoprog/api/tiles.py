"""The parts that work on tiles: a slide's embeddings, and an atlas of tissue patterns."""

import csv
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import ValidationError

from histoprog.atlas import composition
from histoprog.errors import HistoprogError
from histoprog.formats import atlas as stored
from histoprog.formats.arrays import Floats, Integers
from histoprog.formats.cohort import FINAL
from histoprog.formats.embeddings import Embeddings, Origin
from histoprog.formats.settings import AtlasSettings
from histoprog.pipeline.default_encoder import ON_A_CPU
from histoprog.pipeline.runner import Runner, one_thread_each
from histoprog.pipeline.study import read_study
from histoprog.seeding import generator

File = str | PathLike[str]


@dataclass(frozen=True)
class EmbeddedSlide:
    """The embeddings of one slide's tiles.

    Attributes:
        features: A row for each tile.
        coords: The level-0 x and y of each tile's corner.
        side: A tile's side, in level-0 pixels.
        origin: How the embeddings were made: the encoder, its weights and the tiles' scale.
    """

    features: Floats = field(repr=False)
    coords: Integers = field(repr=False)
    side: int | None
    origin: Origin

    @classmethod
    def read(cls, path: File) -> Self:
        """Open a file of a study's `features/` folder."""
        file = Embeddings.read(Path(path))
        features, corners = np.concatenate(list(file.blocks())), file.coords() + file.header.corner
        return cls(features, corners, file.header.side, file.header.origin)


def embed(
    slide: File,
    *,
    mpp: float | None = None,
    annotation: File | None = None,
    threads: int = 1,
    **parameters: Any,
) -> EmbeddedSlide:
    """Find a slide's clean tissue, tile it and embed it, exactly as a study does.

    Args:
        slide: A whole-slide image.
        mpp: Its µm/px, where the file lacks it.
        annotation: A file of the regions to keep.
        threads: The embeddings do not depend on it.
        **parameters: Any of `histoprog run`'s, such as `encoder="uni"` or `tile_mpp=0.5`.

    Raises:
        HistoprogError: If the slide cannot be read, or QC leaves it no tile.
    """
    if not Path(slide).is_file():
        raise HistoprogError(f"There is no file at {slide}.")
    row = {"slide": Path(slide).absolute(), "mpp": mpp}
    row |= {"annotation": Path(annotation).absolute()} if annotation else {}
    asked = as_parameters(parameters) | {"input": "the slide", "until": "features"}
    # No study remembers a notebook's choice, so it is the same on any machine.
    read = partial(read_study, earlier_encoders=[ON_A_CPU])
    with TemporaryDirectory() as name:
        sheet = Path(name, "slide.csv")
        with sheet.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([row, row.values()])
        runner = Runner(partial(read, asked, sheet, None, None), Path(name), threads=threads)
        ((key, status),) = runner.qc_summary().statuses.items()
        if not status.usable:
            raise HistoprogError(f"{slide} gives no tile: {status.reason}")
        return EmbeddedSlide.read(runner.outputs("embed/features")[0] / f"{key}.h5")


def as_parameters(given: dict[str, Any]) -> dict[str, Any]:
    """As they would be typed: a path as text, and a list with commas."""
    return {
        name: ",".join(map(str, value))
        if isinstance(value, list | tuple)
        else str(value)
        if isinstance(value, PathLike)
        else value
        for name, value in given.items()
    }


Tiles = EmbeddedSlide | Floats
"""Or a bare array, with a row for each tile."""


class Atlas:
    """Recurring tissue patterns: the clusters of a study's tiles, frozen as their centroids."""

    def __init__(self, atlas: stored.Atlas) -> None:
        self._atlas = atlas

    @classmethod
    def read(cls, path: File) -> Self:
        """Open an `atlas.h5`, or the one in a study's results or in its `model/` folder."""
        places = (Path(path, name) for name in ("", "atlas.h5", "atlas/atlas.h5"))
        if not (found := next(filter(Path.is_file, places), None)):
            raise HistoprogError(f"There is no atlas.h5 at {path}.")
        return cls(stored.Atlas.read(found))

    @classmethod
    def fit(cls, slides: Iterable[Tiles], *, threads: int = 1, **settings: Any) -> Self:
        """Cluster the tiles of these slides. Give it training patients only.

        Args:
            slides: One for each patient, so that `atlas_tiles_per_patient` caps each.
            threads: The clusters do not depend on it.
            **settings: The parameters of tissue patterns, such as `resolution` or `seed`.
        """
        from histoprog.atlas.discovery import discover

        try:
            chosen = AtlasSettings(**settings)
        except ValidationError as error:
            raise HistoprogError(str(error)) from error
        rng, origins, samples = generator(chosen.seed, "draw"), set(), []
        for slide in slides:
            features, origin = _features_and_origin(slide)
            origins.add(origin)
            samples.append(
                features[rng.permutation(len(features))[: chosen.atlas_tiles_per_patient]]
            )
        if len(origins) != 1:
            found = "; ".join(sorted(map(str, origins))) or "no slide"
            raise HistoprogError(f"An atlas takes embeddings of one kind, but there are: {found}.")
        tiles = rng.permutation(np.concatenate(samples))[: chosen.atlas_tiles]
        with one_thread_each():
            return cls(discover(tiles, origins.pop(), FINAL, chosen, threads))

    def write(self, path: File) -> None:
        """Store it as a file that `--atlas` takes."""
        self._atlas.write(Path(path))

    @property
    def name(self) -> str:
        """By which a review of its clusters knows it."""
        return self._atlas.name

    @property
    def centroids(self) -> Floats:
        """A row for each cluster, in the space of the embeddings."""
        return np.asarray(self._atlas.prototypes + self._atlas.centre)

    def __len__(self) -> int:
        return len(self._atlas.centroids)

    def __repr__(self) -> str:
        return f"<{self.name}: {len(self)} clusters of {self._atlas.header.origin}>"

    def assign(self, tiles: Tiles) -> Integers:
        """Return the number of each tile's cluster."""
        features, origin = _features_and_origin(tiles)
        own = self._atlas.header.origin
        if not (
            own.admits(origin) if own.encoder and origin.encoder else own.width == origin.width
        ):
            raise HistoprogError(f"The atlas was made from {own}, but these are {origin}.")
        return composition.assign(self._atlas, features)

    def composition(self, tiles: Tiles) -> pd.Series:
        """Count the tiles in each cluster, as `atlas/compositions.csv` does."""
        counts = np.bincount(self.assign(tiles), minlength=len(self))
        return pd.Series(counts, [f"cluster_{cluster}" for cluster in range(len(self))])


def _features_and_origin(tiles: Tiles) -> tuple[Floats, Origin]:
    if isinstance(tiles, EmbeddedSlide):
        return tiles.features, tiles.origin
    features = np.asarray(tiles, np.float32)
    if features.ndim != 2 or not np.isfinite(features).all():
        raise HistoprogError("Embeddings are a matrix of finite numbers, with a row for each tile.")
    return features, Origin(width=features.shape[1])
