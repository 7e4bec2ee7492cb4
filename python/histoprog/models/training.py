"""Train an attention network on bags of tiles, and freeze it."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor

from histoprog.cohort.endpoint import Known
from histoprog.cohort.folds import deal_patients
from histoprog.formats.arrays import Flags, Floats, Integers
from histoprog.formats.embeddings import Embeddings
from histoprog.formats.files import atomically
from histoprog.formats.model import Architecture, MilHeader, MilSettings
from histoprog.models.endpoint import Fittable
from histoprog.models.networks import Clam, Dsmil, Network, Targets, TransMil
from histoprog.models.tuning import floored
from histoprog.seeding import generator

Bag = Sequence[Embeddings]
"""One slide, or all of a patient's slides, taken as one bag in that order."""

CACHE_BYTES = 2**29
PART_TILES = 4096


def check_bag(bag: Bag, width: int) -> None:
    if not sum(slide.tiles for slide in bag):
        raise ValueError("A bag holds no tiles. Leave out the slides that have none.")
    for slide in bag:
        if slide.header.origin.width != width:
            raise ValueError(
                f"{slide.path.name} has {slide.header.origin}, where the network takes {width}. "
                "Embed every slide with the same encoder."
            )


def blocks_of(bag: Bag) -> Iterator[Floats]:
    return (block for slide in bag for block in slide.blocks())


def rows_of(bag: Bag, chosen: Integers) -> Floats:
    """The chosen tiles, which are numbered through the whole bag and sorted."""
    ends = np.cumsum([slide.tiles for slide in bag])
    shares = np.split(chosen, np.searchsorted(chosen, ends[:-1]))
    slides = zip(bag, shares, ends, strict=True)
    return np.concatenate([slide.rows(own - (end - slide.tiles)) for slide, own, end in slides])


