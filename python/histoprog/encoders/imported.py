"""Take in embeddings that were made elsewhere."""

import errno
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from histoprog.artefacts.embeddings import BLOCK_ROWS, Block, Embeddings, EmbeddingsHeader, Origin
from histoprog.artefacts.files import open_hdf5
from histoprog.artefacts.status import SlideStatus

_SIZES = ("patch_size_level0", "patch_size", "target_magnification")


class _BadFeaturesError(Exception):
    """The message is for users."""


@dataclass
class _Found:
    features: Any
    """Anything that slices like a matrix, so that a large file can stay on disk."""
    coords: Any = None
    header: EmbeddingsHeader | None = None
    encoder: str | None = None
    side: int | None = None
    scale: str | None = None


def import_features(path: Path, mpp: float | None, out: Path) -> SlideStatus:
    """Write the file to `out` in our layout, or say why it cannot be used."""
    try:
        with _OPENERS[path.suffix.lower()](path) as found:
            if found.features.shape[:1] == (0,):
                return SlideStatus(status="excluded", reason="the file holds no tiles", mpp=mpp)
            _check(found)
            header = _header(found, mpp)
            embeddings = Embeddings.write(out, header, _blocks(found))
    except _BadFeaturesError as error:
        return SlideStatus(status="unreadable", reason=str(error), mpp=mpp)
    return SlideStatus(status="ok", mpp=header.slide_mpp, tiles=embeddings.tiles)


@contextmanager
def _blaming_the_file(*also: type[Exception]) -> Iterator[None]:
    """A failure of the system carries an error number, and must not pass for a bad file."""
    damage: tuple[type[Exception], ...] = (ValueError, EOFError, OSError, *also)
    try:
        yield
    except damage as error:
        if getattr(error, "errno", None) not in (None, errno.EINVAL) or "allocate" in str(error):
            raise
        raise _BadFeaturesError(
            "the file is damaged, or holds something other than plain arrays"
        ) from error


@contextmanager
def _open_hdf5(path: Path) -> Iterator[_Found]:
    with _blaming_the_file():
        file = open_hdf5(path)
    with file:
        if not isinstance(file.get("features"), h5py.Dataset):
            raise _BadFeaturesError(f'the file has no "features", only {", ".join(file) or "none"}')
        found = _Found(file["features"], file.get("coords"))
        with _blaming_the_file(TypeError):
            if "histoprog" in file.attrs:
                found.header = EmbeddingsHeader.from_hdf5(file)
            if "encoder" in found.features.attrs:
                found.encoder = str(np.asarray(found.features.attrs["encoder"]).astype(str))
            told = {} if found.coords is None else found.coords.attrs
            size = {name: float(np.ravel(told[name])[0]) for name in _SIZES if name in told}
            if "patch_size_level0" in size:
                found.side = round(size["patch_size_level0"])
            if {"patch_size", "target_magnification"} <= size.keys():
                found.scale = f"{size['patch_size']:g} px at {size['target_magnification']:g}x"
        yield found


@contextmanager
def _open_numpy(path: Path) -> Iterator[_Found]:
    with _blaming_the_file():
        features = np.lib.format.open_memmap(path, mode="r")
    yield _Found(features)


@contextmanager
def _open_torch(path: Path) -> Iterator[_Found]:
    import torch

    with _blaming_the_file(pickle.UnpicklingError, RuntimeError, IndexError, KeyError):
        stored = torch.load(path, map_location="cpu", weights_only=True)
    named = stored if isinstance(stored, dict) else {"features": stored}
    if not isinstance(features := named.get("features"), torch.Tensor):
        raise _BadFeaturesError('the file holds neither a tensor nor one named "features"')
    with _blaming_the_file(TypeError):
        coords = np.asarray(named["coords"], float) if "coords" in named else None
    yield _Found(features.detach().float().numpy(), coords)


_OPENERS = {".h5": _open_hdf5, ".hdf5": _open_hdf5, ".npy": _open_numpy, ".pt": _open_torch}


def _check(found: _Found) -> None:
    shape, kind = found.features.shape, found.features.dtype
    if len(shape) != 2 or not shape[1] or kind.kind not in "fiu":
        raise _BadFeaturesError(f"the features are {kind} of shape {shape}, not numbers in N × D")
    if found.coords is not None and getattr(found.coords, "shape", None) != (shape[0], 2):
        raise _BadFeaturesError(f"the coordinates are not an array of {shape[0]} × 2")


def _header(found: _Found, mpp: float | None) -> EmbeddingsHeader:
    origin = Origin(width=found.features.shape[1], encoder=found.encoder, scale=found.scale)
    header = found.header or EmbeddingsHeader(origin=origin, side=found.side)
    return header.model_copy(update={"slide_mpp": mpp or header.slide_mpp})


def _blocks(found: _Found) -> Iterator[Block]:
    for start in range(0, len(found.features), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        with _blaming_the_file(TypeError):
            features = np.asarray(found.features[rows], np.float32)
            coords = None if found.coords is None else np.rint(found.coords[rows]).astype(np.int64)
        if not np.isfinite(features).all():
            raise _BadFeaturesError("some features are NaN or infinite")
        yield features, coords
