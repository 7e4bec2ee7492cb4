"""Get an encoder's weights once, so that embedding tasks need no network."""

import json
import pickle
import shutil
from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import GatedRepoError, RemoteEntryNotFoundError, RepositoryNotFoundError
from safetensors import SafetensorError, safe_open

from histoprog.artefacts.files import atomically
from histoprog.encoders.folder import PREPROCESSOR, WrongWeightsError, describe, write_config
from histoprog.encoders.table import CONFIG, WEIGHTS, hub_name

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
        told |= {PREPROCESSOR: json.loads(preprocessing.read_bytes())} if preprocessing else {}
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
