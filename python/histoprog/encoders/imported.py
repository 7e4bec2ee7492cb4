"""Check embeddings that were made elsewhere, and find where their rows lie."""

import errno
import math
import mmap
import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from histoprog.cohort.grid import some
from histoprog.encoders.checks import TILE_FACTOR, outlying_tiles
from histoprog.formats.arrays import Flags, Floats, Integers
from histoprog.formats.embeddings import BLOCK_ROWS, Embeddings, EmbeddingsHeader, Origin
from histoprog.formats.files import NewerFormatError, open_hdf5
from histoprog.formats.masks import SlideStatus
from histoprog.formats.pictures import Caption, Crop, pictured_rows, to_jpeg
from histoprog.formats.rows import (
    ChangedFileError,
    StoredRows,
    as_floats,
    checksums_of,
    row_offsets,
)
from histoprog.formats.settings import TileSettings
from histoprog.slides.reader import Slide, read_tiles

MOST_TILES, MOST_WIDTH = 2_000_000, 8192
"""Of a slide. One of 25 × 75 mm has 150,000 tiles of 112 µm, and wide encoders give 3,072."""
_MOST_COHORT_TILES = 50_000_000
"""In one file of HPL's, whose names are all read."""

# Find the features and their coordinates in the HDF5 files of CLAM, TRIDENT, STAMP and HPL.

_SIZES = ("patch_size_level0", "patch_size", "target_magnification")
_STAMP_1_PX, _STAMP_1_UM = 224, 256
"""Its default tile, which later versions also assume of its files."""
_HPL_FEATURES = "img_z_latent"
_HPL_TILE = re.compile(rb"(\d+)_(\d+)\.\w+$")
_HALF_WRITTEN = "the file is half-written: some tiles have no features. Embed the slide again"


class BadFeaturesError(Exception):
    """The message is for users."""


@dataclass
class _Stored:
    features: Any
    """Anything that slices like a matrix, so that a large file can stay on disk."""
    coords: Any = None
    header: EmbeddingsHeader | None = None
    encoder: str | None = None
    side: float | None = None
    scale: str | None = None
    in_um: bool = False
    """Whether the coordinates and the side are micrometres, and not level-0 pixels."""
    part_of: tuple[h5py.Dataset, Integers] | None = None
    """The cohort's matrix that the features were read from, with their rows in it."""


def _find_features(file: h5py.File, slide_id: str, tile_um: float) -> _Stored:
    arrays = [name for name in file if isinstance(file.get(name), h5py.Dataset)]
    if "features" in arrays:
        return _of_trident(file)
    if "feats" in arrays:
        return _of_stamp(file)
    if latents := [name for name in arrays if name.endswith(_HPL_FEATURES)]:
        return _of_hpl(file, latents, slide_id, tile_um)
    raise BadFeaturesError(
        f'the file has no "features", "feats" or "{_HPL_FEATURES}", '
        f"only {', '.join(file) or 'none'}"
    )


def _of_trident(file: h5py.File) -> _Stored:
    """CLAM's files are these without the attributes, and ours are these with more."""
    stored = _Stored(
        file["features"], file.get("coords"), encoder=_text(file["features"], "encoder")
    )
    if "histoprog" in file.attrs:
        stored.header = EmbeddingsHeader.from_hdf5(file)
    size = {} if stored.coords is None else _numbers(stored.coords, _SIZES)
    stored.side = size.get("patch_size_level0")
    if {"patch_size", "target_magnification"} <= size.keys():
        stored.scale = f"{size['patch_size']:g} px at {size['target_magnification']:g}x"
    return stored


def _of_stamp(file: h5py.File) -> _Stored:
    if (kind := _text(file, "feat_type")) not in (None, "tile"):
        raise BadFeaturesError(
            f'the file holds STAMP\'s features of a {kind}, not of its tiles. Give it as "vector"'
        )
    size = _numbers(file, ("tile_size", "tile_size_um", "tile_size_px"))
    _check_size(file["feats"].shape)
    stored = _Stored(file["feats"], encoder=_text(file, "extractor"), in_um=True)
    if _text(file, "unit") == "um" or "tile_size_um" in size:
        # Version 2.0 calls it `tile_size`, and gives no size in pixels.
        stored.coords, stored.side = (
            file.get("coords"),
            size.get("tile_size_um", size.get("tile_size")),
        )
        pixels = f"{size['tile_size_px']:g} px" if "tile_size_px" in size else "tiles"
        stored.scale = f"{pixels} across {stored.side:g} µm" if stored.side else None
    elif getattr(file.get("coords"), "shape", None) == (len(file["feats"]), 2):
        stored.coords, stored.side = _places_of_stamp_1(np.asarray(file["coords"])), _STAMP_1_UM
    return stored


