from io import BytesIO
from zipfile import ZipFile

import h5py
import numpy as np
import pytest
import torch

from cohorts import write_sheet
from histoprog.encoders.imported import import_features
from histoprog.formats.embeddings import Embeddings
from stages import Run

FEATURES = np.arange(12, dtype=np.float16).reshape(4, 3)
COORDS = 256 * np.arange(8).reshape(4, 2)


def hdf5(path, **datasets):
    with h5py.File(path, "w") as file:
        file.update(datasets)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def as_numpy_1_saves(path):
    torch.save(FEATURES, saved := BytesIO())
    with ZipFile(saved) as ours, ZipFile(path, "w") as theirs:
        for name in ours.namelist():
            theirs.writestr(name, ours.read(name).replace(b"numpy._core", b"numpy.core"))


GOOD = {
    "trident.pt": lambda path: torch.save(FEATURES.astype("f4"), path),
    "older.pt": as_numpy_1_saves,
    "placed_arrays.pt": lambda path: torch.save({"features": FEATURES, "coords": COORDS}, path),
    "bare.npy": lambda path: np.save(path, FEATURES),
    "bare.pt": lambda path: torch.save(torch.tensor(FEATURES).bfloat16(), path),
    "bare.h5": lambda path: hdf5(path, features=FEATURES),
    "placed.h5": lambda path: hdf5(path, features=FEATURES, coords=COORDS),
    "placed.pt": lambda path: torch.save(
        {"features": torch.tensor(FEATURES), "coords": torch.tensor(COORDS)}, path
    ),
}


def half_written(path, **layout):
    with h5py.File(path, "w") as file:
        file.create_dataset("features", (4, 3), "f", **layout)[:2] = FEATURES[:2]
        if not layout:
            file["coords"] = COORDS


BAD = {
    "zeros.npy": (lambda path: np.save(path, 0 * FEATURES), "zeros"),
    "identical.npy": (lambda path: np.save(path, FEATURES[[1, 1, 1]]), "identical"),
    "half.h5": (half_written, "half-written"),
    "half_chunked.h5": (lambda path: half_written(path, chunks=(1, 3)), "half-written"),
    "nan.npy": (lambda path: np.save(path, FEATURES * np.nan), "NaN"),
    "flat.npy": (lambda path: np.save(path, FEATURES.ravel()), "N × D"),
    "text.npy": (lambda path: np.save(path, FEATURES.astype(str)), "N × D"),
    "objects.npy": (lambda path: np.save(path, np.array([Payload(path.parent / "ran")])), "plain"),
    "code.pt": (lambda path: torch.save(Payload(path.parent / "ran"), path), "plain"),
    "objects.pt": (
        lambda path: torch.save(np.array([Payload(path.parent / "ran")]), path),
        "plain",
    ),
    "old.pt": (
        lambda path: torch.save(torch.ones(2, 2), path, _use_new_zipfile_serialization=False),
        "before 1.6",
    ),
    "other.pt": (lambda path: torch.save({"weights": torch.ones(2)}, path), "tensor"),
    "other.h5": (lambda path: hdf5(path, tiles=FEATURES), "only tiles"),
    "group.h5": (lambda path: hdf5(path, features=FEATURES, **{"coords/x": COORDS}), "coordinates"),
    "ragged.pt": (
        lambda path: torch.save({"features": torch.ones(2, 2), "coords": [[1], [2, 3]]}, path),
        "plain",
    ),
    "short.h5": (lambda path: hdf5(path, features=FEATURES, coords=COORDS[:2]), "coordinates"),
}


@pytest.mark.parametrize("name", GOOD)
def test_each_format_gives_the_same_features(tmp_path, name):
    GOOD[name](tmp_path / name)
    assert import_features(tmp_path / name, 0.5, tmp_path / "out.h5").tiles == 4
    with h5py.File(tmp_path / "out.h5") as file:
        np.testing.assert_array_equal(file["features"], FEATURES)
        assert ("coords" in file and np.array_equal(file["coords"], COORDS)) == ("placed" in name)


@pytest.mark.parametrize(("mpp", "placed"), [(0.5, True), (None, False)])
def test_coordinates_are_published_only_with_their_scale(tmp_path, mpp, placed):
    GOOD["placed.h5"](tmp_path / "in.h5")
    import_features(tmp_path / "in.h5", mpp, tmp_path / "out.h5")
    assert Embeddings.read(tmp_path / "out.h5").placed == placed


@pytest.mark.parametrize(
    ("extra", "reason"),
    [([0, 0, 0], "padding"), ([-1, -1, -1], "padding"), ([1, 65504, 2], "outlying")],
)
@pytest.mark.parametrize("at", [[4, 4], [0, 2]])
def test_padding_and_huge_values_are_dropped_with_their_places(tmp_path, extra, reason, at):
    features, coords = np.insert(FEATURES, at, extra, 0), np.insert(COORDS, at, 0, 0)
    if reason == "outlying":
        features[at[0], 0] = 0
    hdf5(tmp_path / "in.h5", features=features, coords=coords)
    status = import_features(tmp_path / "in.h5", 0.5, tmp_path / "out.h5")
    assert (status.status, status.tiles, status.dropped_tiles) == ("ok", 4, {reason: 2})
    found = Embeddings.read(tmp_path / "out.h5")
    assert np.array_equal(*found.blocks(), FEATURES)
    assert np.array_equal(found.coords(), COORDS)


def test_copies_of_the_last_tile_are_padding(tmp_path):
    np.save(tmp_path / "in.npy", FEATURES[[0, 1, 2, 3, 3, 3]])
    status = import_features(tmp_path / "in.npy", None, tmp_path / "out.h5")
    assert (status.tiles, status.dropped_tiles) == (4, {"padding": 2})


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_gets_a_reason_and_runs_no_code(tmp_path, name):
    write, word = BAD[name]
    write(tmp_path / name)
    status = import_features(tmp_path / name, None, tmp_path / "out.h5")
    assert status.status == "unreadable"
    assert word in status.reason
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", GOOD)
@pytest.mark.parametrize("share", [0, 0.3, 0.95])
def test_a_truncated_file_is_unreadable(tmp_path, name, share):
    GOOD[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    assert import_features(path, None, tmp_path / "out.h5").status == "unreadable"


def test_a_file_without_tiles_is_excluded(tmp_path):
    hdf5(tmp_path / "empty.h5", features=np.empty(0))
    assert import_features(tmp_path / "empty.h5", None, tmp_path / "out.h5").status == "excluded"


@pytest.mark.parametrize("name", ["a.npy", "a.pt", "a.h5"])
def test_a_failure_of_the_system_is_not_blamed_on_the_file(tmp_path, name):
    with pytest.raises(FileNotFoundError):
        import_features(tmp_path / name, None, tmp_path / "out.h5")


def test_embeddings_of_two_widths_stop_the_study(tmp_path):
    np.save(tmp_path / "a.npy", FEATURES)
    np.save(tmp_path / "b.npy", FEATURES.T)
    sheet = write_sheet(tmp_path / "sheet.csv", {"features": ["a.npy", "b.npy"]})
    (problem,) = Run(tmp_path / "run", sheet).measure().json("qc_summary.json")["problems"]
    assert "differ in width" in problem
