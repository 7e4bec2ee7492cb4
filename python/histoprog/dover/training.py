"""Train the region network on weak labels, with clean and adversarial steps in turn."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from math import ceil

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from histoprog.artefacts.arrays import Integers, Pixels
from histoprog.artefacts.regions import NetworkSize, RegionHeader, RegionSettings
from histoprog.dover.augmentation import jitter_stain, random_crops
from histoprog.dover.examples import Examples, split_by_patient
from histoprog.dover.familiar_tissue import learn_familiar_tissue
from histoprog.dover.labeller import WeakLabels
from histoprog.dover.model import WINDOWS_PX, RegionModel
from histoprog.dover.network import RegionNetwork, to_images
from histoprog.dover.validation import Validation, stopping_point, validate
from histoprog.seeding import generator

CROP_PX = 32
BATCH = 128
LEARNING_RATE = 1e-2
RAMP_SHARE = 0.25
CHECKS = 12


@dataclass(frozen=True)
class Checkpoint:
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

    def fit(size: NetworkSize) -> Checkpoint:
        checkpoints = [
            Checkpoint(network, size, step, validate(network, validation))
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
    familiarity = {side: learn_familiar_tissue(patches, patient, side, rng) for side in WINDOWS_PX}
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
    optimiser = torch.optim.AdamW(network.parameters(), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for step in range(1, steps + 1):
        rows, relevant = training.draw(BATCH, rng)
        crops = random_crops(training.patches, rows, CROP_PX + network.context, rng)
        images = jitter_stain(to_images(crops, network.device), rng)
        targets = torch.from_numpy(relevant).to(device, torch.long)
        if adversarial and step % 2 == 0:
            epsilon = settings.region_epsilon / 255 * min(1, step / (RAMP_SHARE * steps))
            images = attack(network, images, targets, epsilon)
        optimiser.zero_grad()
        torch.autograd.backward(pixel_loss(network(images), targets))
        optimiser.step()
        schedule.step()
        if (steps - step) % ceil(steps / CHECKS) == 0:
            yield step, deepcopy(network).eval()


def pixel_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy when every pixel inherits its tile's label."""
    return cross_entropy(logits, targets[:, None, None].expand(-1, *logits.shape[2:]))


def attack(network: RegionNetwork, images: Tensor, targets: Tensor, epsilon: float) -> Tensor:
    """The fast gradient sign method: move each pixel by `epsilon`, the way that raises the loss."""
    probe = images.detach().requires_grad_()
    (gradient,) = torch.autograd.grad(pixel_loss(network(probe), targets), probe)
    return (images + epsilon * gradient.sign()).clamp_(0, 1)
