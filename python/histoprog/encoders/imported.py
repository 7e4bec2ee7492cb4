"""Take in embeddings that were made elsewhere."""

import errno
import pickle
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from histoprog.cohort.grid import some
from histoprog.encoders.checks import TILE_FACTOR, outlying_tiles, peaks_of
from histoprog.formats.arrays import Flags, Floats, Integers
from histoprog.formats.embeddings import BLOCK_ROWS, Block, Embeddings, EmbeddingsHeader, Origin
from histoprog.formats.files import NewerFormatError, open_hdf5
from histoprog.formats.masks import SlideStatus
from histoprog.formats.pictures import Caption, Crop, pictured_rows, to_jpeg
from histoprog.formats.settings import TileSettings
from histoprog.slides.reader import Slide, read_tiles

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
        raise BadFeaturesError(f"the file holds STAMP's features of a {kind}, not of its tiles")
    size = _numbers(file, ("tile_size", "tile_size_um", "tile_size_px"))
    stored = _Stored(file["feats"], encoder=_text(file, "extractor"), in_um=True)
    if _text(file, "unit") == "um" or "tile_size_um" in size:
        # Version 2.0 calls it `tile_size`, and gives no size in pixels.
        stored.coords, stored.side = (
            file.get("coords"),
            size.get("tile_size_um", size.get("tile_size")),
        )
        pixels = f"{size['tile_size_px']:g} px" if "tile_size_px" in size else "tiles"
        stored.scale = f"{pixels} across {stored.side:g} µm" if stored.side else None
    elif "coords" in file:
        stored.coords, stored.side = _places_of_stamp_1(np.asarray(file["coords"])), _STAMP_1_UM
    return stored


def _places_of_stamp_1(coords: Integers) -> Floats | None:
    """In micrometres. It counts pixels of the resampled slide, and records no unit."""
    if coords.shape[1:] != (2,) or (coords % _STAMP_1_PX).any():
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
        names = slides[:].astype(bytes).ravel()
        if len(rows := np.flatnonzero(names == slide_id.encode())):
            places = [_HPL_TILE.search(name) for name in tiles[rows].astype(bytes).ravel()]
            cells = [[int(place[1]), int(place[2])] for place in places if place]
            coords = tile_um * np.array(cells) if len(cells) == len(rows) else None
            return _Stored(file[latent][rows], coords, encoder="HPL", side=tile_um, in_um=True)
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

    def kept(self, blocks: Iterable[Block]) -> Iterator[Block]:
        kept, start = ~(self.padding | self.outlying), 0
        for features, coords in blocks:
            own, start = kept[start : start + len(features)], start + len(features)
            yield features[own], None if coords is None else coords[own]


def _rows_to_drop(blocks: Iterable[Block], coords: Integers | None) -> _Dropped:
    """Only the bag itself is consulted, so a slide loses the same rows in any study."""
    measured = []
    for features, _ in blocks:
        # No encoder gives one value throughout a row, unless a row is one value.
        blank = (features == features[:, :1]).all(axis=1) & (features.shape[1] > 1)
        measured.append((blank, peaks_of(features), [hash(row.tobytes()) for row in features]))
    blank, peaks, contents = map(np.concatenate, zip(*measured, strict=True))
    if blank.all():
        raise BadFeaturesError("every row is zeros, or one value repeated. Embed the slide again")
    tiles = np.flatnonzero(~blank)
    if coords is not None and len(np.unique(coords[tiles[-1] + 1 :], axis=0)) > 1:
        # Padding has no places of its own, so these tiles were listed and never embedded.
        raise BadFeaturesError(_HALF_WRITTEN)
    if len(tiles) > 1 and (contents[tiles] == contents[tiles[0]]).all():
        raise BadFeaturesError(f"all {len(tiles)} tiles are identical. Embed the slide again")
    # A bag may also be filled up with copies of its last tile.
    tiles = tiles[: np.flatnonzero(np.diff(contents[tiles], prepend=0))[-1] + 1]
    padding, outlying = np.ones(len(blank), bool), np.zeros(len(blank), bool)
    padding[tiles], outlying[tiles] = False, outlying_tiles(peaks[tiles])
    return _Dropped(padding, outlying)


# Open a file of any kind, check it, and copy it into our layout.

_TILE_UM = TileSettings().tile_um


