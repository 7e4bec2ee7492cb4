"""All that training needs to go on after a kill, in one safetensors file."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from obstore.store import from_url
from safetensors import SafetensorError
from safetensors.torch import load, save

from histoprog.errors import HistoprogError
from histoprog.formats.files import atomically


class TrainingError(HistoprogError):
    """The message is for users."""


class CheckpointFile:
    """In a folder, or under a bucket's address such as s3://bucket/work/checkpoints."""

    def __init__(self, folder: str | Path, digest: str) -> None:
        self.folder, self.name = folder, f"{digest[:32]}.safetensors"
        self._bucket = from_url(str(folder)) if "://" in str(folder) else None
        self._path = Path(folder, self.name)

    def read(self) -> bytes | None:
        with suppress(FileNotFoundError):
            if self._bucket:
                return bytes(self._bucket.get(self.name).bytes())
            return self._path.read_bytes()
        return None

    def write(self, content: bytes) -> None:
        if self._bucket:
            self._bucket.put(self.name, content, use_multipart=False)
            return
        with atomically(self._path) as draft, draft.open("wb") as file:
            file.write(content)
            # A pre-empted machine may lose what is still in its cache.
            file.flush()
            os.fsync(file)

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            self._bucket.delete(self.name) if self._bucket else self._path.unlink()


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

    def save(self, file: CheckpointFile) -> None:
        tensors = {f"learner/{name}": each for name, each in self.learner.state_dict().items()}
        for number, slots in self.optimiser.state_dict()["state"].items():
            tensors |= {f"adam/{number}/{name}": each for name, each in slots.items()}
        tensors["losses"] = torch.tensor(self.losses, dtype=torch.float64)
        scaler = json.dumps(self.scaler.state_dict()).encode()
        tensors["scaler"] = torch.tensor(list(scaler), dtype=torch.uint8)
        file.write(save({name: each.cpu().contiguous() for name, each in tensors.items()}))

    def restore(self, file: CheckpointFile) -> None:
        """If anything was saved there."""
        if (content := file.read()) is None:
            return
        try:
            tensors = load(content)
        except SafetensorError as error:
            raise TrainingError(
                f"{file.folder}/{file.name} is damaged ({error}). Delete it to start anew."
            ) from None
        self.scaler.load_state_dict(json.loads(bytes(tensors.pop("scaler").tolist())))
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
