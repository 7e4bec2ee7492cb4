"""Learn one fold's regions from its training patients, and store what was learned."""

import hashlib
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from histoprog.cohort.endpoint import Endpoint
from histoprog.cohort.follow_up import Survival
from histoprog.dover.head import fit_head, sample_windows
from histoprog.dover.labeller import Classes, weak_labels
from histoprog.formats.arrays import Floats, Integers
from histoprog.formats.cohort import Specimen
from histoprog.formats.embeddings import Embeddings
from histoprog.formats.model import Network
from histoprog.formats.regions import MAIN, LearnerSettings, Patches, RegionSettings
from histoprog.models.description import present
from histoprog.models.tuning import TooLittleDataError
from histoprog.seeding import generator

_MOST_PATCHES = 20_000
"""About 1 GB of pixels."""
_MOST_NUMBERS = 25_000_000
_FEWEST_PER_SPECIMEN, _MOST_PER_SPECIMEN = 16, 512


@dataclass(frozen=True)
class Teachers:
    """The specimens that have tiles to learn from, and the outcomes of their patients."""

    keys: list[str]
    patient: list[int]
    outcome: Survival

    @classmethod
    def among(
        cls, specimens: list[Specimen], tiled: Container[str], endpoint: Endpoint[Survival]
    ) -> Self:
        units, outcome = endpoint.known(endpoint.units(present(tiled, specimens)))
        if not units:
            raise TooLittleDataError("No training patient has both follow-up and a usable tile.")
        keys = [specimen.key for unit in units for specimen in unit.specimens]
        return cls(keys, [n for n, unit in enumerate(units) for _ in unit.specimens], outcome)

    def joined(self, rows: Sequence[Floats]) -> tuple[Floats, Integers]:
        """Every specimen's rows together, and the patient of each."""
        return np.concatenate(rows), np.repeat(self.patient, list(map(len, rows)))


def learn_head(
    teachers: Teachers, files: Mapping[str, Embeddings], settings: LearnerSettings, out: Path
) -> dict[str, Any]:
    """Write the head into `out`, and return the fields of its `RegionFit`."""
    classes, seed = Classes.of(teachers.outcome, settings.horizon), settings.seed
    origin = files[teachers.keys[0]].header.origin
    share = _MOST_NUMBERS // (origin.width * len(teachers.keys))
    most = min(max(share, _FEWEST_PER_SPECIMEN), _MOST_PER_SPECIMEN)
    drawn = [sample_windows(files[k], most, generator(seed, "regions", k)) for k in teachers.keys]
    head, header, labeller = fit_head(*teachers.joined(drawn), classes, origin, seed)
    head.write(out / "head.h5")
    return {"labeller": labeller, "head": header, "digests": {MAIN: _digest(out / "head.h5")}}


def learn_networks(
    teachers: Teachers,
    files: Mapping[str, Path],
    names: Sequence[str],
    networks: list[Network],
    settings: RegionSettings,
    device: str,
    out: Path,
) -> dict[str, Any]:
    """The same by the paper's recipe, from patches whose nuclear features have these names."""
    from histoprog.dover.training import train_network

    most = max(1, _MOST_PATCHES // len(teachers.keys))
    patches = [Patches.read(files[key], most) for key in teachers.keys]
    features, patient = teachers.joined([each.features for each in patches])
    pixels = np.concatenate([each.pixels for each in patches])
    del patches
    labels = weak_labels(features, names, patient, teachers.outcome, settings)
    headers, digests = {}, {}
    for name in networks:
        model = train_network(pixels, labels, patient, settings, name == "adversarial", device)
        model.write(out, name)
        headers[name], digests[name] = model.header, _digest(out / f"{name}.safetensors")
    return {"labeller": labels.labeller, "networks": headers, "digests": digests}


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
