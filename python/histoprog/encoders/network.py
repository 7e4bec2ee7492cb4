"""Build an encoder's network, give it its weights, and pool its output."""

import re
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from histoprog.encoders.hpl import HplNetwork
from histoprog.encoders.table import WEIGHTS, EncoderRow, Pooling
from histoprog.encoders.weights import Config, WrongWeightsError, read_config

# Through these a config can name code, or other files, for transformers to fetch and load.
_NEVER_FOLLOWED = ("_implementation", "auto_map", "quantization_config", "transformers_weights")


class Backbone(nn.Module):
    """From normalised pixels to embeddings."""

    def __init__(self, row: EncoderRow, network: Any) -> None:
        super().__init__()
        self.library = row.library
        self.pooling: Pooling = row.pooling
        if row.library == "timm" and row.pooling != "attention":
            network.reset_classifier(0)
        if row.library == "transformers":
            network = getattr(network, "vision_model", network)
            names = {name.rpartition(".")[2] for name, _ in network.named_parameters()}
            if row.pooling == "own" and "cls_token" in names:
                self.pooling = "cls"
        for stage in row.cut.split(",") if row.cut else ():
            setattr(network, stage, nn.Identity())
        self.network: Any = network

    def forward(self, pixels: Tensor) -> Any:
        whole = self.pooling in ("average", "attention", "own")
        if self.library == "transformers":
            output = self.network(pixel_values=pixels)
            if whole:
                return output.pooler_output.flatten(1)
            tokens = output.last_hidden_state
            first_patch = 1 + getattr(self.network.config, "num_register_tokens", 0)
        elif whole:
            return self.network(pixels)
        else:
            tokens = self.network.forward_features(pixels)
            first_patch = self.network.num_prefix_tokens
        if self.pooling == "cls":
            return tokens[:, 0]
        return torch.cat([tokens[:, 0], tokens[:, first_patch:].mean(1)], 1)


def untrained(row: EncoderRow) -> Any:
    """Build HPL's network or one of timm's."""
    if row.library == "hpl":
        return HplNetwork()
    import timm

    from histoprog.encoders.layers import CONCHES, ConvolutionalStem

    if row.architecture in CONCHES:
        return CONCHES[row.architecture](**row.arguments)
    if not timm.is_model(row.architecture):
        raise WrongWeightsError(f'timm {timm.__version__} has no model "{row.architecture}".')
    arguments = dict(row.arguments)
    if arguments.get("mlp_layer") == "SwiGLUPacked":
        arguments["mlp_layer"] = timm.layers.SwiGLUPacked
    if arguments.get("embed_layer") == "ConvolutionalStem":
        arguments["embed_layer"] = ConvolutionalStem
    return timm.create_model(row.architecture, pretrained=False, checkpoint_path=None, **arguments)


def load_network(row: EncoderRow, folder: Path, device: str) -> Backbone:
    if row.library == "transformers":
        return _from_transformers(row, folder)
    # A CPU takes half a minute to draw the random weights that a ViT-g starts from.
    with torch.device(device):
        network = untrained(row)
    try:
        state = load_file(folder / WEIGHTS)
        state = _adapted(row, state, network) if row.checkpoint else state
        # A copy beside the file's own pages would double a CPU's memory.
        network.load_state_dict(state, assign=device == "cpu")
    except KeyError as error:
        raise _misfit(f"it lacks {error}") from None
    except RuntimeError as error:
        raise _misfit(str(error).splitlines()[-1].strip()[:200]) from None
    return Backbone(row, network.float())


def _adapted(row: EncoderRow, state: dict[str, Tensor], network: Any) -> dict[str, Tensor]:
    """A checkpoint as its makers saved it, in the network's layout and less its other towers."""
    from timm.models.vision_transformer import checkpoint_filter_fn

    for old, new in row.renamed.items():
        state = {re.sub(f"^{re.escape(old)}", new, name): each for name, each in state.items()}
    conch = row.pooling == "attention"
    state = network.adapted(state) if conch else checkpoint_filter_fn(state, network)
    parts = {name.partition(".")[0] for name in network.state_dict()}
    return {name: each for name, each in state.items() if name.partition(".")[0] in parts}


def _from_transformers(row: EncoderRow, folder: Path) -> Backbone:
    from transformers import AutoConfig, AutoModel

    told = _without_code(read_config(folder))
    told |= {"model_type": row.architecture} if row.architecture else {}
    try:
        config = AutoConfig.for_model(**told)
    except ValueError:
        raise WrongWeightsError(
            f'transformers has no model "{told["model_type"]}" of its own, and code from the hub '
            'is never run. Embed the slides with its makers\' tools, and give "features".'
        ) from None
    network, loading = AutoModel.from_pretrained(
        folder,
        config=config,
        dtype=torch.float32,
        local_files_only=True,
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
    )
    backbone = Backbone(row, network)
    # transformers fills in what is absent at random. A class token needs no pooler.
    unused = () if backbone.pooling == "own" else ("pooler.",)
    if absent := sorted(key for key in loading["missing_keys"] if not key.startswith(unused)):
        raise _misfit(f"it lacks {absent[0]}")
    # A model with code of its own may pass for a plain DINOv2, which would ignore its registers.
    if ignored := sorted(key for key in loading["unexpected_keys"] if "register" in key):
        raise _misfit(f'a "{told["model_type"]}" would ignore {ignored[0]}')
    return backbone


def _without_code(config: Config) -> Config:
    return {
        key: _without_code(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not any(word in key for word in _NEVER_FOLLOWED)
    }


def _misfit(detail: str) -> WrongWeightsError:
    return WrongWeightsError(
        f"{WEIGHTS} does not fit the network ({detail}). Check --encoder and --weights."
    )


def prepare(rgb: torch.Tensor, row: EncoderRow) -> torch.Tensor:
    """Turn N × 3 × H × W levels from 0 to 255 into what the row's network takes."""
    # Made on a GPU directly, it would wait for all the work that is queued there.
    levels = torch.tensor([row.mean, row.deviation]).to(rgb.device, non_blocking=True)
    mean, deviation = 255 * levels.view(2, 3, 1, 1)
    pixels: torch.Tensor = (rgb - mean) / deviation
    side, margin = row.input_px + 2 * row.margin_px, row.margin_px
    if pixels.shape[-1] != side:
        pixels = functional.interpolate(pixels, (side, side), mode=row.resampling, antialias=True)
    pixels = pixels[..., margin : side - margin, margin : side - margin]
    return pixels.flip(1) if row.channels == "bgr" else pixels
