"""Train an attention network on bags of tiles, and freeze it."""

import hashlib
import time
from copy import deepcopy
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.torch import load_file, save

from histoprog.cohort.endpoint import Known
from histoprog.cohort.folds import deal_patients
from histoprog.devices import has_fast_bfloat16
from histoprog.encoders.checkpoints import CheckpointFile, TrainingState
from histoprog.formats.arrays import Flags, Floats, Integers
from histoprog.formats.files import atomically
from histoprog.formats.model import Architecture, MilHeader, MilSettings
from histoprog.models.bags import PART_TILES, Bag, BagReader, blocks_of, check_bag
from histoprog.models.endpoint import Fittable
from histoprog.models.networks import Clam, Dsmil, Network, Targets, TransMil
from histoprog.models.tuning import floored
from histoprog.seeding import generator

NETWORKS: dict[Architecture, type[Network]] = {"clam": Clam, "transmil": TransMil, "dsmil": Dsmil}


@dataclass(frozen=True)
class MilModel:
    """Nothing in it changes after training, so threads may share it."""

    endpoint: Fittable[Any]
    header: MilHeader
    network: Network

    def __call__(self, bag: Bag, *, roughly: bool = False) -> tuple[Floats, Floats]:
        """Return the endpoint's outputs, and the attention on each of the tiles.

        `roughly` embeds a large bag in bfloat16 where that is faster, which will do to calibrate.
        """
        check_bag(bag, self.header.input_width)
        device, large = self.network.centre.device, sum(s.tiles for s in bag) > PART_TILES
        with torch.inference_mode():
            blocks = (torch.from_numpy(block).to(device) for block in blocks_of(bag))
            with torch.autocast("cpu", enabled=roughly and large and has_fast_bfloat16()):
                hidden = torch.cat([self.network.embed(block) for block in blocks]).float()
            mask = torch.ones((1, len(hidden)), dtype=torch.bool, device=device)
            logits, attention = (x.cpu().double() for x in self.network.pool(hidden, mask))
        outputs = self.endpoint.network_outputs(logits[0])
        return outputs.numpy(), (attention / attention.sum()).numpy()

    def write(self, path: Path) -> None:
        tensors = {key: t.cpu().contiguous() for key, t in self.network.state_dict().items()}
        with atomically(path) as draft:
            draft.write_bytes(save(tensors))

    @classmethod
    def read(
        cls, endpoint: Fittable[Any], header: MilHeader, path: Path, device: str = "cpu"
    ) -> Self:
        tensors = load_file(path)
        shape = header.input_width, header.settings.mil_width, len(tensors["prior"])
        network = NETWORKS[header.architecture](*shape)
        network.load_state_dict(tensors)
        return cls(endpoint, header, network.to(device).eval())


@dataclass
class Checkpoints:
    """A file for each network of one job, in a folder that other jobs share."""

    folder: str
    job: str
    """With the digest of its code."""
    save_every: float
    files: list[CheckpointFile] = field(default_factory=list)
    saved: float = field(default_factory=time.monotonic)

    def restore(self, state: TrainingState, learned_from: bytes) -> None:
        """Begin a network, or go on with the one that learned from the same data."""
        digest = hashlib.sha256(self.job.encode() + learned_from).hexdigest()
        self.files.append(CheckpointFile(self.folder, digest))
        state.restore(self.files[-1])

    def save(self, state: TrainingState, *, finished: bool) -> None:
        if finished or time.monotonic() - self.saved >= self.save_every:
            state.save(self.files[-1])
            self.saved = time.monotonic()

    def delete(self) -> None:
        for file in self.files:
            file.delete()


HANDS = 5
"""One of them validates. No more than the fewest events, so that it holds one."""
WEIGHT_DECAY = 0.01
FEWEST_STEPS = 32
"""In an epoch, so that a small cohort takes small batches."""
MOST_BAGS = 32
AVERAGED_EPOCHS = 1
PATIENCE = 5
LEAST_GAIN = 1e-3
"""Where classes can be told apart perfectly, the loss never stops falling."""


