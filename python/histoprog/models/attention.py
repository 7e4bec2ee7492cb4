"""The attention arms: freeze one from training patients, and apply it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from histoprog.cohort.units import Survival, Unit, units_of, with_truth
from histoprog.formats.arrays import Flags, Floats
from histoprog.formats.cohort import Task
from histoprog.formats.embeddings import Embeddings
from histoprog.formats.model import FrozenArm, MilSettings
from histoprog.formats.predictions import Prediction, Unscored, write_attention
from histoprog.formats.study import Scoring, Training
from histoprog.models.arms import ARMS
from histoprog.models.baseline import fit_outlook
from histoprog.models.cox import PartialLikelihood
from histoprog.models.description import units_in
from histoprog.models.fitting import NOBODY
from histoprog.models.scoring import Ledger
from histoprog.models.training import MilModel, train
from histoprog.models.tuning import TooLittleDataError, standardise

_SLOPE_PENALTY = 0.01
"""A handful of validation patients can be in perfect order, which would make the slope endless."""


def train_arm(
    name: str, job: Training, mil: MilSettings, files: dict[str, Embeddings], device: str, out: Path
) -> FrozenArm:
    """Write each task's weights into `out`. `files` holds each specimen's embeddings, by key."""
    architecture = ARMS[name].attention
    assert architecture
    headers, unfitted, outlook = {}, dict[Task, str](), None
    for task in job.tasks:
        units, truth = with_truth(task, units_in(files, task, job.specimens), job.outcomes)
        bags = [list(_bag(unit, files).values()) for unit in units]
        try:
            if not bags:
                raise TooLittleDataError(NOBODY)
            model, unseen = train(architecture, list(bags), truth, mil, device)
        except TooLittleDataError as error:
            unfitted[task] = str(error)
            continue
        model.write(out / f"{name}.{task}.safetensors")
        headers[task] = model.header
        if isinstance(truth, Survival):
            scores = np.array([model(bag)[0][0] for bag in bags], float)
            slope = _slope(scores, truth, unseen)
            outlook = fit_outlook(scores, truth, job.settings.horizon, slope)
    return FrozenArm(
        arm=name,
        row=ARMS[name],
        origin=next((files[s.key].header.origin for s in job.specimens if s.key in files), None),
        settings=job.settings,
        attention=headers,
        outlook=outlook,
        unfitted=unfitted,
    )


def _slope(scores: Floats, outcome: Survival, unseen: Flags) -> float:
    """The log hazard per unit of risk, among the patients whom the weights were not fitted on."""
    standard, _, scale = standardise(scores[:, None])
    (weight,) = PartialLikelihood(standard[unseen], outcome[unseen]).maximise(_SLOPE_PENALTY)
    return float(max(weight, 0) / scale[0])


def _bag(unit: Unit, files: dict[str, Embeddings]) -> dict[str, Embeddings]:
    """In an order that owes nothing to the slides' names, since TransMIL sees it."""
    slides = [(specimen.key, files[specimen.key]) for specimen in unit.specimens]
    return dict(sorted(slides, key=lambda pair: pair[1].fingerprint()) if slides[1:] else slides)


def attend(
    job: Scoring,
    arms: dict[Path, FrozenArm],
    files: dict[str, Embeddings],
    device: str,
    out: Path,
) -> Iterator[Prediction | Unscored]:
    """Apply the arms, given by their files, and write the attention of the fold's own specimens."""
    networks = {
        (frozen.arm, task): MilModel.read(header, path.with_suffix(f".{task}.safetensors"), device)
        for path, frozen in arms.items()
        for task, header in frozen.attention.items()
    }
    ledgers = {frozen.arm: Ledger(frozen, job) for frozen in arms.values()}
    patients = units_in(files, "survival", next(iter(ledgers.values())).shown)
    outputs: dict[tuple[str, Task], list[tuple[Unit, Floats]]] = {name: [] for name in networks}
    for patient in patients:
        weights: dict[str, dict[str, Floats]] = {s.key: {} for s in patient.specimens}
        for (arm, task), network in networks.items():
            for unit in units_of(task, patient.specimens):
                slides = _bag(unit, files)
                bag = list(slides.values())
                ledgers[arm].check(each.header.origin for each in bag)
                said, attention = network(bag)
                outputs[arm, task].append((unit, said))
                parts = np.split(attention, np.cumsum([each.tiles for each in bag])[:-1])
                for key, part in zip(slides, parts, strict=True):
                    weights[key][f"{arm}/{task}"] = part
        for key in weights if networks and patient.fold == job.fold else ():
            write_attention(out / f"{key}.h5", job.fold, files[key], weights[key])
    for (arm, task), found in outputs.items():
        yield from _entries(ledgers[arm], task, found)


def _entries(
    ledger: Ledger, task: Task, found: list[tuple[Unit, Floats]]
) -> Iterator[Prediction | Unscored]:
    units, frozen = [unit for unit, _ in found], ledger.frozen
    outputs = np.array([said for _, said in found], float)
    yield from ledger.unscored(task, units, {})
    if task == "survival":
        yield from ledger.risks(units, outputs.ravel())
    else:
        yield from ledger.subtypes(units, outputs, frozen.attention[task].classes)
