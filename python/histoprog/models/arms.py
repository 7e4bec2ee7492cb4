"""The table of arms: how each describes a patient, and which model it gives that to."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from histoprog.artefacts.arrays import Floats
from histoprog.artefacts.profiles import Profile, pool
from histoprog.artefacts.settings import ModelSettings
from histoprog.atlas.composition import centred_log_ratio, replace_zeros
from histoprog.cohort.units import Unit


@dataclass(frozen=True)
class Arm:
    summary: str
    describe: Callable[[list[Profile], str | None, ModelSettings], Floats]
    """Given one profile a row, and the digest of the fold's atlas."""
    needs_atlas: bool
    sparse: bool
    """Whether subtype takes an L1 penalty rather than ridge."""


def _composition(rows: list[Profile], atlas: str | None, settings: ModelSettings) -> Floats:
    counts = np.array([row.counts[str(atlas)] for row in rows])
    return centred_log_ratio(replace_zeros(counts, settings.zeros))


def _mean_embedding(rows: list[Profile], atlas: str | None, settings: ModelSettings) -> Floats:
    return np.array([row.embedding_sum / row.tiles for row in rows])


ARMS = {
    "clusters": Arm("the mix of tissue patterns", _composition, needs_atlas=True, sparse=True),
    "mean": Arm("the mean tile embedding", _mean_embedding, needs_atlas=False, sparse=False),
}


def pooled(units: list[Unit], profiles: dict[str, Profile]) -> list[Profile]:
    return [pool([profiles[specimen.key] for specimen in unit.specimens]) for unit in units]
