"""The table of encoders."""

import re
from typing import Any, Literal

from histoprog.formats.files import Record

Rgb = tuple[float, float, float]
Pooling = Literal["cls", "cls+mean", "average", "own"]
WEIGHTS = "model.safetensors"
CONFIG = "config.json"
LOCAL = "local"
_ON_THE_HUB = re.compile(r"(timm|transformers):(\w[\w.-]*(?:/\w[\w.-]*)?)", re.ASCII)


class EncoderRow(Record):
    library: Literal["timm", "transformers", "hpl"]
    hub: str | None = None
    licence: str = ""
    gated: bool = False
    architecture: str = ""
    arguments: dict[str, Any] = {}
    """With the architecture, what timm builds. transformers builds what config.json says."""
    cut: str | None = None
    """A last stage to leave out."""
    pooling: Pooling = "cls"
    width: int | None = None
    input_px: int = 224
    margin_px: int = 0
    """Cropped from each edge, of a tile that was resized to hold it."""
    mean: Rgb = (0.485, 0.456, 0.406)
    deviation: Rgb = (0.229, 0.224, 0.225)
    channels: Literal["rgb", "bgr"] = "rgb"
    gpu_precision: Literal["float32", "bfloat16", "float16"] = "float32"
    """16 bits only where its makers use them, or where they were measured here."""
    tile_mpp: float = 0.5
    tile_px: int = 224

    @property
    def normalisation(self) -> str:
        """All that is done to a tile's pixels, in words."""
        text = f"mean {self.mean}, deviation {self.deviation}"
        text += f", {self.input_px} px" if self.input_px != 224 else ""
        text += f", less a margin of {self.margin_px} px" if self.margin_px else ""
        return text + (", BGR" if self.channels == "bgr" else "")


_NON_COMMERCIAL, _OWKIN = "CC BY-NC-ND 4.0", "Owkin, non-commercial"
_VIT = {"img_size": 224, "init_values": 1e-5, "num_classes": 0}
_SWIGLU = _VIT | {"mlp_layer": "SwiGLUPacked", "act_layer": "silu"}
_VIRCHOW = _SWIGLU | {"mlp_ratio": 5.3375, "global_pool": ""}
_GIANT = {"embed_dim": 1536, "num_heads": 24, "mlp_ratio": 5.33334}

# fmt: off
ENCODERS = {
    "dinov2-small": EncoderRow(
        library="transformers", hub="facebook/dinov2-small", licence="Apache-2.0", width=384,
        tile_mpp=1.8, gpu_precision="float16",
    ),
    "resnet18": EncoderRow(
        library="timm", hub="timm/resnet18.a1_in1k", licence="Apache-2.0", width=512,
        architecture="resnet18", pooling="average", tile_mpp=1.8, gpu_precision="float16",
    ),
    "resnet50-clam": EncoderRow(
        library="timm", hub="timm/resnet50.tv_in1k", licence="BSD-3-Clause", width=1024,
        architecture="resnet50", cut="layer4", pooling="average", tile_px=256,
    ),
    "hpl": EncoderRow(
        library="hpl", licence="that of your weights", width=128, pooling="own",
        mean=(0, 0, 0), deviation=(1, 1, 1), tile_mpp=1.8,
    ),
    "phikon": EncoderRow(library="transformers", hub="owkin/phikon", licence=_OWKIN, width=768),
    "phikon-v2": EncoderRow(
        library="transformers", hub="owkin/phikon-v2", licence=_OWKIN, width=1024,
    ),
    "midnight": EncoderRow(
        library="transformers", hub="kaiko-ai/midnight", licence="MIT", width=3072,
        pooling="cls+mean", mean=(0.5, 0.5, 0.5), deviation=(0.5, 0.5, 0.5),
        gpu_precision="float16",
    ),
    "uni": EncoderRow(
        library="timm", hub="MahmoodLab/UNI", licence=_NON_COMMERCIAL, gated=True, width=1024,
        architecture="vit_large_patch16_224", arguments=_VIT, tile_px=256, gpu_precision="float16",
    ),
    "uni2-h": EncoderRow(
        library="timm", hub="MahmoodLab/UNI2-h", licence=_NON_COMMERCIAL, gated=True, width=1536,
        architecture="vit_giant_patch14_224", tile_px=256,
        arguments=_SWIGLU | _GIANT | {"depth": 24, "reg_tokens": 8, "no_embed_class": True},
        gpu_precision="bfloat16",
    ),
    "virchow": EncoderRow(
        library="timm", hub="paige-ai/Virchow", licence="Apache-2.0", gated=True, width=2560,
        architecture="vit_huge_patch14_224", arguments=_VIRCHOW, pooling="cls+mean",
        gpu_precision="float16",
    ),
    "virchow2": EncoderRow(
        library="timm", hub="paige-ai/Virchow2", licence=_NON_COMMERCIAL, gated=True, width=2560,
        architecture="vit_huge_patch14_224", arguments=_VIRCHOW | {"reg_tokens": 4},
        pooling="cls+mean", gpu_precision="float16",
    ),
    "h-optimus-0": EncoderRow(
        library="timm", hub="bioptimus/H-optimus-0", licence="Apache-2.0", gated=True, width=1536,
        architecture="vit_giant_patch14_reg4_dinov2", arguments=_VIT,
        mean=(0.707223, 0.578729, 0.703617), deviation=(0.211883, 0.230117, 0.177517),
        gpu_precision="float16",
    ),
    "gigapath": EncoderRow(
        library="timm", hub="prov-gigapath/prov-gigapath", licence="the makers' conditions",
        gated=True, width=1536, architecture="vit_giant_patch14_dinov2",
        arguments=_VIT | _GIANT | {"patch_size": 16, "depth": 40}, margin_px=16, tile_px=256,
        gpu_precision="float16",
    ),
}
# fmt: on


def recommended_scale(encoder: str) -> dict[str, float]:
    """Return a row's `tile_mpp` and `tile_px`, or nothing for an encoder outside the table.

    A value that names no encoder raises ValueError.
    """
    if row := ENCODERS.get(encoder):
        return {"tile_mpp": row.tile_mpp, "tile_px": row.tile_px}
    if encoder == LOCAL or _ON_THE_HUB.fullmatch(encoder):
        return {}
    raise ValueError(
        f"choose from {', '.join(ENCODERS)}, or give timm:NAME, transformers:NAME or {LOCAL}"
    )


def hub_name(encoder: str) -> str | None:
    """There is none where the weights can only come from a folder."""
    if named := _ON_THE_HUB.fullmatch(encoder):
        library, name = named.groups()
        return f"timm/{name}" if library == "timm" and "/" not in name else name
    return ENCODERS[encoder].hub if encoder in ENCODERS else None