def _places_of_stamp_1(coords: Integers) -> Floats | None:
    """In micrometres. It counts pixels of the resampled slide, and records no unit."""
    if (coords % _STAMP_1_PX).any():
        return None
    # Tiles always come row by row, but those cut from its cached picture are written as (y, x).
    first_rises, second_rises = ((axis[1:] >= axis[:-1]).all() for axis in coords.T)
    places = coords[:, ::-1] if first_rises and not second_rises else coords
    return places * (_STAMP_1_UM / _STAMP_1_PX)


def _of_hpl(file: h5py.File, latents: list[str], slide_id: str, tile_um: float) -> _Stored:
    example = ""
    for latent in latents:
        prefix = latent.removesuffix(_HPL_FEATURES)
        slides, tiles = (file.get(prefix + name) for name in ("slides", "tiles"))
        if any(
            getattr(each, "shape", ())[:1] != file[latent].shape[:1] for each in (slides, tiles)
        ):
            raise BadFeaturesError(f'the file lacks "{prefix}slides" or "{prefix}tiles" for a tile')
        _check_size(file[latent].shape, _MOST_COHORT_TILES)
        names = slides[:].astype(bytes).ravel()
        if len(rows := np.flatnonzero(names == slide_id.encode())):
            _check_size((len(rows), *file[latent].shape[1:]))
            places = [_HPL_TILE.search(name) for name in tiles[rows].astype(bytes).ravel()]
            cells = [[int(place[1]), int(place[2])] for place in places if place]
            coords = tile_um * np.array(cells) if len(cells) == len(rows) else None
            whole = file[latent], rows
            return _Stored(
                file[latent][rows], coords, encoder="HPL", side=tile_um, in_um=True, part_of=whole
            )
        example = names[0].decode(errors="replace") if len(names) else example
    raise BadFeaturesError(
        f'the file has no tile of "{slide_id}". Give "slide_id" as it names slides, such as '
        f'"{example}"'
    )


def _text(holder: Any, name: str) -> str | None:
    return str(np.asarray(holder.attrs[name]).astype(str)) if name in holder.attrs else None


def _numbers(holder: Any, names: tuple[str, ...]) -> dict[str, float]:
    return {name: float(np.ravel(holder.attrs[name])[0]) for name in names if name in holder.attrs}


# Tell the rows of an imported bag that are tiles from those that are padding or damage.


@dataclass(frozen=True)
class _Dropped:
    """A flag for each row of the file."""

    padding: Flags
    outlying: Flags

    @property
    def counts(self) -> dict[str, int]:
        counts = {"padding": int(self.padding.sum()), "outlying": int(self.outlying.sum())}
        return {reason: count for reason, count in counts.items() if count}

    @property
    def reason(self) -> str:
        said = [f"rows dropped as padding: {self.padding.sum()}"] if self.padding.any() else []
        if rows := np.flatnonzero(self.outlying).tolist():
            said.append(
                f"tiles dropped for a value over {TILE_FACTOR} times the usual largest: "
                f"{len(rows)} (row {some(rows, 5)}, counting from 0)"
            )
        return "; ".join(said)

    @property
    def kept_rows(self) -> Integers:
        return np.flatnonzero(~(self.padding | self.outlying))


def _measure(stored: _Stored) -> tuple[Floats, Floats, Integers]:
    """Each row's least and greatest value, and its checksum, in the one pass over the file."""
    measured = []
    for block in _blocks(stored, np.arange(len(stored.features))):
        rows = np.asarray(block, np.float32)
        measured.append((rows.min(axis=1), rows.max(axis=1), checksums_of(rows)))
    least, greatest, checksums = map(np.concatenate, zip(*measured, strict=True))
    if not np.isfinite([least, greatest]).all():
        raise BadFeaturesError("some features are NaN or infinite")
    return least, greatest, checksums


