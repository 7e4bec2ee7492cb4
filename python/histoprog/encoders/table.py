"""The table of encoders."""

import re
from typing import Any, Literal

from histoprog.formats.files import Record

Rgb = tuple[float, float, float]
Pooling = Literal["cls", "cls+mean", "average", "attention", "own"]
WEIGHTS = "model.safetensors"
CONFIG = "config.json"
LOCAL = "local"
_ON_THE_HUB = re.compile(r"(timm|transformers):(\w[\w.-]*(?:/\w[\w.-]*)?)", re.ASCII)


class EncoderRow(Record):
    library: Literal["timm", "transformers", "hpl"]
    hub: str | None = None
    checkpoint: str | None = None
    """The file of weights, where the hub has no config.json to go with it."""
    licence: str = ""
    gated: bool = False
    architecture: str = ""
    arguments: dict[str, Any] = {}
    """With the architecture, what timm builds. transformers builds what config.json says.

    There the architecture, if given, is the model of its own that stands in for the makers' code.
    """
    renamed: dict[str, str] = {}
    """Beginnings of the checkpoint's names, and what they are in the network."""
    cut: str | None = None
    """The last stages, to leave out, with commas between them."""
    pooling: Pooling = "cls"
    width: int | None = None
    gmacs: float | None = None
    """Billions of multiplications and additions for one tile."""
    input_px: int = 224
    resampling: Literal["bilinear", "bicubic"] = "bilinear"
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
_HALF = {"mean": (0.5, 0.5, 0.5), "deviation": (0.5, 0.5, 0.5)}
_OPTIMUS = {"mean": (0.707223, 0.578729, 0.703617), "deviation": (0.211883, 0.230117, 0.177517)}
_HIBOU = {"mean": (0.7068, 0.5755, 0.722), "deviation": (0.195, 0.2316, 0.1816)}


def _kaiko(architecture: str, width: int, gmacs: float) -> EncoderRow:
    return EncoderRow(
        library="timm",
        hub=f"1aurent/{architecture}.kaiko_ai_towards_large_pathology_fms",
        licence="Kaiko, non-commercial",
        architecture=architecture,
        arguments={"num_classes": 0, "dynamic_img_size": True},
        width=width,
        gmacs=gmacs,
        tile_px=256,
        **_HALF,
    )


def _lunit(architecture: str, gmacs: float) -> EncoderRow:
    return EncoderRow(
        library="timm",
        hub=f"1aurent/{architecture}.lunit_dino",
        licence="Lunit, non-commercial",
        architecture=architecture,
        arguments={"num_classes": 0},
        width=384,
        gmacs=gmacs,
        # The makers' own. The copy on the hub gives ImageNet's.
        mean=(0.70322989, 0.53606487, 0.66096631),
        deviation=(0.21716536, 0.26081574, 0.20723464),
    )


