"""Train an encoder on tiles alone, with checkpoints to go on from."""

import hashlib
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import imagecodecs
import numpy as np
import torch

from histoprog.encoders.barlow_twins import Learner, barlow_twins, random_view
from histoprog.encoders.checkpoints import CheckpointFile, TrainingError, TrainingState
from histoprog.encoders.encoder import autocast, choose_precision
from histoprog.encoders.network import prepare
from histoprog.formats.arrays import Pixels
from histoprog.formats.embeddings import Precision
from histoprog.formats.files import write_records
from histoprog.formats.pretraining import EpochLoss, LossCurve, PretrainSettings, TileSample
from histoprog.seeding import generator

_BETAS = (0.5, 0.999)


class Pretraining:
    """It goes on from any checkpoint that has the same `code`, settings and tiles."""

    def __init__(
        self,
        settings: PretrainSettings,
        precision: Precision,
        samples: list[TileSample],
        device: str,
        checkpoints: str | Path,
        code: str = "",
    ) -> None:
        self.settings, self.device = settings, device
        # In float16, the gradients overflow until their scale settles, and the loss falls slower.
        native = device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        half = "bfloat16" if native else "float16"
        self.precision = choose_precision(precision, device, half)
        self.jpegs = [jpeg for sample in samples for jpeg in sample.jpegs]
        self.slides = sum(bool(sample.jpegs) for sample in samples)
        self.epoch_steps = len(self.jpegs) // self.settings.pretrain_batch
        if not self.epoch_steps:
            raise TrainingError(
                f"the slides gave {len(self.jpegs)} tiles to train on, fewer than one batch of "
                f"{self.settings.pretrain_batch}. Add slides, or lower --pretrain_batch."
            )
        # Rounding depends on the number of threads, which a resumed run need not share.
        torch.set_num_threads(1)
        torch.manual_seed(self.settings.seed)
        self.learner = Learner(self.settings.pretrain or "hpl", samples[0].tiling).to(device)
        adam = torch.optim.Adam(self.learner.parameters(), self.settings.pretrain_rate, _BETAS)
        scaler = torch.amp.GradScaler(device, enabled=self.precision == "float16")
        self.state = TrainingState(self.learner, adam, scaler)
        digest = hashlib.sha256(f"{code} {settings.model_dump_json()} {self.precision}".encode())
        for jpeg in self.jpegs:
            digest.update(jpeg)
        self.checkpoint = CheckpointFile(checkpoints, digest.hexdigest())
        self.state.restore(self.checkpoint)
        self.remaining = range(
            len(self.state.losses), self.settings.pretrain_epochs * self.epoch_steps
        )

    def run(self, threads: int, save_every: float) -> Iterator[int]:
        """Take the remaining steps, and yield the number of each when it is done."""
        saved = time.monotonic()
        for step, tiles in zip(self.remaining, self._batches(threads), strict=True):
            self._learn(step, tiles)
            if time.monotonic() - saved >= save_every or step == self.remaining[-1]:
                self.state.save(self.checkpoint)
                saved = time.monotonic()
            yield step

    def write(self, out: Path) -> None:
        """Write the encoder's folder as weights/, with loss.json and loss.csv beside it."""
        self.learner.write_encoder(out / "weights")
        means = np.reshape(self.state.losses, (-1, self.epoch_steps, 2)).mean(axis=1).tolist()
        weight = self.settings.pretrain_lambda
        epochs = [
            EpochLoss(epoch=n, loss=same + weight * shared, invariance=same, redundancy=shared)
            for n, (same, shared) in enumerate(means, 1)
        ]
        write_records(out / "loss.csv", EpochLoss, epochs)
        LossCurve(
            settings=self.settings,
            precision=self.precision,
            slides=self.slides,
            tiles=len(self.jpegs),
            epochs=epochs,
        ).write(out / "loss.json")

    def _batches(self, threads: int) -> Iterator[Pixels]:
        """Each batch is decoded while the one before it is learned from."""
        size, ahead = self.settings.pretrain_batch, []
        with ThreadPoolExecutor(threads) as pool:
            for step in self.remaining:
                epoch, number = divmod(step, self.epoch_steps)
                if not number or step == self.remaining.start:
                    rng = generator(self.settings.seed, "order", str(epoch))
                    order = rng.permutation(len(self.jpegs))
                chosen = [self.jpegs[row] for row in order[number * size : (number + 1) * size]]
                ahead.append(pool.map(imagecodecs.jpeg8_decode, chosen))
                if len(ahead) > 1:
                    yield np.stack(list(ahead.pop(0)))
            yield from (np.stack(list(last)) for last in ahead)

    def _learn(self, step: int, tiles: Pixels) -> None:
        rng, state = generator(self.settings.seed, "views", str(step)), self.state
        torch.manual_seed(int(rng.integers(2**63)))
        rgb = torch.from_numpy(tiles).to(self.device).permute(0, 3, 1, 2).float()
        views = [prepare(random_view(rgb, rng), self.learner.row) for _ in range(2)]
        with autocast(self.precision, self.device):
            first, second = (
                self.learner(view.contiguous(memory_format=torch.channels_last)) for view in views
            )
        invariance, redundancy = barlow_twins(first.float(), second.float())
        loss = invariance + self.settings.pretrain_lambda * redundancy
        if not loss.isfinite():
            raise TrainingError(
                f"the loss overflowed at step {step + 1}. "
                "Lower --pretrain_rate, or pass --precision float32."
            )
        state.optimiser.zero_grad()
        torch.autograd.backward(state.scaler.scale(loss))
        state.scaler.step(state.optimiser)
        state.scaler.update()
        state.losses.append([invariance.item(), redundancy.item()])