class BagReader:
    """Draws at most `most_tiles` from a bag. What is cached changes no result."""

    def __init__(self, bags: Sequence[Bag], most_tiles: int) -> None:
        self.bags = bags
        self.width = bags[0][0].header.origin.width
        for bag in bags:
            check_bag(bag, self.width)
        self.tiles = np.array([sum(slide.tiles for slide in bag) for bag in bags])
        self.drawn = np.minimum(self.tiles, most_tiles)
        self.cache: dict[int, Floats] = {}
        self.room = CACHE_BYTES // (4 * self.width)

    def draw(self, row: int, rng: np.random.Generator) -> Floats:
        """A random sample of the bag, in the bag's order."""
        tiles = self.tiles[row]
        chosen = np.sort(rng.choice(tiles, self.drawn[row], replace=False, shuffle=False))
        # Each epoch reads every bag once, so evicting one bag for another would gain nothing.
        if row not in self.cache and tiles <= self.room:
            self.cache[row] = np.concatenate(list(blocks_of(self.bags[row])))
            self.room -= tiles
        return self.cache[row][chosen] if row in self.cache else rows_of(self.bags[row], chosen)

    def parts(
        self, rows: Integers, rng: np.random.Generator, device: str
    ) -> Iterator[tuple[Integers, Tensor, Tensor]]:
        """Yield rows, tiles and mask in parts, whose memory does not grow with the batch."""
        part_of = (np.cumsum(self.drawn[rows]) - 1) // PART_TILES
        for part in np.split(rows, np.flatnonzero(np.diff(part_of)) + 1):
            tiles, mask = pack([self.draw(row, rng) for row in part])
            yield part, tiles.to(device), mask.to(device)

    def moments(self, rows: Integers, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """The centre and scale of the tiles, with every bag counting the same."""
        sums = np.zeros((2, self.width))
        for row in rows:
            tiles = self.draw(row, rng).astype(np.float64)
            sums += tiles.mean(axis=0), np.square(tiles).mean(axis=0)
        centre, square = sums / len(rows)
        spread = floored(np.sqrt(np.maximum(square - centre**2, 0)))
        return centre, np.where(spread > 1e-6 * np.abs(centre), spread, 1)


def pack(bags: Sequence[Floats]) -> tuple[Tensor, Tensor]:
    """Join the bags' tiles end to end, with a mask of bags × tiles that marks each bag's own."""
    mask = np.eye(len(bags), dtype=bool).repeat([len(bag) for bag in bags], axis=1)
    return torch.from_numpy(np.concatenate(bags)), torch.from_numpy(mask)


NETWORKS: dict[Architecture, type[Network]] = {"clam": Clam, "transmil": TransMil, "dsmil": Dsmil}


@dataclass(frozen=True)
class MilModel:
    """Nothing in it changes after training, so threads may share it."""

    endpoint: Fittable[Any]
    header: MilHeader
    network: Network

    def __call__(self, bag: Bag) -> tuple[Floats, Floats]:
        """Return the endpoint's outputs, and the attention on each of the tiles."""
        check_bag(bag, self.header.input_width)
        device = self.network.centre.device
        with torch.inference_mode():
            blocks = (torch.from_numpy(block).to(device) for block in blocks_of(bag))
            hidden = torch.cat([self.network.embed(block) for block in blocks])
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


HANDS = 5
"""One of them validates. No more than the fewest events, so that it holds one."""
WEIGHT_DECAY = 0.01
FEWEST_STEPS = 32
"""In an epoch, so that a small cohort takes small batches."""
MOST_BAGS = 32
AVERAGED_EPOCHS = 1
PATIENCE = 5


def train(
    architecture: Architecture,
    bags: list[Bag],
    endpoint: Fittable[Known],
    truth: Known,
    settings: MilSettings,
    device: str,
) -> tuple[MilModel, Flags]:
    """Keep the epoch that suits inner validation patients, and flag the bags not fitted on."""
    labels, rows = endpoint.bag_labels(truth), np.flatnonzero(truth.covered_by(truth.classes))
    values, group = (torch.tensor(each, device=device) for each in (labels.values, labels.group))
    targets, rng = Targets(values, group, endpoint.loss), generator(settings.seed, "mil", "inner")
    hand = deal_patients(labels.strata[rows], truth.owners[rows], HANDS, rng)
    fitting, validation = rows[hand > 0], rows[hand == 0]
    prior = endpoint.prior(values[fitting], truth.classes)
    reader = BagReader(bags, settings.mil_tiles)
    centre, scale = reader.moments(fitting, generator(settings.seed, "mil", "moments"))
    with torch.random.fork_rng(devices=[] if device == "cpu" else [device]):
        torch.manual_seed(settings.seed)
        network = NETWORKS[architecture](reader.width, settings.mil_width, len(prior)).to(device)
        network.centre.copy_(torch.from_numpy(centre))
        network.scale.copy_(torch.from_numpy(scale))
        network.prior.copy_(prior)
        checked = []
        averages = descend(network, reader, targets, fitting, settings, device)
        for epoch, average in enumerate(averages, 1):
            checked.append(mean_loss(average, reader, targets, validation, settings, device))
            best = int(np.argmin(checked)) + 1
            if epoch == best:
                kept = deepcopy(average)
            if epoch - best >= PATIENCE:
                break
    header = MilHeader(
        architecture=architecture,
        settings=settings,
        input_width=reader.width,
        epoch=best,
        validation_loss=min(checked),
    )
    return MilModel(endpoint, header, kept), ~np.isin(np.arange(len(bags)), fitting)


def descend(
    network: Network,
    reader: BagReader,
    targets: Targets,
    fitting: Integers,
    settings: MilSettings,
    device: str,
) -> Iterator[Network]:
    """Train, and after each epoch yield a moving average of the weights."""
    rng = generator(settings.seed, "mil", "descent")
    bags = len(fitting)
    steps = max(min(bags, FEWEST_STEPS), ceil(bags / MOST_BAGS))
    # Adam moves each weight alike, so a narrow network needs longer steps to keep pace.
    rate = network.learning_rate * (512 / settings.mil_width) ** 0.5
    optimiser = torch.optim.AdamW(network.parameters(), rate, weight_decay=WEIGHT_DECAY, fused=True)
    average = deepcopy(network).eval().requires_grad_(False)
    for _ in range(settings.mil_epochs):
        for batch in np.array_split(rng.permutation(fitting), steps):
            optimiser.zero_grad()
            for rows, tiles, mask in reader.parts(batch, rng, device):
                loss = network.loss(tiles, mask, targets[rows])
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
