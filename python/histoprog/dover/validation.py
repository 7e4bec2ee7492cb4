"""Judge a network on inner validation patients, and choose where its training should stop."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from histoprog.artefacts.arrays import Floats
from histoprog.dover.examples import Examples
from histoprog.dover.network import RegionNetwork, relevance_of, to_images

MIN_SCORE_SPREAD = 0.02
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
        return bool(self.scores.std() < MIN_SCORE_SPREAD)


@torch.inference_mode()
def validate(network: RegionNetwork, tiles: Examples) -> Validation:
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
