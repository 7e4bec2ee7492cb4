"""Another tool's features are read where they lie."""

import h5py
import numpy as np
import pytest
import torch

from cohorts import feature_cohort, write_sheet
from histoprog.encoders.imported import import_features
from histoprog.formats.embeddings import BLOCK_ROWS, embeddings_in
from histoprog.formats.rows import ChangedFileError
from stages import Run

# Whole numbers below 256, which every type holds exactly. Two rows are padding.
PADDED = np.random.default_rng(0).integers(1, 200, (BLOCK_ROWS + 50, 40)).astype(np.float16)
PADDED[[0, 700]] = 0
TILES = np.delete(PADDED, [0, 700], axis=0)


def hdf5(path, dtype="f2", userblock_size=0, **layout):
    with h5py.File(path, "w", userblock_size=userblock_size) as file:
        file.create_dataset("features", data=PADDED.astype(dtype), **layout)


def hpl(path):
    with h5py.File(path, "w") as file:
        file["img_z_latent"] = np.stack([-PADDED, PADDED], 1).reshape(-1, 40)
        file["slides"], file["tiles"] = [b"b", b"a"] * len(PADDED), [b""] * 2 * len(PADDED)


LINKED = {
    "stamp.h5": hdf5,
    "clam.h5": lambda path: hdf5(path, "f4", chunks=(1, 40)),
    "big_endian.h5": lambda path: hdf5(path, ">f8", chunks=(100, 40)),
    "matlab.h5": lambda path: hdf5(path, "u1", userblock_size=512),
    "hpl.h5": hpl,
    "a.npy": lambda path: np.save(path, PADDED),
    "a.pt": lambda path: torch.save({"x": torch.ones(9), "features": torch.tensor(PADDED)}, path),
}
COPIED = {
    "gzip.h5": lambda path: hdf5(path, compression="gzip", chunks=(64, 40)),
    "columns.h5": lambda path: hdf5(path, chunks=(64, 8)),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(PADDED)),
    "bfloat16.pt": lambda path: torch.save(torch.tensor(PADDED).bfloat16(), path),
    "view.pt": lambda path: torch.save(torch.tensor(np.tile(PADDED, 2))[:, :40], path),
}


def imported(source):
    """As a later task gets it: the batch's folder, and then the user's file."""
    staged = source.with_name("features")
    assert import_features(source, None, staged / "9/a.h5", "a", after=1).usable
    (staged / "10").symlink_to(source)
    return dict(embeddings_in(staged))["a"]


@pytest.mark.parametrize("name", LINKED | COPIED)
def test_every_layout_gives_its_tiles_and_is_copied_only_if_its_rows_are_not_whole(tmp_path, name):
    (LINKED | COPIED)[name](source := tmp_path / name)
    before, found, chosen = source.read_bytes(), imported(source), np.array([2090, 3, 4, 699, 3])
    assert np.array_equal(np.concatenate(list(found.blocks())), TILES)
    assert np.array_equal(found.rows(chosen), TILES[chosen])
    assert found.rows(chosen).dtype == np.float32
    assert (found.path.stat().st_size < TILES.nbytes / 3) == (name in LINKED)
    assert source.read_bytes() == before


@pytest.mark.parametrize("name", ["a.npy", "fortran.npy"])
def test_float16_stays_float16(tmp_path, name):
    (LINKED | COPIED)[name](tmp_path / name)
    assert next(imported(tmp_path / name).blocks(as_stored=True)).dtype == np.float16


@pytest.mark.parametrize("changed", [PADDED[::-1], PADDED[:-9], PADDED.astype(np.float32)])
def test_a_file_that_changes_during_the_run_is_named(tmp_path, changed):
    np.save(tmp_path / "mine.npy", PADDED)
    found = imported(tmp_path / "mine.npy")
    np.save(tmp_path / "mine.npy", changed)
    with pytest.raises(ChangedFileError, match=r"mine\.npy has changed"):
        list(found.blocks())


@pytest.mark.parametrize("name", ["a.npy", "gzip.h5"])
@pytest.mark.parametrize("every", [3, 0])
def test_a_review_drops_rows_or_a_whole_slide_without_a_copy(tmp_path, name, every):
    (LINKED | COPIED)[name](tmp_path / name)
    kept = np.arange(len(TILES)) % 3 < every / 3
    imported(tmp_path / name).link_kept(kept, tmp_path / "features/8/a.h5")
    left = [np.concatenate(list(it.blocks())) for _, it in embeddings_in(tmp_path / "features")]
    assert np.array_equal(left, [TILES[::3]] if every else [])


@pytest.mark.parametrize("shape", [(10**12, 1536), (1536, 30_000)])
@pytest.mark.parametrize("name", ["features", "feats", "tensor"])
def test_a_size_beyond_the_limits_is_refused_unread(tmp_path, shape, name):
    if name == "tensor":
        torch.save(torch.ones(1).bfloat16().expand(shape), source := tmp_path / "a.pt")
    else:
        with h5py.File(source := tmp_path / "a.h5", "w") as file:
            file.create_dataset(name, shape, "f2", chunks=(1, 8))
            file.create_dataset("coords", (shape[0], 2), "i8", chunks=(8, 2))
    status = import_features(source, None, tmp_path / "out.h5")
    assert status.status == "unreadable"
    assert "limit is 2,000,000 tiles of 8,192" in status.reason


def test_a_study_of_several_batches_scores_alike_in_place_and_from_copies(tmp_path):
    sheet = write_sheet(tmp_path / "sheet.csv", feature_cohort(tmp_path, 30))
    linked, copied = (
        Run(tmp_path / how, sheet, feature_files=how, batch_slides=1, folds=2).learn(refits=False)
        for how in ("link", "copy")
    )
    assert len(linked.study.batches) > 1
    assert all(tiles.link for _, tiles in embeddings_in(linked.folder / "features"))
    assert linked.table("predictions").equals(copied.table("predictions"))
