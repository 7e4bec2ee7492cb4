"""The attention arms: freeze one from training patients, and apply it."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from histoprog.cohort.endpoint import Truth, Unit, units_of
from histoprog.cohort.folds import repeat_of
from histoprog.formats.arrays import Flags, Floats
from histoprog.formats.embeddings import Embeddings
from histoprog.formats.model import Arm, EndpointModel, FrozenArm, MilSettings
from histoprog.formats.predictions import write_attention
from histoprog.formats.study import Scoring, Training
from histoprog.models.bags import Bag, Slide, in_memory
from histoprog.models.description import present
from histoprog.models.endpoint import Fittable
from histoprog.models.fitting import NOBODY, dropped_covariates, fit_linear
from histoprog.models.scoring import Entries, Scorer
from histoprog.models.stacking import cross_fitted, stacked_inputs
from histoprog.models.training import Checkpoints, MilModel, train
from histoprog.models.tuning import TooLittleDataError

Said = list[tuple[Unit, Floats]]
"""A network's outputs for each unit."""


class ArmTraining:
    """Trains a network for each endpoint. `files` holds the embeddings, by specimen key."""

    def __init__(
        self,
        arm: Arm,
        job: Training,
        mil: MilSettings,
        files: dict[str, Embeddings],
        device: str,
        checkpoints: Checkpoints | None,
    ) -> None:
        assert arm.attention
        self.arm, self.job, self.specimens = arm, job, present(files, job.specimens)
        self.train = partial(
            train, arm.attention, settings=mil, device=device, checkpoints=checkpoints
        )
        slides = in_memory([Slide.of(each) for each in files.values()], mil.mil_tiles)
        self.slides = dict(zip(files, slides, strict=True))
        self.said: dict[str, Said] = {}

    def freeze(self, name: str, endpoints: Sequence[Fittable[Any]], out: Path) -> FrozenArm:
        """Write each endpoint's weights into `out`."""
        networks, unseen, models, unfitted = {}, {}, {}, {}
        for endpoint in endpoints:
            try:
                _, bags, truth = self._known(endpoint)
                networks[endpoint.name], unseen[endpoint.name] = self.train(bags, endpoint, truth)
            except TooLittleDataError as error:
                unfitted[endpoint.name] = str(error)
        self.said = {task: [] for task in networks}
        for patient in units_of(self.specimens):
            for task, unit, outputs, _ in _applied(networks, patient, self.slides, roughly=True):
                self.said[task].append((unit, outputs))
        for task, network in networks.items():
            try:
                model = self._calibrated(network, unseen[task])
            except TooLittleDataError as error:
                unfitted[task] = str(error)
                continue
            network.write(out / f"{name}.{task}.safetensors")
            models[task] = model.model_copy(update={"attention": network.header})
        origins = (self.slides[s.key].embeddings.header.origin for s in self.specimens)
        return FrozenArm(
            arm=name,
            row=self.arm,
            origin=next(origins, None),
            settings=self.job.settings,
            kinds={endpoint.name: endpoint.kind for endpoint in endpoints},
            models=models,
            unfitted=unfitted,
            notes=list(dropped_covariates(self.arm, endpoints, self.job, models)),
        )

    def entries(self, frozen: FrozenArm, endpoints: Sequence[Fittable[Any]], fold: str) -> Entries:
        """Scores of those whom other folds hold out, so that scoring need not read them."""
        others = [specimen for specimen in self.specimens if specimen.fold != fold]
        job = Scoring(specimens=others, fold=fold, covariates=self.job.covariates)
        for endpoint in (each for each in endpoints if each.name in frozen.models):
            said = [(unit, each) for unit, each in self.said[endpoint.name] if unit.fold != fold]
            yield from _entries(Scorer(frozen, endpoint, job), said)

    def _known(self, endpoint: Fittable[Any]) -> tuple[list[Unit], list[Bag], Truth]:
        units, truth = endpoint.known(endpoint.units(self.specimens))
        if not units:
            raise TooLittleDataError(NOBODY)
        return units, [list(_bag(unit, self.slides).values()) for unit in units], truth

    def _calibrated(self, network: MilModel, unseen: Flags) -> EndpointModel:
        endpoint = network.endpoint
        units, bags, truth = self._known(endpoint)
        said = {endpoint.key(unit): outputs for unit, outputs in self.said[endpoint.name]}
        outputs = np.array([said[endpoint.key(unit)] for unit in units])
        if not self.arm.covariates:
            calibration = endpoint.calibrate(outputs, truth, self.job.settings, unseen)
            return EndpointModel(classes=truth.classes, calibration=calibration)
        described = cross_fitted(
            network, outputs, bags, truth, lambda some, known: self.train(some, endpoint, known)[0]
        )
        return fit_linear(endpoint, self.arm, self.job, units, truth, described)


