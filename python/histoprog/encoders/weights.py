"""An encoder's folder of weights: what it holds, and how it is fetched."""

import json
import pickle
import shutil
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import GatedRepoError, RemoteEntryNotFoundError, RepositoryNotFoundError
from safetensors import SafetensorError, safe_open

from histoprog.encoders.table import CONFIG, ENCODERS, WEIGHTS, EncoderRow, hub_name
from histoprog.errors import HistoprogError
from histoprog.formats.files import atomically

# An encoder's folder: config.json, which says what the network is, and model.safetensors.

Config = dict[str, Any]
_PREPROCESSOR = "preprocessor"
"""The key under which config.json takes in transformers' preprocessor_config.json."""
_OURS = "histoprog"


class WrongWeightsError(HistoprogError):
    """The message is for users."""


def read_config(folder: Path) -> Config:
    return dict(json.loads((folder / CONFIG).read_bytes()))


def write_config(folder: Path, config: Config) -> None:
    with atomically(folder / CONFIG) as draft:
        draft.write_text(json.dumps(config, indent=1), encoding="utf-8")


def write_row(folder: Path, row: EncoderRow) -> None:
    write_config(folder, {_OURS: row.model_dump(mode="json")})


def describe(encoder: str, config: Config) -> EncoderRow:
    """Return the table's row if the config fits it, and otherwise what the config itself says."""
    row = ENCODERS.get(encoder)
    if row and not _fits(row, config):
        source = f"Download {row.hub}" if row.hub else "Write the output of `histoprog convert-hpl`"
        raise WrongWeightsError(
            f"the files of --weights are not those of {encoder}. "
            f"{source} into it, or name their own --encoder."
        )
    if row and row.hub:
        return row
    try:
        if _OURS in config:
            return EncoderRow.model_validate(config[_OURS])
        return _of_transformers(config) if "model_type" in config else _of_timm(config)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise WrongWeightsError(
            f"the {CONFIG} of {encoder} describes no image model of timm, transformers or "
            f"histoprog (at {error}). `histoprog fetch-encoder` writes a folder that does."
        ) from None


def _fits(row: EncoderRow, config: Config) -> bool:
    if row.library == "hpl":
        return isinstance(own := config.get(_OURS), dict) and own.get("library") == "hpl"
    if row.library == "timm":
        return config.get("architecture") == row.architecture
    return config.get("hidden_size") == (row.width or 0) // (2 if row.pooling == "cls+mean" else 1)


def _of_timm(config: Config) -> EncoderRow:
    architecture, trained = config["architecture"], config.get("pretrained_cfg", config)
    side = trained["input_size"][-1]
    arguments = {"num_classes": config.get("num_classes", 0)}
    arguments |= {"img_size": side} if trained.get("fixed_input_size") else {}
    return EncoderRow(
        library="timm",
        architecture=architecture,
        arguments=arguments | config.get("model_args", {}),
        pooling="own",
        input_px=side,
        mean=trained["mean"],
        deviation=trained["std"],
    )


def _of_transformers(config: Config) -> EncoderRow:
    if _PREPROCESSOR not in config:
        raise WrongWeightsError(
            f"a transformers model's {CONFIG} does not say how it normalises pixels. Run "
            "`histoprog fetch-encoder local --source FOLDER --out DIR` on a folder that also has "
            "preprocessor_config.json, and pass DIR as --weights."
        )
    told = config[_PREPROCESSOR]
    side = told.get("do_center_crop") and told.get("crop_size") or told["size"]  # noqa: RUF021
    normalised = told.get("do_normalize", True)
    return EncoderRow(
        library="transformers",
        pooling="own",
        input_px=min(filter(None, side.values())) if isinstance(side, dict) else side,
        mean=told["image_mean"] if normalised else (0, 0, 0),
        deviation=told["image_std"] if normalised else (1, 1, 1),
    )


# Get an encoder's weights once, so that embedding tasks need no network.

_PICKLED = "pytorch_model.bin"
_PREPROCESSING = "preprocessor_config.json"


def fetch_weights(encoder: str, out: Path) -> None:
    if not (hub := hub_name(encoder)):
        raise WrongWeightsError(f"--encoder {encoder} has no download. Give it --weights DIR.")
    config = _download(hub, CONFIG)
    weights = _download(hub, WEIGHTS) or _download(hub, _PICKLED)
    if not (config and weights):
        raise WrongWeightsError(f"{hub} lacks {CONFIG}, or both {WEIGHTS} and {_PICKLED}.")
    preprocessing = _download(hub, _PREPROCESSING) if encoder.startswith("transformers:") else None
    _install(encoder, config, weights, preprocessing, out)


def copy_weights(encoder: str, folder: Path, out: Path) -> None:
    """Take them from a folder that holds what `fetch_weights` writes, or the hub's own files."""
    config, safe, pickled, preprocessing = (
        path if (path := folder / name).is_file() else None
        for name in (CONFIG, WEIGHTS, _PICKLED, _PREPROCESSING)
    )
    if not (config and (weights := safe or pickled)):
        raise WrongWeightsError(f"{folder} is no folder with {CONFIG} and {WEIGHTS}.")
    _install(encoder, config, weights, preprocessing, out)


def _download(hub: str, name: str) -> Path | None:
    try:
        return Path(hf_hub_download(hub, name))
    except RemoteEntryNotFoundError:
        return None
    except GatedRepoError:
        problem = (
            f"{hub} is gated. Ask for access at https://huggingface.co/{hub}. Once it is granted, "
            "run `hf auth login` or set HF_TOKEN, and start again."
        )
    except RepositoryNotFoundError:
        problem = f"Hugging Face has no {hub}. Check the name, or log in if it is private."
    except Exception as error:  # noqa: BLE001 (its text can quote the request, with the token)
        problem = (
            f"the weights of {hub} could not be fetched from Hugging Face "
            f"({type(error).__name__}). Without a network, run `histoprog fetch-encoder` elsewhere "
            "and pass its folder as --weights."
        )
    raise WrongWeightsError(problem)


def _install(
    encoder: str, config: Path, weights: Path, preprocessing: Path | None, out: Path
) -> None:
    try:
        told = dict(json.loads(config.read_bytes()))
        told |= {_PREPROCESSOR: json.loads(preprocessing.read_bytes())} if preprocessing else {}
        describe(encoder, told)
        with atomically(out / WEIGHTS) as draft:
            (_unpickle if weights.name == _PICKLED else shutil.copyfile)(weights, draft)
            safe_open(draft, "numpy")
    except (TypeError, ValueError, SafetensorError) as error:
        raise WrongWeightsError(
            f"the files of {encoder} are damaged ({error}). Download or copy them again."
        ) from None
    write_config(out, told)


def _unpickle(source: Path, target: Path) -> None:
    import torch
    from safetensors.torch import save_file

    try:
        state = torch.load(source, map_location="cpu", weights_only=True)
        tensors = {name: tensor.contiguous().clone() for name, tensor in state.items()}
    except (pickle.UnpicklingError, AttributeError, EOFError, RuntimeError):
        raise ValueError(f"{_PICKLED} holds something other than plain tensors") from None
    save_file(tensors, target, {"format": "pt"})