def _rows_to_drop(stored: _Stored, least: Floats, greatest: Floats) -> _Dropped:
    """Only the bag itself is consulted, so a slide loses the same rows in any study."""
    # No encoder gives one value throughout a row, unless a row is one value.
    blank = (least == greatest) & (stored.features.shape[1] > 1)
    if blank.all():
        raise BadFeaturesError("every row is zeros, or one value repeated. Embed the slide again")
    tiles, coords = np.flatnonzero(~blank), _coords(stored)
    if coords is not None and len(np.unique(coords[tiles[-1] + 1 :], axis=0)) > 1:
        # Padding has no places of its own, so these tiles were listed and never embedded.
        raise BadFeaturesError(_HALF_WRITTEN)
    # A bag may also be filled up with copies of its last tile.
    copies = (least[tiles] == least[tiles[-1]]) & (greatest[tiles] == greatest[tiles[-1]])
    (last,) = _blocks(stored, tiles[-1:])
    copies[copies] = np.concatenate(
        [(b == last).all(axis=1) for b in _blocks(stored, tiles[copies])]
    )
    if len(tiles) > 1 and copies.all():
        raise BadFeaturesError(f"all {len(tiles)} tiles are identical. Embed the slide again")
    tiles, peaks = (
        tiles[: np.flatnonzero(~copies).max(initial=-1) + 2],
        np.maximum(greatest, -least),
    )
    padding, outlying = np.ones(len(blank), bool), np.zeros(len(blank), bool)
    padding[tiles], outlying[tiles] = False, outlying_tiles(peaks[tiles])
    return _Dropped(padding, outlying)


# Open a file of any kind, check it, and link to it or copy it into our layout.

_TILE_UM = TileSettings().tile_um


def import_features(
    path: Path,
    mpp: float | None,
    out: Path,
    slide_id: str = "",
    tile_um: float = _TILE_UM,
    after: int | None = None,
) -> SlideStatus:
    """Write `out` in our layout, or say why the file cannot be used.

    Where later tasks get the file too, `after` places after the folder of `out`, its features are
    left in it if they can be read row by row.
    """
    plain = _PLAIN.get(path.suffix.lower())
    try:
        with plain(path) if plain else _open_hdf5(path, slide_id, tile_um) as stored:
            if stored.features.shape[:1] == (0,):
                return SlideStatus(status="excluded", reason="the file holds no tiles", mpp=mpp)
            _check(stored)
            least, greatest, checksums = _measure(stored)
            dropped = _rows_to_drop(stored, least, greatest)
            if stored.in_um:
                _to_pixels(stored, mpp)
            header, kept, coords = _header(stored, mpp), dropped.kept_rows, _coords(stored)
            coords = None if coords is None else coords[kept]
            if after and (rows := _in_place(path, stored, kept, checksums[kept])):
                Embeddings.write_link(out, header, rows, (after, ""), coords, kept)
            else:
                blocks = ((b, None if n else coords) for n, b in enumerate(_blocks(stored, kept)))
                Embeddings.write(out, header, blocks, kept)
    except (BadFeaturesError, NewerFormatError) as error:
        return SlideStatus(status="unreadable", reason=str(error), mpp=mpp)
    capped = f"--max_tiles left only {header.tile_share:.0%} of the slide's tiles in this file"
    return SlideStatus(
        status="ok",
        reason="; ".join(filter(None, [dropped.reason, capped * (header.tile_share < 1)])),
        mpp=header.slide_mpp,
        tiles=len(kept),
        dropped_tiles=dropped.counts,
    )


@contextmanager
def blaming_the_file(*also: type[Exception]) -> Iterator[None]:
    """A failure of the system carries an error number, and must not pass for a bad file."""
    damage: tuple[type[Exception], ...] = (ValueError, EOFError, OSError, *also)
    try:
        yield
    except damage as error:
        if getattr(error, "errno", None) not in (None, errno.EINVAL) or "allocate" in str(error):
            raise
        raise BadFeaturesError(
            "the file is damaged, or holds something other than plain arrays"
        ) from error


