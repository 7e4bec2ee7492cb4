"""Where networks run."""

import torch


class NoGpuError(Exception):
    """CUDA was asked for and is absent."""


def choose_device(wanted: str) -> str:
    if wanted == "cpu":
        return "cpu"
    if wanted == "cuda" and not torch.cuda.is_available():
        raise NoGpuError("--device is cuda, but this task sees no GPU. Give it one, or pass cpu.")
    return "cuda" if torch.cuda.is_available() else "cpu"
