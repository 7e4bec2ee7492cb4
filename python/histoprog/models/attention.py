"""The attention arms: freeze one from training patients, and apply it."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from histoprog.cohort.endpoint import Unit, units_of
from histoprog.cohort.folds import repeat_of
from histoprog.formats.arrays import Floats
from histoprog.formats.embeddings import Embeddings
from histoprog.formats.model import Arm, EndpointModel, FrozenArm, MilSettings
from histoprog.formats.predictions import write_attention
from histoprog.formats.study import Scoring, Training
from histoprog.models.description import present
from histoprog.models.endpoint import Fittable
from histoprog.models.fitting import NOBODY, dropped_covariates, fit_linear
from histoprog.models.scoring import Entries, Scorer
from histoprog.models.stacking import cross_fitted, stacked_inputs
from histoprog.models.training import MilModel, train
from histoprog.models.tuning import TooLittleDataError


def train_arm(
    name: str,
    arm: Arm,
    endpoints: Sequence[Fittable[Any]],
    job: Training,
    mil: MilSettings,
    files: dict[str, Embeddings],
    device: str,
    out: Path,
) -> FrozenArm:
    """Write each endpoint's weights into `out`. `files` holds the embeddings, by specimen key."""
    architecture, specimens = arm.attention, present(files, job.specimens)
    assert architecture
    models, unfitted = {}, {}
    for endpoint in endpoints:
        units, truth = endpoint.known(endpoint.units(specimens))
        bags = [list(_bag(unit, files).values()) for unit in units]
        try:
            if not bags:
                raise TooLittleDataError(NOBODY)
            network, unseen = train(architecture, list(bags), endpoint, truth, mil, device)
            if arm.covariates:
                described = cross_fitted(network, list(bags), truth, device)
                model = fit_linear(endpoint, arm, job, units, truth, described)
            else:
                outputs = (network(bag)[0] for bag in bags)
                calibration = endpoint.calibrate(outputs, truth, job.settings, unseen)
                model = EndpointModel(classes=truth.classes, calibration=calibration)
        except TooLittleDataError as error:
            unfitted[endpoint.name] = str(error)
            continue
        network.write(out / f"{name}.{endpoint.name}.safetensors")
        models[endpoint.name] = model.model_copy(update={"attention": network.header})
    return FrozenArm(
        arm=name,
        row=arm,
        origin=next((files[specimen.key].header.origin for specimen in specimens), None),
        settings=job.settings,
        kinds={endpoint.name: endpoint.kind for endpoint in endpoints},
        models=models,
        unfitted=unfitted,
        notes=list(dropped_covariates(arm, endpoints, job, models)),
    )


def score_arms(
    arms: dict[Path, FrozenArm],
    endpoints: Sequence[Fittable[Any]],
    job: Scoring,
    files: dict[str, Embeddings],
    device: str,
    out: Path,
) -> Entries:
    """Apply the arms, given by their files, and write the attention of the fold's own specimens."""
    scorers, networks = {}, {}
    for (path, frozen), endpoint in product(arms.items(), endpoints):
        name, model = f"{frozen.arm}/{endpoint.name}", frozen.models.get(endpoint.name)
        scorers[name] = Scorer(frozen, endpoint, job)
        if model and model.attention:
            stored = path.with_suffix(f".{endpoint.name}.safetensors")
            networks[name] = MilModel.read(endpoint, model.attention, stored, device)
    found: dict[str, list[tuple[Unit, Floats]]] = {name: [] for name in scorers}
    for patient in units_of(present(files, job.shown)):
        weights: dict[str, dict[str, Floats]] = {s.key: {} for s in patient.specimens}
        for name, network in networks.items():
            for unit in network.endpoint.units(patient.specimens):
                slides = _bag(unit, files)
                bag = list(slides.values())
                scorers[name].check(each.header.origin for each in bag)
                outputs, attention = network(bag)
                found[name].append((unit, outputs))
                parts = np.split(attention, np.cumsum([each.tiles for each in bag])[:-1])
                for key, part in zip(slides, parts, strict=True):
                    weights[key][name] = part
        drawn = patient.fold == job.fold and repeat_of(job.fold) == 1
        for key in weights if networks and drawn else ():
            write_attention(out / f"{key}.h5", job.fold, files[key], weights[key])
    for name, own in found.items():
        scorer, units, said = scorers[name], [u for u, _ in own], np.array([o for _, o in own])
        if own and scorer.frozen.row.covariates:
            classes = scorer.frozen.models[scorer.endpoint.name].classes
            yield from scorer.regressed(units, stacked_inputs(said, classes))
        else:
            yield from scorer.entries(units, said)


def _bag(unit: Unit, files: dict[str, Embeddings]) -> dict[str, Embeddings]:
    """In an order that owes nothing to the slides' names, since TransMIL sees it."""
    slides = [(specimen.key, files[specimen.key]) for specimen in unit.specimens]
    return dict(sorted(slides, key=lambda pair: pair[1].fingerprint()) if slides[1:] else slides)
