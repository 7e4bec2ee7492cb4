"""Learn one fold's labeller and networks from its training patients."""

import hashlib
from pathlib import Path

import numpy as np

from histoprog.artefacts.jobs import RegionsJob
from histoprog.artefacts.relevance import Patches, RegionFit
from histoprog.cohort.units import Survival, with_truth
from histoprog.dover.labeller import weak_labels
from histoprog.dover.training import train_network
from histoprog.models.description import units_in
from histoprog.models.tuning import TooLittleDataError
from histoprog.nuclei.features import FEATURES

_MOST_TILES = 20_000
"""About 1 GB of pixels."""


def learn_regions(job: RegionsJob, files: dict[str, Path], device: str, out: Path) -> RegionFit:
    """Write each network into `out`. `files` holds each specimen's patches, by key."""
    fit = RegionFit(fold=job.fold, taught_by=job.taught_by)
    units, outcome = with_truth("survival", units_in(files, "survival", job.admitted), job.outcomes)
    assert isinstance(outcome, Survival)
    owners = [(number, s.key) for number, unit in enumerate(units) for s in unit.specimens]
    if not owners:
        reason = "No training patient has both follow-up and a tile with nuclei."
        return fit.model_copy(update={"unfitted": reason})
    patches = [Patches.read(files[key], max(1, _MOST_TILES // len(owners))) for _, key in owners]
    patient = np.repeat([number for number, _ in owners], [len(p.pixels) for p in patches])
    features = np.concatenate([p.features for p in patches])
    pixels = np.concatenate([p.pixels for p in patches])
    del patches
    try:
        labels = weak_labels(features, FEATURES, patient, outcome, job.settings)
    except TooLittleDataError as error:
        return fit.model_copy(update={"unfitted": str(error)})
    headers, digests = {}, {}
    for name in job.networks:
        model = train_network(pixels, labels, patient, job.settings, name == "adversarial", device)
        model.write(out, name)
        headers[name] = model.header
        digests[name] = hashlib.sha256((out / f"{name}.safetensors").read_bytes()).hexdigest()
    return fit.model_copy(
        update={"labeller": labels.labeller, "networks": headers, "digests": digests}
    )
