"""Train any of the attention networks, for survival or for subtype."""

from collections.abc import Iterator
from copy import deepcopy
from math import ceil

import numpy as np
import torch

from histoprog.artefacts.arrays import Flags, Integers
from histoprog.artefacts.mil import Architecture, MilHeader, MilSettings
from histoprog.cohort.units import Truth
from histoprog.mil.bags import Bag, BagReader
from histoprog.mil.losses import BINS, Targets
from histoprog.mil.model import NETWORKS, MilModel
from histoprog.mil.network import Network
from histoprog.mil.problem import Problem, pose
from histoprog.seeding import generator

WEIGHT_DECAY = 0.01
FEWEST_STEPS = 32
"""In an epoch, so that a small cohort takes small batches."""
MOST_BAGS = 32
AVERAGED_EPOCHS = 1
PATIENCE = 5


def train(
    architecture: Architecture, bags: list[Bag], truth: Truth, settings: MilSettings, device: str
) -> tuple[MilModel, Flags]:
    """Keep the epoch that suits inner validation patients, and flag the bags not fitted on."""
    problem = pose(truth, settings.seed, device)
    reader = BagReader(bags, settings.mil_tiles)
    outputs = len(problem.classes) or BINS
    centre, scale = reader.moments(problem.fitting, generator(settings.seed, "mil", "moments"))
    with torch.random.fork_rng(devices=[] if device == "cpu" else [device]):
        torch.manual_seed(settings.seed)
        network = NETWORKS[architecture](reader.width, settings.mil_width, outputs).to(device)
        network.centre.copy_(torch.from_numpy(centre))
        network.scale.copy_(torch.from_numpy(scale))
        network.prior.copy_(problem.targets[problem.fitting].prior(outputs))
        checked = []
        for epoch, average in enumerate(descend(network, reader, problem, settings, device), 1):
            loss = mean_loss(average, reader, problem.targets, problem.validation, settings, device)
            checked.append(loss)
            best = int(np.argmin(checked)) + 1
            if epoch == best:
                kept = deepcopy(average)
            if epoch - best >= PATIENCE:
                break
    header = MilHeader(
        architecture=architecture,
        settings=settings,
        input_width=reader.width,
        classes=problem.classes,
        epoch=best,
        validation_loss=min(checked),
    )
    return MilModel(header, kept), ~np.isin(np.arange(len(bags)), problem.fitting)


def descend(
    network: Network, reader: BagReader, problem: Problem, settings: MilSettings, device: str
) -> Iterator[Network]:
    """Train, and after each epoch yield a moving average of the weights."""
    rng = generator(settings.seed, "mil", "descent")
    bags = len(problem.fitting)
    steps = max(min(bags, FEWEST_STEPS), ceil(bags / MOST_BAGS))
    # Adam moves each weight alike, so a narrow network needs longer steps to keep pace.
    rate = network.learning_rate * (512 / settings.mil_width) ** 0.5
    optimiser = torch.optim.AdamW(network.parameters(), rate, weight_decay=WEIGHT_DECAY, fused=True)
    average = deepcopy(network).eval().requires_grad_(False)
    for _ in range(settings.mil_epochs):
        for batch in np.array_split(rng.permutation(problem.fitting), steps):
            optimiser.zero_grad()
            for rows, tiles, mask in reader.parts(batch, rng, device):
                loss = network.loss(tiles, mask, problem.targets[rows])
                torch.autograd.backward(loss.sum() / len(batch))
            optimiser.step()
            for mean, latest in zip(average.parameters(), network.parameters(), strict=True):
                mean.lerp_(latest.detach(), 1 / (AVERAGED_EPOCHS * steps))
        yield average


def mean_loss(
    network: Network,
    reader: BagReader,
    targets: Targets,
    rows: Integers,
    settings: MilSettings,
    device: str,
) -> float:
    """The loss of the predictions alone, on the same tiles at every epoch."""
    parts = reader.parts(rows, generator(settings.seed, "mil", "validation"), device)
    with torch.no_grad():
        losses = [targets[part].loss(network(tiles, mask)[0]) for part, tiles, mask in parts]
    return float(torch.cat(losses).mean())
