"""Train the paper's region network on weakly labelled pixels."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from math import ceil
from typing import Self

import cv2
import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch.nn.functional import cross_entropy

from histoprog.cohort.folds import deal
from histoprog.dover.familiarity import Familiarity
from histoprog.dover.labeller import WeakLabels
from histoprog.dover.network import (
    MPP,
    STRIDE,
    WINDOWS_PX,
    RegionModel,
    RegionNetwork,
    describe_cells,
    relevance_of,
    to_images,
)
from histoprog.formats.arrays import Flags, Floats, Integers, Pixels
from histoprog.formats.regions import NetworkSize, RegionHeader, RegionSettings
from histoprog.seeding import generator
from histoprog.slides.tissue import EOSIN, HAEMATOXYLIN, Density, find_stain

# The weakly labelled tiles that a region network learns from, or is validated on.

_VALIDATE_ONE_IN = 5
_MOST_VALIDATED = 2000


@dataclass(frozen=True)
class Examples:
    patches: Pixels
    """Of all tiles, of which only `rows` belong here."""
    rows: Integers
    patient: Integers
    relevant: Flags
    weights: Floats
    """They sum to one, and equally over the four cells of outcome × label."""

    @classmethod
    def of(cls, patches: Pixels, labels: WeakLabels, patient: Integers, rows: Integers) -> Self:
        # Balancing only the labels would let the network learn the outcome in their place.
        cell = 2 * labels.died[rows] + labels.relevant[rows]
        weights = 1 / np.bincount(cell)[cell]
        return cls(patches, rows, patient[rows], labels.relevant[rows], weights / weights.sum())

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Integers, Flags]:
        """Rows of `patches`, drawn by weight, and whether each is relevant."""
        drawn = rng.choice(len(self.rows), count, p=self.weights)
        return self.rows[drawn], self.relevant[drawn]


def split_by_patient(
    patches: Pixels, labels: WeakLabels, patient: Integers, rng: np.random.Generator
) -> tuple[Examples, Examples]:
    """The labelled tiles for training, and those of other patients for validation."""
    rows = np.flatnonzero(labels.labelled)
    _, first, number = np.unique(patient[rows], return_index=True, return_inverse=True)
    validates = deal(labels.died[rows[first]], _VALIDATE_ONE_IN, rng)[number] == 0
    validated = np.sort(rng.permutation(rows[validates])[:_MOST_VALIDATED])
    return (
        Examples.of(patches, labels, patient, rows[~validates]),
        Examples.of(patches, labels, patient, validated),
    )


# Changes to a picture that should not change its relevance.

_LOG_STRENGTH = 0.35
_VECTOR_SHIFT = 0.08
_STAINS = np.array([HAEMATOXYLIN, EOSIN])
_UNMIX = np.linalg.inv(np.vstack([_STAINS, np.cross(*_STAINS)]))[:, :2]


def random_crops(patches: Pixels, rows: Integers, side: int, rng: np.random.Generator) -> Pixels:
    """Cut a square from each of the rows' patches, flipped and turned at random."""
    windows = np.lib.stride_tricks.sliding_window_view(patches, (side, side, 3), axis=(1, 2, 3))
    y, x = rng.integers(windows.shape[1:3], size=(len(rows), 2)).T
    crops: Pixels = windows[rows, y, x, 0]
    # Three coin tosses give the square's eight symmetries.
    down, across, diagonal = rng.random((3, len(rows))) < 0.5
    pixels = crops.view("V3")
    pixels[down] = pixels[down, ::-1]
    pixels[across] = pixels[across, :, ::-1]
    pixels[diagonal] = pixels[diagonal].swapaxes(1, 2)
    return crops


