"""The encoder of a study that names none. It follows the hardware, and then stays."""

from collections.abc import Sequence

from histoprog.devices import has_gpu
from histoprog.encoders.table import ENCODERS

ON_A_GPU = "midnight"
"""The best pathology encoder that needs no login and allows any use."""
ON_A_CPU = "dinov2-small"


def default_encoder(device: str, earlier: Sequence[str]) -> tuple[str, str]:
    """Return it, and a line that says why. `earlier` are those of the study's earlier runs."""
    if kept := next((name for name in earlier if name in (ON_A_CPU, ON_A_GPU)), None):
        name, why = kept, "as in this study's earlier run; --encoder chooses another"
    elif has_gpu(device):
        name, why = ON_A_GPU, "the default on a GPU"
    else:
        name, why = ON_A_CPU, "the default without a GPU"
    return name, f"The encoder is {name}, {why}." + (_cost() if name == ON_A_CPU else "")


def _cost() -> str:
    usual, better = ENCODERS[ON_A_CPU], ENCODERS[ON_A_GPU]
    slower = round((better.gmacs or 0) / (usual.gmacs or 1), -1)
    finer = (usual.tile_px * usual.tile_mpp / (better.tile_px * better.tile_mpp)) ** 2
    return (
        f" It never saw tissue; {ON_A_GPU} did, but takes over {slower:.0f} times as long for "
        f"each of up to {finer:.0f} times as many tiles (`histoprog check --encoder {ON_A_GPU}` "
        "gives the hours)."
    )
