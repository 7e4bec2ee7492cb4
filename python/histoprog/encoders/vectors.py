"""A slide's one vector, in the files that slide-level encoders leave."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from histoprog.encoders.imported import (
    MOST_WIDTH,
    BadFeaturesError,
    as_array,
    blaming_the_file,
    load_arrays,
)
from histoprog.formats.arrays import Floats
from histoprog.formats.embeddings import Origin
from histoprog.formats.files import atomically, open_hdf5, writing_hdf5

_NAMES = ("features", "feats", "last_layer_embed", "image_embedding")
"""As TRIDENT, STAMP, GigaPath and PRISM call it. CHIEF and TITAN give a bare tensor."""
_TRIDENTS_FOLDER = re.compile(r"slide_features_([\w-]+)/?$")


def read_vector(path: Path) -> tuple[Floats, Origin]:
    """Raises BadFeaturesError."""
    read = {".npy": _of_numpy, ".pt": _of_torch}.get(path.suffix.lower(), _of_hdf5)
    with blaming_the_file(RuntimeError, TypeError, LookupError):
        vector, encoder = read(path)
    if not np.isfinite(vector).all():
        raise BadFeaturesError("some of its numbers are NaN or infinite")
    if not np.ptp(vector):
        raise BadFeaturesError("it is zeros, or one value repeated. Encode the slide again")
    return vector, Origin(width=len(vector), encoder=encoder)


def write_vector(path: Path, vector: Floats, encoder: str) -> None:
    with atomically(path) as draft, writing_hdf5(draft, "w") as file:
        file["features"], file.attrs["encoder"] = vector, encoder


def _of_numpy(path: Path) -> tuple[Floats, None]:
    return _flat(np.lib.format.open_memmap(path, mode="r")), None


def _of_torch(path: Path) -> tuple[Floats, None]:
    return _flat(as_array(_named(load_arrays(path)))), None


def _of_hdf5(path: Path) -> tuple[Floats, str | None]:
    with open_hdf5(path) as file:
        # TRIDENT names the encoder only by the folder that it saved to.
        folder = _TRIDENTS_FOLDER.search(str(_named(file).attrs.get("savetodir")))
        encoder = file.attrs.get("encoder", folder and folder[1])
        return _flat(_named(file)), None if encoder is None else str(encoder)


def _named(holder: Any) -> Any:
    if not (names := [name for name in _NAMES if name in holder]):
        raise BadFeaturesError(f"the file has nothing named {', '.join(_NAMES)}")
    return holder[names[0]]


def _flat(stored: Any) -> Floats:
    """The shape is judged before anything is read."""
    shape = getattr(stored, "shape", None) or (0,)
    if 0 in shape:
        raise BadFeaturesError("the file holds no vector, as for a slide without tissue")
    if any(size > 1 for size in shape[:-1]):
        raise BadFeaturesError(
            f'its shape is {shape}, which is not one vector. Give a slide\'s tiles as "features"'
        )
    if shape[-1] > MOST_WIDTH or stored.dtype.kind not in "fiu":
        raise BadFeaturesError(
            f"it is {shape[-1]:,} of {stored.dtype}, not up to {MOST_WIDTH:,} numbers"
        )
    return np.asarray(stored, np.float32).ravel()