@contextmanager
def _open_hdf5(path: Path, slide_id: str, tile_um: float) -> Iterator[_Stored]:
    with blaming_the_file():
        file = open_hdf5(path)
    with file:
        with blaming_the_file(TypeError):
            stored = _find_features(file, slide_id, tile_um)
        yield stored


@contextmanager
def _open_numpy(path: Path) -> Iterator[_Stored]:
    with blaming_the_file():
        features = np.lib.format.open_memmap(path, mode="r")
    yield _Stored(features)


_OLD_TORCH = bytes.fromhex("80028a0a6cfc9c46f9206aa85019")
# TRIDENT saves a NumPy array with torch. NumPy 2 renamed the module that rebuilds one.
_REBUILD = np.empty(0).__reduce__()[0]
_PARTS_OF_AN_ARRAY: list[Any] = [
    *((_REBUILD, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")),
    *(np.ndarray, np.dtype),
    *{type(np.dtype(kind)) for kind in np.typecodes["AllInteger"] + np.typecodes["Float"]},
]


def load_arrays(path: Path) -> dict[str, Any]:
    """The tensors and arrays of a `.pt` file, with a bare one as "features". No code is run."""
    import torch

    with path.open("rb") as file:
        if file.read(len(_OLD_TORCH)) == _OLD_TORCH:
            raise BadFeaturesError(
                "the file is in the format of torch before 1.6, which cannot be read without "
                "running its code. If you trust it, load it and save it again with a newer torch"
            )
    torch.serialization.add_safe_globals(_PARTS_OF_AN_ARRAY)
    with blaming_the_file(pickle.UnpicklingError, RuntimeError, LookupError, TypeError):
        loaded = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    return loaded if isinstance(loaded, dict) else {"features": loaded}


def as_array(stored: object) -> NDArray[Any]:
    import torch

    if isinstance(stored, np.ndarray):
        return stored
    if not isinstance(stored, torch.Tensor):
        raise BadFeaturesError('the file holds no tensor or array, bare or named "features"')
    known = stored.dtype in (torch.float16, torch.float64)
    return (stored if known else stored.float()).detach().numpy()


@contextmanager
def _open_torch(path: Path) -> Iterator[_Stored]:
    named = load_arrays(path)
    with blaming_the_file(TypeError):
        for name in ("features", "coords"):
            _check_size(getattr(named.get(name), "shape", ()))
        features = as_array(named.get("features"))
        coords = np.asarray(named["coords"], float) if "coords" in named else None
    yield _Stored(features, coords)


_PLAIN = {".npy": _open_numpy, ".pt": _open_torch}


def _check(stored: _Stored) -> None:
    shape, kind = stored.features.shape, stored.features.dtype
    if len(shape) != 2 or not shape[1] or kind.kind not in "fiu":
        remedy = '. Give a slide\'s one vector as "vector"' if len(shape) == 1 else ""
        raise BadFeaturesError(
            f"the features are {kind} of shape {shape}, not numbers in N × D{remedy}"
        )
    _check_size(shape)
    if stored.coords is not None and getattr(stored.coords, "shape", None) != (shape[0], 2):
        raise BadFeaturesError(
            f"the coordinates are not an array of {shape[0]} × 2, so the file may be half-written"
        )
    if isinstance(stored.features, h5py.Dataset) and _has_gaps(stored.features):
        raise BadFeaturesError(_HALF_WRITTEN)


def _check_size(shape: tuple[int, ...], most_tiles: int = MOST_TILES) -> None:
    """Before anything is read, since a header can claim any size."""
    if shape and (shape[0] > most_tiles or math.prod(shape[1:]) > MOST_WIDTH):
        raise BadFeaturesError(
            f"the file claims {' × '.join(f'{size:,}' for size in shape)} numbers, and the limit "
            f"is {most_tiles:,} tiles of {MOST_WIDTH:,}. It may be damaged, or be transposed"
        )


def _has_gaps(features: h5py.Dataset) -> bool:
    """HDF5 reads a chunk that was never written as zeros."""
    if not features.chunks:
        return False
    with blaming_the_file(RuntimeError):
        chunks = features.id.get_num_chunks()
    return bool(chunks < np.ceil(np.divide(features.shape, features.chunks)).prod())


def _to_pixels(stored: _Stored, mpp: float | None) -> None:
    """Without the slide's scale, micrometres cannot be placed."""
    if mpp is None or stored.coords is None:
        stored.coords = stored.side = None
        return
    with blaming_the_file(TypeError):
        stored.coords = np.asarray(stored.coords, float) / mpp
    stored.side = stored.side and stored.side / mpp


def _header(stored: _Stored, mpp: float | None) -> EmbeddingsHeader:
    origin = Origin(width=stored.features.shape[1], encoder=stored.encoder, scale=stored.scale)
    side = round(stored.side) if stored.side else None
    header = stored.header or EmbeddingsHeader(origin=origin, side=side)
    return header.model_copy(update={"slide_mpp": mpp or header.slide_mpp, "corner": (0, 0)})


def _blocks(stored: _Stored, rows: Integers) -> Iterator[Floats]:
    """These rows, which are in order."""
    for own in np.split(rows, np.flatnonzero(np.diff(rows // BLOCK_ROWS)) + 1):
        with blaming_the_file(TypeError):
            span = as_floats(stored.features[own[0] : own[-1] + 1])
        yield span if len(span) == len(own) else span[own - own[0]]


def _coords(stored: _Stored) -> Integers | None:
    with blaming_the_file(TypeError):
        return None if stored.coords is None else np.rint(stored.coords[:]).astype(np.int64)


def _in_place(
    path: Path, stored: _Stored, kept: Integers, checksums: Integers
) -> StoredRows | None:
    """None for features that are compressed, stored by column, or of a type that NumPy lacks."""
    matrix, rows = stored.part_of or (stored.features, np.arange(len(stored.features)))
    if isinstance(matrix, h5py.Dataset):
        if (every := row_offsets(matrix)) is None:
            return None
        offsets = every[rows[kept]]
    else:
        # NumPy and torch store an array as it lies in memory, after a header of their own.
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as whole:
            if (start := whole.find(matrix[kept[0]].tobytes())) < 0:
                return None
        offsets = start + (kept - kept[0]) * matrix[0].nbytes
    found = StoredRows(path, matrix.dtype, matrix.shape[1], offsets, checksums)
    with suppress(ChangedFileError):
        tried = np.unique(np.linspace(0, len(kept) - 1, 3).astype(int))
        if np.array_equal(found.read(tried), np.concatenate(list(_blocks(stored, kept[tried])))):
            return found
    return None


# Put another tool's embeddings on their slide, so that galleries and maps can show them.

_CROP_PX = 224
_REMEDY = 'Check that the two belong together, or empty "slide"'


def place(key: str, imported: Embeddings, slide: Slide) -> list[Crop]:
    """Record the side of a tile in their file, and cut the galleries' crops.

    They must have been imported with the slide's µm/px, which turns micrometres into its pixels.
    """
    if not imported.placed:
        raise BadFeaturesError('the features have no coordinates on the slide. Empty "slide"')
    coords = imported.coords()
    side = imported.header.side or _grid_step(coords)
    if (coords <= -side).any() or (coords >= (slide.width, slide.height)).any():
        raise BadFeaturesError(
            f"the features have tiles beyond the slide's {slide.width} × {slide.height} px. "
            + _REMEDY
        )
    imported.set_header(imported.header.model_copy(update={"side": side, "slide_mpp": slide.mpp}))
    source_rows = imported.source_rows()
    pictured = pictured_rows(key, len(coords))
    return [
        Crop(Caption(key=key, row=source_rows[pictured][number]), to_jpeg(tile))
        for number, tile in read_tiles(slide, coords[pictured], side, _CROP_PX)
    ]


def _grid_step(coords: Integers) -> int:
    """The commonest gap between neighbours in a row or column. CLAM gives each piece a grid."""
    gaps = []
    for along, across in (coords.T, coords.T[::-1]):
        order = np.lexsort((along, across))
        gaps.append(np.diff(along[order])[np.diff(across[order]) == 0])
    steps, counts = np.unique(np.concatenate(gaps), return_counts=True)
    if not steps.any():
        raise BadFeaturesError('the features do not tell the side of a tile. Empty "slide"')
    return int(steps[np.argmax(counts * (steps > 0))])