# fmt: off
ENCODERS = {
    "dinov2-small": EncoderRow(
        library="transformers", hub="facebook/dinov2-small", licence="Apache-2.0", width=384,
        gmacs=6.1, tile_mpp=1.8, gpu_precision="float16",
    ),
    "resnet18": EncoderRow(
        library="timm", hub="timm/resnet18.a1_in1k", licence="Apache-2.0", width=512,
        architecture="resnet18", pooling="average", gmacs=1.8, tile_mpp=1.8,
        gpu_precision="float16",
    ),
    "resnet18-texture": EncoderRow(
        library="timm", hub="timm/resnet18.a1_in1k", licence="Apache-2.0", width=128,
        architecture="resnet18", cut="layer3,layer4", pooling="average", gmacs=0.08, input_px=64,
        tile_mpp=1.0, tile_px=64,
    ),
    "resnet50-clam": EncoderRow(
        library="timm", hub="timm/resnet50.tv_in1k", licence="BSD-3-Clause", width=1024,
        architecture="resnet50", cut="layer4", pooling="average", gmacs=3.3, tile_px=256,
    ),
    "hpl": EncoderRow(
        library="hpl", licence="that of your weights", width=128, pooling="own",
        mean=(0, 0, 0), deviation=(1, 1, 1), gmacs=2.9, tile_mpp=1.8,
    ),
    "phikon": EncoderRow(
        library="transformers", hub="owkin/phikon", licence=_OWKIN, width=768, gmacs=18,
    ),
    "phikon-v2": EncoderRow(
        library="transformers", hub="owkin/phikon-v2", licence=_OWKIN, width=1024, gmacs=62,
    ),
    "midnight": EncoderRow(
        library="transformers", hub="kaiko-ai/midnight", licence="MIT", width=3072,
        pooling="cls+mean", gmacs=299, gpu_precision="float16", **_HALF,
    ),
    "uni": EncoderRow(
        library="timm", hub="MahmoodLab/UNI", licence=_NON_COMMERCIAL, gated=True, width=1024,
        architecture="vit_large_patch16_224", arguments=_VIT, gmacs=62, tile_px=256,
        gpu_precision="float16",
    ),
    "uni2-h": EncoderRow(
        library="timm", hub="MahmoodLab/UNI2-h", licence=_NON_COMMERCIAL, gated=True, width=1536,
        architecture="vit_giant_patch14_224", gmacs=185, tile_px=256,
        arguments=_SWIGLU | _GIANT | {"depth": 24, "reg_tokens": 8, "no_embed_class": True},
        gpu_precision="bfloat16",
    ),
    "virchow": EncoderRow(
        library="timm", hub="paige-ai/Virchow", licence="Apache-2.0", gated=True, width=2560,
        architecture="vit_huge_patch14_224", arguments=_VIRCHOW, pooling="cls+mean", gmacs=167,
        gpu_precision="float16",
    ),
    "virchow2": EncoderRow(
        library="timm", hub="paige-ai/Virchow2", licence=_NON_COMMERCIAL, gated=True, width=2560,
        architecture="vit_huge_patch14_224", arguments=_VIRCHOW | {"reg_tokens": 4},
        pooling="cls+mean", gmacs=170, gpu_precision="float16",
    ),
    "h-optimus-0": EncoderRow(
        library="timm", hub="bioptimus/H-optimus-0", licence="Apache-2.0", gated=True, width=1536,
        architecture="vit_giant_patch14_reg4_dinov2", arguments=_VIT, gmacs=304,
        gpu_precision="float16", **_OPTIMUS,
    ),
    "h-optimus-1": EncoderRow(
        library="timm", hub="bioptimus/H-optimus-1", licence=_NON_COMMERCIAL, gated=True,
        width=1536, architecture="vit_giant_patch14_reg4_dinov2", arguments=_VIT, gmacs=304,
        gpu_precision="float16", **_OPTIMUS,
    ),
    "h0-mini": EncoderRow(
        library="timm", hub="bioptimus/H0-mini", licence=_NON_COMMERCIAL, gated=True, width=768,
        architecture="vit_base_patch14_reg4_dinov2", arguments=_SWIGLU | {"mlp_ratio": 5.33334},
        gmacs=24, gpu_precision="float16", **_OPTIMUS,
    ),
    "gigapath": EncoderRow(
        library="timm", hub="prov-gigapath/prov-gigapath", licence="the makers' conditions",
        gated=True, width=1536, architecture="vit_giant_patch14_dinov2",
        arguments=_VIT | _GIANT | {"patch_size": 16, "depth": 40}, margin_px=16, tile_px=256,
        gmacs=228, gpu_precision="float16",
    ),
    "conch": EncoderRow(
        library="timm", hub="MahmoodLab/CONCH", checkpoint="pytorch_model.bin",
        licence=_NON_COMMERCIAL, gated=True, width=512, architecture="conch",
        renamed={"module.": "", "visual.": ""}, pooling="attention", gmacs=79, input_px=448,
        resampling="bicubic", tile_px=512,
        mean=(0.48145466, 0.4578275, 0.40821073), deviation=(0.26862954, 0.26130258, 0.27577711),
    ),
    "conch-v1.5": EncoderRow(
        library="timm", hub="MahmoodLab/conchv1_5", checkpoint="pytorch_model_vision.bin",
        licence=_NON_COMMERCIAL, gated=True, width=768, architecture="conch_v1_5",
        arguments={"init_values": 1.0}, pooling="attention", gmacs=269, input_px=448, tile_px=512,
        gpu_precision="float16",
    ),
    "musk": EncoderRow(
        library="timm", hub="xiangjx/musk", checkpoint=WEIGHTS, licence=_NON_COMMERCIAL, gated=True,
        width=1024, architecture="beit3_large_patch16_224",
        arguments={"img_size": 384, "global_pool": "token", "num_classes": 0},
        renamed={"beit3.encoder.layer_norm.A.": "norm."}, gmacs=191, input_px=384, tile_px=384,
        gpu_precision="float16", **_HALF,
    ),
    "hibou-b": EncoderRow(
        library="transformers", hub="histai/hibou-b", licence="Apache-2.0", gated=True, width=768,
        architecture="dinov2_with_registers", gmacs=24, **_HIBOU,
    ),
    "hibou-l": EncoderRow(
        library="transformers", hub="histai/hibou-L", licence="Apache-2.0", gated=True, width=1024,
        architecture="dinov2_with_registers", gmacs=82, **_HIBOU,
    ),
    "openmidnight": EncoderRow(
        library="timm", hub="SophontAI/OpenMidnight", checkpoint="teacher_checkpoint_load.pt",
        licence="Apache-2.0", gated=True, width=1536, architecture="vit_giant_patch14_reg4_dinov2",
        arguments=_VIT, gmacs=304,
    ),
    "gpfm": EncoderRow(
        library="timm", hub="majiabo/GPFM", checkpoint="GPFM.pth", licence=_NON_COMMERCIAL,
        width=1024, architecture="vit_large_patch14_dinov2", arguments=_VIT, gmacs=81,
    ),
    "kaiko-s16": _kaiko("vit_small_patch16_224", 384, 4.6),
    "kaiko-s8": _kaiko("vit_small_patch8_224", 384, 22),
    "kaiko-b16": _kaiko("vit_base_patch16_224", 768, 18),
    "kaiko-b8": _kaiko("vit_base_patch8_224", 768, 78),
    "kaiko-l14": _kaiko("vit_large_patch14_reg4_dinov2", 1024, 82),
    "lunit-s16": _lunit("vit_small_patch16_224", 4.6),
    "lunit-s8": _lunit("vit_small_patch8_224", 22),
    "ctranspath": EncoderRow(
        library="timm", hub="1aurent/swin_tiny_patch4_window7_224.CTransPath",
        licence="GPL-3.0, non-commercial", width=768, architecture="swin_tiny_patch4_window7_224",
        arguments={"embed_layer": "ConvolutionalStem", "num_classes": 0}, pooling="average",
        gmacs=4.5, tile_mpp=1.0, tile_px=256,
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
