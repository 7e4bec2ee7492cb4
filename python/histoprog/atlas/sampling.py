"""Choose the tiles that an atlas is made from."""

from collections.abc import Iterable
from itertools import groupby

import numpy as np

from histoprog.formats.arrays import Floats, Integers
from histoprog.formats.cohort import Specimen
from histoprog.formats.embeddings import Embeddings, Sample
from histoprog.formats.settings import SampleSettings
from histoprog.seeding import generator


def sample_specimen(key: str, embeddings: Embeddings, settings: SampleSettings) -> Floats:
    order = generator(settings.seed, "sample", key).permutation(embeddings.tiles)
    return embeddings.rows(order[: settings.atlas_tiles_per_patient])


def draw_tiles(
    samples: dict[str, Sample], specimens: Iterable[Specimen], most: int, settings: SampleSettings
) -> Floats:
    """Draw uniformly, after capping each patient so that large specimens do not dominate."""
    rng = generator(settings.seed, "draw")
    present = sorted((s.patient_id, s.key) for s in specimens if s.key in samples)
    capped = [
        _thin([samples[key].tiles for _, key in own], settings.atlas_tiles_per_patient, rng)
        for _, own in groupby(present, key=lambda pair: pair[0])
    ]
    counts = _thin(list(np.concatenate(capped)), most, rng)
    chosen = zip(present, counts, strict=True)
    return np.concatenate([samples[key].first(count) for (_, key), count in chosen if count])


def _thin(counts: list[int], most: int, rng: np.random.Generator) -> Integers:
    return rng.multivariate_hypergeometric(counts, min(most, sum(counts)))
