"""Where networks run."""

from histoprog.errors import HistoprogError


def choose_device(wanted: str) -> str:
    if wanted == "cpu":
        return "cpu"
    import torch

    if wanted == "cuda" and not torch.cuda.is_available():
        raise HistoprogError(
            "--device is cuda, but this task sees no GPU. Give it one, or pass cpu."
        )
    return "cuda" if torch.cuda.is_available() else "cpu"


def has_fast_bfloat16() -> bool:
    """Whether the CPU has instructions for it."""
    import torch

    return any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))