def score_arms(
    arms: dict[Path, FrozenArm],
    endpoints: Sequence[Fittable[Any]],
    job: Scoring,
    files: dict[str, Embeddings],
    device: str,
    out: Path,
) -> Entries:
    """Apply the arms, given by their files, to these embeddings, and write their attention."""
    scorers, networks = {}, {}
    for (path, frozen), endpoint in product(arms.items(), endpoints):
        name, model = f"{frozen.arm}/{endpoint.name}", frozen.models.get(endpoint.name)
        scorers[name] = Scorer(frozen, endpoint, job)
        if model and model.attention:
            scorers[name].check(each.header.origin for each in files.values())
            stored = path.with_suffix(f".{endpoint.name}.safetensors")
            networks[name] = MilModel.read(endpoint, model.attention, stored, device)
    found: dict[str, Said] = {name: [] for name in scorers}
    for patient in units_of(present(files, job.admitted) if networks else []):
        slides = {s.key: Slide.of(files[s.key]) for s in patient.specimens}
        weights: dict[str, dict[str, Floats]] = {key: {} for key in slides}
        for name, unit, outputs, attention in _applied(networks, patient, slides):
            found[name].append((unit, outputs))
            for key, part in attention.items():
                weights[key][name] = part
        for key in weights if repeat_of(job.fold) == 1 else ():
            write_attention(out / f"{key}.h5", job.fold, files[key], weights[key])
    for name, said in found.items():
        yield from _entries(scorers[name], said)


def _applied(
    networks: Mapping[str, MilModel],
    patient: Unit,
    slides: Mapping[str, Slide],
    *,
    roughly: bool = False,
) -> Iterator[tuple[str, Unit, Floats, dict[str, Floats]]]:
    """Read the patient's slides once, for each network's outputs and its attention by slide."""
    if len(networks) > 1:
        keys = [specimen.key for specimen in patient.specimens]
        slides = dict(zip(keys, in_memory([slides[key] for key in keys]), strict=True))
    for name, network in networks.items():
        for unit in network.endpoint.units(patient.specimens):
            bag = _bag(unit, slides)
            outputs, attention = network(list(bag.values()), roughly=roughly)
            parts = np.split(attention, np.cumsum([slide.tiles for slide in bag.values()])[:-1])
            yield name, unit, outputs, dict(zip(bag, parts, strict=True))


def _entries(scorer: Scorer, said: Said) -> Entries:
    units, outputs = [unit for unit, _ in said], np.array([each for _, each in said])
    if said and scorer.frozen.row.covariates:
        classes = scorer.frozen.models[scorer.endpoint.name].classes
        return scorer.regressed(units, stacked_inputs(outputs, classes))
    return scorer.entries(units, outputs)


def _bag(unit: Unit, slides: Mapping[str, Slide]) -> dict[str, Slide]:
    """In an order that owes nothing to the slides' names, since TransMIL sees it."""
    own = [(specimen.key, slides[specimen.key]) for specimen in unit.specimens]
    return dict(sorted(own, key=lambda pair: pair[1].fingerprint) if own[1:] else own)
