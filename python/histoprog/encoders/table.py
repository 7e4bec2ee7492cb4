"""The table of encoders."""

from dataclasses import dataclass
from typing import Literal

Rgb = tuple[float, float, float]
WEIGHTS = "model.safetensors"
CONFIG = "config.json"


@dataclass(frozen=True)
class EncoderRow:
    hub: str
    library: Literal["timm", "transformers"]
    pooling: Literal["cls", "average"]
    width: int
    input_px: int = 224
    mean: Rgb = (0.485, 0.456, 0.406)
    deviation: Rgb = (0.229, 0.224, 0.225)


ENCODERS = {
    "dinov2-small": EncoderRow("facebook/dinov2-small", "transformers", "cls", 384),
    "resnet18": EncoderRow("timm/resnet18.a1_in1k", "timm", "average", 512),
}
