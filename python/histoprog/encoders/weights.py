"""An encoder's folder of weights: what it holds, and how it is fetched."""

import json
import pickle
import shutil
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import (
    GatedRepoError,
    RemoteEntryNotFoundError,
    RepositoryNotFoundError,
)
from safetensors import SafetensorError, safe_open

from histoprog.encoders.table import CONFIG, ENCODERS, WEIGHTS, EncoderRow, hub_name
from histoprog.errors import HistoprogError
from histoprog.formats.files import atomically

# An encoder's folder: config.json, which says what the network is, and model.safetensors.

Config = dict[str, Any]
_PREPROCESSOR = "preprocessor"
"""The key under which config.json takes in transformers' preprocessor_config.json."""
_OURS = "histoprog"
_FETCHED_AS = "histoprog_hub"
"""Several encoders share an architecture, and differ in how they take their pixels."""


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
        source = f"fetch-encoder {encoder}" if row.hub else "convert-hpl"
        raise WrongWeightsError(
            f"the files of --weights are not those of {encoder}. "
            f"Give it the folder that `histoprog {source}` writes, or name their own --encoder."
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
    if row.checkpoint or config.get(_FETCHED_AS, row.hub) != row.hub:
        return config.get(_FETCHED_AS) == row.hub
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
    _install(encoder, hub, partial(download, hub), out)


def copy_weights(encoder: str, folder: Path, out: Path) -> None:
    """Take them from a folder that holds what `fetch_weights` writes, or the hub's own files."""
    _install(encoder, folder, lambda name: path if (path := folder / name).is_file() else None, out)


def download(hub: str, name: str, revision: str | None = None) -> Path | None:
    """Return None if the model has no such file."""
    try:
        return Path(hf_hub_download(hub, name, revision=revision))
    except RemoteEntryNotFoundError:
        return None
    except Exception as error:  # noqa: BLE001 (its text can quote the request, with the token)
        problem = _why_not(hub, error)
    raise WrongWeightsError(problem)


def _why_not(hub: str, error: Exception) -> str:
    # The client reports a bare 403, which a token without the right gets, as a lost connection.
    refusal = error if hasattr(error, "response") else error.__cause__
    status = getattr(getattr(refusal, "response", None), "status_code", None)
    terms = (
        f"accept its terms at https://huggingface.co/{hub}. Once access is granted, set HF_TOKEN "
        "to a token that may read gated models, or run `hf auth login`, and start again."
    )
    offline = "run `histoprog fetch-encoder` elsewhere and pass its folder as --weights."
    gated = any(row.gated for row in ENCODERS.values() if row.hub == hub)
    if isinstance(error, GatedRepoError) or (gated and status in (401, 403)):
        return f"{hub} is gated, so {terms}"
    if isinstance(error, RepositoryNotFoundError):
        return f"Hugging Face has no {hub}. Check the name, or log in if it is private."
    if status in (401, 403):
        return (
            f"{hub} was refused (HTTP {status}). If it is gated, {terms} "
            f"If a proxy stands in the way, {offline}"
        )
    return (
        f"the weights of {hub} could not be fetched from Hugging Face ({type(error).__name__}). "
        f"Without a network, {offline}"
    )


def _install(encoder: str, source: object, find: Callable[[str], Path | None], out: Path) -> None:
    """`find` gives a file of the source by its name, if it has one."""
    row = ENCODERS.get(encoder)
    checkpoint = row.checkpoint if row else None
    weights = find(checkpoint) if checkpoint else None
    config = None if weights else find(CONFIG)
    weights = weights or (config and (find(WEIGHTS) or find(_PICKLED)))
    if not weights:
        wanted = checkpoint or f"{CONFIG}, or both {WEIGHTS} and {_PICKLED}"
        raise WrongWeightsError(f"{source} lacks {wanted}.")
    preprocessing = None if row or encoder.startswith("timm:") else find(_PREPROCESSING)
    stamp = {_FETCHED_AS: row.hub} if row and row.hub else {}
    try:
        told = dict(json.loads(config.read_bytes())) if config else stamp
        told |= {_PREPROCESSOR: json.loads(preprocessing.read_bytes())} if preprocessing else {}
        describe(encoder, told)
        with atomically(out / WEIGHTS) as draft:
            (shutil.copyfile if weights.name == WEIGHTS else _unpickle)(weights, draft)
            safe_open(draft, "numpy")
    except (TypeError, ValueError, SafetensorError) as error:
        raise WrongWeightsError(
            f"the files of {encoder} are damaged ({error}). Download or copy them again."
        ) from None
    write_config(out, told | stamp)


def _unpickle(source: Path, target: Path) -> None:
    """The tensors pass from one file to the other, so a ViT-g needs no more memory than a ViT-S."""
    import torch
    from safetensors.torch import save_file

    tensors, taken = {}, set()
    try:
        state = torch.load(source, "cpu", weights_only=True, mmap=zipfile.is_zipfile(source))
        for name, tensor in state.get("state_dict", state).items():
            # safetensors refuses two that share their memory.
            place = tensor.untyped_storage().data_ptr()
            tensors[name] = (tensor.clone() if place in taken else tensor).contiguous()
            taken.add(place)
    except (pickle.UnpicklingError, AttributeError, EOFError, RuntimeError):
        raise ValueError(f"{source.name} holds something other than plain tensors") from None
    save_file(tensors, target, {"format": "pt"})
