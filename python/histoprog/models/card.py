"""Complete the model's card with what only the measured slides can tell."""

import numpy as np

from histoprog.artefacts.jobs import FreezeJob
from histoprog.artefacts.model import ModelCard
from histoprog.artefacts.tally import Tally
from histoprog.cohort.units import units_of


def tiles_of(tally: Tally, keys: list[str]) -> int:
    """On the grid of the embeddings, or on that of the nuclei if nothing was embedded."""
    if tally.origin or not tally.nuclei_tiles:
        return sum(tally.statuses[key].tiles for key in keys)
    return sum(tally.nuclei_tiles.get(key, 0) for key in keys)


def complete_card(job: FreezeJob, tally: Tally) -> ModelCard:
    used = [specimen for specimen in job.specimens if specimen.key in tally.fingerprints]
    sizes = [tiles_of(tally, [s.key for s in u.specimens]) for u in units_of("survival", used)]
    return job.card.model_copy(
        update={
            "parameters": job.card.parameters | (tally.origin.parameters if tally.origin else {}),
            "origin": tally.origin,
            "fewest_tiles": max(1, int(np.percentile(sizes, 5) / 2)),
            "fingerprints": sorted({each for s in used for each in tally.fingerprints[s.key]}),
        }
    )
