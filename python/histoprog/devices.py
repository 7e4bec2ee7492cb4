"""Where networks run."""

import os
import re
import shutil
import subprocess

from histoprog.errors import HistoprogError

_NONE_VISIBLE = ("", "-1", "NoDevFiles")
_OTHER_BUILDS = (
    "A V100 or a driver below 580 needs torch for CUDA 12.6 (`make setup TORCH=cu126`, or the "
    "image of `make image`), and a Blackwell needs CUDA 13 (`make image BUILD=cu130`). "
    "In containers, --gpu_container names the image for GPU tasks."
)


def has_gpu(wanted: str) -> bool:
    """Whether tasks with this `--device` have a GPU. It does not load torch.

    Planning can ask too, since Nextflow turns `auto` into `cpu` for tasks that run elsewhere.
    """
    return wanted == "cuda" or (wanted == "auto" and bool(_first_gpu()))


def choose_device(wanted: str) -> str:
    """A GPU that cannot be used is an error, since a CPU would take a hundred times as long."""
    if wanted == "cpu":
        return "cpu"
    import torch

    gpu = _first_gpu()
    if not gpu and not torch.cuda.is_available():
        if wanted == "auto":
            return "cpu"
        raise HistoprogError(
            "--device is cuda, but this task sees no GPU. Give it one, or pass cpu."
        )
    try:
        # A build without kernels for this GPU still calls it available.
        torch.ones(1, device="cuda").add(1).item()
    except (AssertionError, RuntimeError) as error:
        raise HistoprogError(
            f"torch {torch.__version__} cannot use this machine's GPU ({gpu or 'unnamed'}): "
            f"{str(error).strip().splitlines()[0]}\n{_OTHER_BUILDS} Or pass --device cpu."
        ) from error
    return "cuda"


def has_fast_bfloat16() -> bool:
    """Whether the CPU has instructions for it."""
    import torch

    return any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))


def _first_gpu() -> str:
    """As the driver describes it, or nothing. subworkflows/site.nf counts GPUs in the same way."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in _NONE_VISIBLE or not shutil.which("nvidia-smi"):
        return ""
    said = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    # A driver that was updated without a restart lists nothing, but its GPU is there.
    found = re.search(r"^GPU \d+: [^(\n]*|Driver/library version mismatch", said.stdout, re.M)
    return found[0].strip() if found else ""