def train(
    architecture: Architecture,
    bags: list[Bag],
    endpoint: Fittable[Known],
    truth: Known,
    settings: MilSettings,
    device: str,
    checkpoints: Checkpoints | None = None,
) -> tuple[MilModel, Flags]:
    """Keep the epoch that suits inner validation patients, and flag the bags not fitted on."""
    labels, rows = endpoint.bag_labels(truth), np.flatnonzero(truth.covered_by(truth.classes))
    values, group = (torch.tensor(each, device=device) for each in (labels.values, labels.group))
    targets, rng = Targets(values, group, endpoint.loss), generator(settings.seed, "mil", "inner")
    hand = deal_patients(labels.strata[rows], truth.owners[rows], HANDS, rng)
    fitting, validation = rows[hand > 0], rows[hand == 0]
    prior = endpoint.prior(values[fitting], truth.classes)
    reader = BagReader(bags, settings.mil_tiles)
    moments = reader.moments(generator(settings.seed, "mil", "moments"))
    with torch.random.fork_rng(devices=[] if device == "cpu" else [device]):
        torch.manual_seed(settings.seed)
        network = NETWORKS[architecture](reader.width, settings.mil_width, len(prior)).to(device)
        centre, scale = centre_and_scale(moments[fitting])
        network.centre.copy_(torch.from_numpy(centre))
        network.scale.copy_(torch.from_numpy(scale))
        network.prior.copy_(prior)
        descent = Descent(network, reader, targets, settings, device)
        if checkpoints:
            data = (moments, reader.tiles, labels.values, fitting)
            checkpoints.restore(
                descent.state, b"".join([endpoint.name.encode(), *map(np.ndarray.tobytes, data)])
            )
        while not descent.finished:
            descent.learn(fitting)
            descent.validate(validation)
            if checkpoints:
                checkpoints.save(descent.state, finished=descent.finished)
    header = MilHeader(
        architecture=architecture,
        settings=settings,
        input_width=reader.width,
        epoch=int(np.argmin(descent.state.losses)) + 1,
        validation_loss=min(descent.state.losses),
    )
    return MilModel(endpoint, header, descent.best), ~np.isin(np.arange(len(bags)), fitting)


def centre_and_scale(moments: Floats) -> tuple[Floats, Floats]:
    """Of the tiles, with every bag counting the same."""
    centre, square = moments.mean(axis=0)
    spread = floored(np.sqrt(np.maximum(square - centre**2, 0)))
    return centre, np.where(spread > 1e-6 * np.abs(centre), spread, 1)


class Descent:
    """A network, a moving average of its weights, and the best average that an epoch has left."""

    def __init__(
        self,
        network: Network,
        reader: BagReader,
        targets: Targets,
        settings: MilSettings,
        device: str,
    ) -> None:
        self.network, self.reader, self.targets = network, reader, targets
        self.settings, self.device = settings, device
        self.average, self.best = (deepcopy(network).eval().requires_grad_(False) for _ in range(2))
        # Adam moves each weight alike, so a narrow network needs longer steps to keep pace.
        rate = network.learning_rate * (512 / settings.mil_width) ** 0.5
        adam = torch.optim.AdamW(network.parameters(), rate, weight_decay=WEIGHT_DECAY, fused=True)
        self.state = TrainingState(torch.nn.ModuleList([network, self.average, self.best]), adam)

    @property
    def finished(self) -> bool:
        losses = self.state.losses
        gain = min(losses[:-PATIENCE], default=np.inf) - min(losses[-PATIENCE:], default=0)
        return len(losses) == self.settings.mil_epochs or bool(gain < LEAST_GAIN)

    def learn(self, rows: Integers) -> None:
        """One epoch, whose randomness owes nothing to those before, so that it can be resumed."""
        rng = generator(self.settings.seed, "mil", "epoch", str(len(self.state.losses)))
        torch.manual_seed(int(rng.integers(2**63)))
        steps = max(min(len(rows), FEWEST_STEPS), ceil(len(rows) / MOST_BAGS))
        weights = list(zip(self.average.parameters(), self.network.parameters(), strict=True))
        for batch in np.array_split(rng.permutation(rows), steps):
            self.state.optimiser.zero_grad()
            for part, tiles, mask in self.reader.parts(batch, rng, self.device):
                loss = self.network.loss(tiles, mask, self.targets[part])
                torch.autograd.backward(loss.sum() / len(batch))
            self.state.optimiser.step()
            for mean, latest in weights:
                mean.lerp_(latest.detach(), 1 / (AVERAGED_EPOCHS * steps))

    def validate(self, rows: Integers) -> None:
        """By the loss of the predictions alone, on the same tiles at every epoch."""
        rng = generator(self.settings.seed, "mil", "validation")
        losses = [
            self.targets[part].loss(self.average.logits(tiles, mask))
            for part, tiles, mask in self.reader.parts(rows, rng, self.device)
        ]
        loss = float(torch.cat(losses).mean())
        if not self.state.losses or loss < min(self.state.losses):
            self.best.load_state_dict(self.average.state_dict())
        self.state.losses.append(loss)