def jitter_stain(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Restain each image with haematoxylin and eosin of another strength and hue."""
    count = len(images)
    stains = _STAINS + rng.uniform(-_VECTOR_SHIFT, _VECTOR_SHIFT, (count, 2, 3))
    stains /= np.linalg.norm(stains, axis=2, keepdims=True)
    stains *= np.exp(rng.uniform(-_LOG_STRENGTH, _LOG_STRENGTH, (count, 2, 1)))
    restain = torch.from_numpy(np.eye(3) + _UNMIX @ (stains - _STAINS)).to(images)
    logs = images.permute(0, 2, 3, 1).clamp(min=1 / 255).log_()
    restained = (logs.flatten(1, 2) @ restain).exp_().clamp_(max=1)
    return restained.view(logs.shape).permute(0, 3, 1, 2)


# Describe the training tiles as a map will describe new ones, to learn what is familiar.

_MOST_WINDOWS = 3000
_WINDOWS_PER_TILE = 4
_WINDOWS_AT_ONCE = 64


def _learn_familiar_tissue(
    patches: Pixels, patient: Integers, side: int, rng: np.random.Generator
) -> Familiarity:
    """Learn from windows of `side` pixels. Half are restained, as another laboratory might."""
    rows = rng.permutation(np.arange(len(patches)).repeat(_WINDOWS_PER_TILE))[:_MOST_WINDOWS]
    means = []
    for start in range(0, len(rows), _WINDOWS_AT_ONCE):
        windows = random_crops(patches, rows[start : start + _WINDOWS_AT_ONCE], side, rng)
        stained = _stained_cells(windows)
        windows[::2] = _restain(windows[::2], rng)
        for window, weights in zip(windows, stained, strict=True):
            means.append(np.average(describe_cells(window), axis=(0, 1), weights=weights))
    return Familiarity.fit(np.array(means), patient[rows])


def _stained_cells(windows: Pixels) -> Floats:
    """One for a cell with stain. Glass is not quite zero, so that every window has a mean."""
    cells = windows.shape[1] // STRIDE
    column = np.concatenate(windows)
    overview = cv2.resize(column, (cells, len(windows) * cells), interpolation=cv2.INTER_AREA)
    stained = find_stain(Density.of(np.asarray(overview, np.uint8), MPP * STRIDE))
    return stained.reshape(-1, cells, cells) + 1e-6


def _restain(windows: Pixels, rng: np.random.Generator) -> Pixels:
    images = jitter_stain(to_images(windows, torch.device("cpu")), rng)
    return (255 * images).round().byte().permute(0, 2, 3, 1).numpy()


# Judge a network on inner validation patients, and choose where its training should stop.

_MIN_SCORE_SPREAD = 0.02
_TILES_AT_ONCE = 32


@dataclass(frozen=True)
class Validation:
    tiles: Examples
    scores: Floats
    """Each tile's mean relevance."""

    @property
    def losses(self) -> Floats:
        likelihood = np.where(self.tiles.relevant, self.scores, 1 - self.scores)
        return np.asarray(-np.log(likelihood.clip(min=1e-6)))

    @property
    def loss(self) -> float:
        return float(self.losses @ self.tiles.weights)

    @property
    def auc(self) -> float | None:
        relevant = self.tiles.relevant
        if relevant.all() or not relevant.any():
            return None
        return float(roc_auc_score(relevant, self.scores, sample_weight=self.tiles.weights))

    @property
    def constant(self) -> bool:
        return bool(self.scores.std() < _MIN_SCORE_SPREAD)


@torch.inference_mode()
def _validate(network: RegionNetwork, tiles: Examples) -> Validation:
    batches = np.array_split(tiles.rows, ceil(len(tiles.rows) / _TILES_AT_ONCE))
    maps = (relevance_of(network(to_images(tiles.patches[b], network.device))) for b in batches)
    return Validation(tiles, torch.cat([each.mean(dim=(1, 2)) for each in maps]).cpu().numpy())


def stopping_point(checks: Sequence[Validation]) -> int:
    """The last check whose loss is within one standard error, by patient, of the lowest.

    A few patients' noisy labels would often favour a network that has barely begun to learn.
    """
    best = min(checks, key=lambda check: check.loss)

    def as_good(check: Validation) -> bool:
        excess = check.loss - best.loss
        residuals = check.tiles.weights * (check.losses - best.losses - excess)
        return bool(excess <= np.linalg.norm(np.bincount(check.tiles.patient, residuals)))

    return max(index for index, check in enumerate(checks) if as_good(check))


# Train the region network on weak labels, with clean and adversarial steps in turn.

_CROP_PX = 32
_BATCH = 128
_LEARNING_RATE = 1e-2
_RAMP_SHARE = 0.25
_CHECKS = 12


@dataclass(frozen=True)
class _Checkpoint:
    network: RegionNetwork
    size: NetworkSize
    step: int
    validation: Validation


def train_network(
    patches: Pixels,
    labels: WeakLabels,
    patient: Integers,
    settings: RegionSettings,
    adversarial: bool,
    device: str,
) -> RegionModel:
    """Fit each candidate size, and keep the size and step that suit inner validation patients."""
    rng = generator(settings.seed, "regions", "split")
    training, validation = split_by_patient(patches, labels, patient, rng)

    def fit(size: NetworkSize) -> _Checkpoint:
        checkpoints = [
            _Checkpoint(network, size, step, _validate(network, validation))
            for step, network in descend(training, size, settings, adversarial, device)
        ]
        return checkpoints[stopping_point([each.validation for each in checkpoints])]

    best = min(map(fit, settings.sizes), key=lambda each: each.validation.loss)
    header = RegionHeader(
        settings=settings,
        adversarial=adversarial,
        size=best.size,
        step=best.step,
        validation_loss=best.validation.loss,
        validation_auc=best.validation.auc,
        constant=best.validation.constant,
    )
    rng = generator(settings.seed, "regions", "familiar")
    familiarity = {side: _learn_familiar_tissue(patches, patient, side, rng) for side in WINDOWS_PX}
    return RegionModel(header, best.network, familiarity)


def descend(
    training: Examples, size: NetworkSize, settings: RegionSettings, adversarial: bool, device: str
) -> Iterator[tuple[int, RegionNetwork]]:
    """Train, and at each check yield the step and a frozen copy of the network."""
    # With and without the attack, a network starts alike and sees the same crops.
    rng = generator(settings.seed, "regions", "descent")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        network = RegionNetwork(size).to(device)
    steps = settings.region_steps
    optimiser = torch.optim.AdamW(network.parameters(), _LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for step in range(1, steps + 1):
        rows, relevant = training.draw(_BATCH, rng)
        crops = random_crops(training.patches, rows, _CROP_PX + network.context, rng)
        images = jitter_stain(to_images(crops, network.device), rng)
        targets = torch.from_numpy(relevant).to(device, torch.long)
        if adversarial and step % 2 == 0:
            epsilon = settings.region_epsilon / 255 * min(1, step / (_RAMP_SHARE * steps))
            images = attack(network, images, targets, epsilon)
        optimiser.zero_grad()
        torch.autograd.backward(pixel_loss(network(images), targets))
        optimiser.step()
        schedule.step()
        if (steps - step) % ceil(steps / _CHECKS) == 0:
            yield step, deepcopy(network).eval()


def pixel_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy when every pixel inherits its tile's label."""
    return cross_entropy(logits, targets[:, None, None].expand(-1, *logits.shape[2:]))


def attack(network: RegionNetwork, images: Tensor, targets: Tensor, epsilon: float) -> Tensor:
    """The fast gradient sign method: move each pixel by `epsilon`, the way that raises the loss."""
    probe = images.detach().requires_grad_()
    (gradient,) = torch.autograd.grad(pixel_loss(network(probe), targets), probe)
    return (images + epsilon * gradient.sign()).clamp_(0, 1)
