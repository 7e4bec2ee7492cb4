"""What the networks are asked to predict, and what a prediction costs."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, logsigmoid

from histoprog.artefacts.arrays import Integers
from histoprog.cohort.units import Subtypes, Survival

BINS = 4


@dataclass(frozen=True)
class ClassTargets:
    group: Tensor
    """The number of each bag's class."""

    @classmethod
    def of(cls, truth: Subtypes, classes: list[str], device: str) -> Self:
        return cls(torch.tensor(np.searchsorted(classes, truth.label), device=device))

    def __getitem__(self, rows: Integers) -> Self:
        return type(self)(self.group[rows])

    def loss(self, logits: Tensor) -> Tensor:
        return cross_entropy(logits, self.group, reduction="none")

    def prior(self, outputs: int) -> Tensor:
        """The logits of a model that ignores the tiles."""
        return (self.group.bincount(minlength=outputs) + 0.5).log().log_softmax(0)


@dataclass(frozen=True)
class TimeTargets:
    group: Tensor
    """1 for an event, and 0 for censoring."""
    time_bin: Tensor

    @classmethod
    def of(cls, truth: Survival, device: str) -> Self:
        """Cut time at the quartiles of the events. A time on an edge is in the earlier bin."""
        edges = np.quantile(truth.time[truth.event], np.arange(1, BINS) / BINS)
        time_bin = torch.tensor(np.searchsorted(edges, truth.time), device=device)
        return cls(torch.tensor(truth.event, device=device).long(), time_bin)

    def __getitem__(self, rows: Integers) -> Self:
        return type(self)(self.group[rows], self.time_bin[rows])

    def loss(self, logits: Tensor) -> Tensor:
        """Each bag's negative log-likelihood, given the logit of the hazard in each bin."""
        died, survived = self._fates()
        return -(died * logsigmoid(logits) + survived * logsigmoid(-logits)).sum(dim=1)

    def prior(self, outputs: int) -> Tensor:
        """The logits of a model that ignores the tiles."""
        died, survived = self._fates()
        return ((died.sum(dim=0) + 0.5) / (survived.sum(dim=0) + 0.5)).log()

    def _fates(self) -> tuple[Tensor, Tensor]:
        bins = torch.arange(BINS, device=self.group.device)
        died = (bins == self.time_bin[:, None]) & self.group[:, None].bool()
        return died, (bins <= self.time_bin[:, None]) & ~died


Targets = ClassTargets | TimeTargets


def risk(logits: Tensor) -> Tensor:
    """Minus the sum of the chances of surviving each bin."""
    return -logsigmoid(-logits).cumsum(dim=-1).exp().sum(dim=-1, keepdim=True)