def import_features(
    path: Path, mpp: float | None, out: Path, slide_id: str = "", tile_um: float = _TILE_UM
) -> SlideStatus:
    """Write the file to `out` in our layout, or say why it cannot be used."""
    plain = _PLAIN.get(path.suffix.lower())
    try:
        with plain(path) if plain else _open_hdf5(path, slide_id, tile_um) as stored:
            if stored.features.shape[:1] == (0,):
                return SlideStatus(status="excluded", reason="the file holds no tiles", mpp=mpp)
            _check(stored)
            dropped = _rows_to_drop(_blocks(stored), _coords(stored, slice(None)))
            if stored.in_um:
                _to_pixels(stored, mpp)
            header = _header(stored, mpp)
            blocks = dropped.kept(_blocks(stored))
            embeddings = Embeddings.write(out, header, blocks, dropped.kept_rows)
    except (BadFeaturesError, NewerFormatError) as error:
        return SlideStatus(status="unreadable", reason=str(error), mpp=mpp)
    return SlideStatus(
        status="ok",
        reason=dropped.reason,
        mpp=header.slide_mpp,
        tiles=embeddings.tiles,
        dropped_tiles=dropped.counts,
    )


@contextmanager
def _blaming_the_file(*also: type[Exception]) -> Iterator[None]:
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
    with _blaming_the_file():
        file = open_hdf5(path)
    with file:
        with _blaming_the_file(TypeError):
            stored = _find_features(file, slide_id, tile_um)
        yield stored


@contextmanager
def _open_numpy(path: Path) -> Iterator[_Stored]:
    with _blaming_the_file():
        features = np.lib.format.open_memmap(path, mode="r")
    yield _Stored(features)


@contextmanager
def _open_torch(path: Path) -> Iterator[_Stored]:
    import torch

    with _blaming_the_file(pickle.UnpicklingError, RuntimeError, IndexError, KeyError):
        loaded = torch.load(path, map_location="cpu", weights_only=True)
    named = loaded if isinstance(loaded, dict) else {"features": loaded}
    if not isinstance(features := named.get("features"), torch.Tensor):
        raise BadFeaturesError('the file holds neither a tensor nor one named "features"')
    with _blaming_the_file(TypeError):
        coords = np.asarray(named["coords"], float) if "coords" in named else None
    yield _Stored(features.detach().float().numpy(), coords)


_PLAIN = {".npy": _open_numpy, ".pt": _open_torch}


def _check(stored: _Stored) -> None:
    shape, kind = stored.features.shape, stored.features.dtype
    if len(shape) != 2 or not shape[1] or kind.kind not in "fiu":
        raise BadFeaturesError(f"the features are {kind} of shape {shape}, not numbers in N × D")
    if stored.coords is not None and getattr(stored.coords, "shape", None) != (shape[0], 2):
        raise BadFeaturesError(
            f"the coordinates are not an array of {shape[0]} × 2, so the file may be half-written"
        )
    if isinstance(stored.features, h5py.Dataset) and _has_gaps(stored.features):
        raise BadFeaturesError(_HALF_WRITTEN)


def _has_gaps(features: h5py.Dataset) -> bool:
    """HDF5 reads a chunk that was never written as zeros."""
    if not features.chunks:
        return False
    with _blaming_the_file(RuntimeError):
        chunks = features.id.get_num_chunks()
    return bool(chunks < np.ceil(np.divide(features.shape, features.chunks)).prod())


def _to_pixels(stored: _Stored, mpp: float | None) -> None:
    """Without the slide's scale, micrometres cannot be placed."""
    if mpp is None or stored.coords is None:
        stored.coords = stored.side = None
        return
    with _blaming_the_file(TypeError):
        stored.coords = np.asarray(stored.coords, float) / mpp
    stored.side = stored.side and stored.side / mpp


def _header(stored: _Stored, mpp: float | None) -> EmbeddingsHeader:
    origin = Origin(width=stored.features.shape[1], encoder=stored.encoder, scale=stored.scale)
    side = round(stored.side) if stored.side else None
    header = stored.header or EmbeddingsHeader(origin=origin, side=side)
    return header.model_copy(update={"slide_mpp": mpp or header.slide_mpp, "corner": (0, 0)})


def _blocks(stored: _Stored) -> Iterator[Block]:
    for start in range(0, len(stored.features), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        with _blaming_the_file(TypeError):
            features = np.asarray(stored.features[rows], np.float32)
        if not np.isfinite(features).all():
            raise BadFeaturesError("some features are NaN or infinite")
        yield features, _coords(stored, rows)


def _coords(stored: _Stored, rows: slice) -> Integers | None:
    with _blaming_the_file(TypeError):
        return None if stored.coords is None else np.rint(stored.coords[rows]).astype(np.int64)


# Put another tool's embeddings on their slide, so that galleries and maps can show them.

_CROP_PX = 224
_REMEDY = 'Check that the two belong together, or empty "slide"'


def place(key: str, imported: Embeddings, slide: Slide, out: Path) -> list[Crop]:
    """Write them to `out` with the side of a tile, and cut the galleries' crops.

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
    header = imported.header.model_copy(update={"side": side, "slide_mpp": slide.mpp})
    blocks = ((block, None if n else coords) for n, block in enumerate(imported.blocks()))
    source_rows = imported.source_rows()
    Embeddings.write(out, header, blocks, source_rows)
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
