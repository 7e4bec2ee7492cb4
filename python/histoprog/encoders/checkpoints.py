"""All that training needs to go on after a kill, in one safetensors file."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from histoprog.errors import HistoprogError
from histoprog.formats.files import atomically


class TrainingError(HistoprogError):
    """The message is for users."""


@dataclass
class TrainingState:
    """Random streams are seeded by the step or epoch, and so need no place here."""

    learner: torch.nn.Module
    optimiser: torch.optim.Optimizer
    scaler: torch.amp.GradScaler = field(
        default_factory=lambda: torch.amp.GradScaler(enabled=False)
    )
    losses: list[Any] = field(default_factory=list)
    """One, or its terms, for each step or epoch that is done."""

    def save(self, path: Path) -> None:
        tensors = {f"learner/{name}": each for name, each in self.learner.state_dict().items()}
        for number, slots in self.optimiser.state_dict()["state"].items():
            tensors |= {f"adam/{number}/{name}": each for name, each in slots.items()}
        tensors["losses"] = torch.tensor(self.losses, dtype=torch.float64)
        stored = {name: each.cpu().contiguous() for name, each in tensors.items()}
        with atomically(path) as draft:
            save_file(stored, draft, {"scaler": json.dumps(self.scaler.state_dict())})
            # A pre-empted machine may lose what is still in its cache.
            with draft.open("r+b") as file:
                os.fsync(file)

    def restore(self, path: Path) -> None:
        try:
            tensors = load_file(path)
        except SafetensorError as error:
            raise TrainingError(f"{path} is damaged ({error}). Delete it to start anew.") from None
        with safe_open(path, "pt") as file:
            self.scaler.load_state_dict(json.loads(file.metadata()["scaler"]))
        self.losses = tensors.pop("losses").tolist()
        weights, adam = {}, self.optimiser.state_dict()
        for key, each in tensors.items():
            owner, *names = key.split("/")
            if owner == "learner":
                weights[names[0]] = each
            else:
                adam["state"].setdefault(int(names[0]), {})[names[1]] = each.clone()
        self.learner.load_state_dict(weights)
        self.optimiser.load_state_dict(adam)
