import io
import json

import h5py
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from histoprog.cli.app import app
from histoprog.encoders.imported import import_features
from histoprog.formats.embeddings import Embeddings, Origin
from histoprog.formats.masks import SlideStatus
from histoprog.formats.pictures import read_crops
from histoprog.simulate.canvas import write_pyramid
from histoprog.simulate.tissue import render

FEATURES = np.arange(12, dtype=np.float32).reshape(4, 3)
CELLS = np.array([[0, 0], [1, 0], [2, 0], [1, 2]])
MPP, SIDE = 1.8, 224


def clam(path, cells=CELLS):
    with h5py.File(path, "w") as file:
        file.update(features=FEATURES, coords=SIDE * cells)


def trident(path):
    clam(path)
    with h5py.File(path, "r+") as file:
        file["coords"].attrs.update(patch_size=112, patch_size_level0=224, target_magnification=2.5)
        file["features"].attrs["encoder"] = "uni_v1"


def stamp(path, kind="tile"):
    with h5py.File(path, "w") as file:
        file.update(feats=FEATURES.astype(np.float16), coords=403.2 * CELLS)
        file.attrs.update(extractor="uni", unit="um", tile_size_um=403.2, tile_size_px=224)
        file.attrs["feat_type"] = kind


def hpl(path, prefix="combined_"):
    """The rows of slide "a" alternate with those of another."""
    with h5py.File(path, "w") as file:
        file[f"{prefix}img_z_latent"] = np.stack([-FEATURES, FEATURES], 1).reshape(8, 3)
        file[f"{prefix}slides"] = [b"ab", b"a"] * 4
        file[f"{prefix}tiles"] = [
            n for c, r in CELLS for n in (b"9_9.jpeg", b"%d_%d.jpeg" % (c, r))
        ]


@pytest.mark.parametrize("write", [clam, trident, stamp, hpl, lambda path: hpl(path, "")])
def test_each_tools_coordinates_become_level_0_pixels(tmp_path, write):
    write(tmp_path / "in.h5")
    assert import_features(tmp_path / "in.h5", MPP, tmp_path / "out.h5", "a").tiles == 4
    found = Embeddings.read(tmp_path / "out.h5")
    assert np.array_equal(*found.blocks(), FEATURES)
    assert np.array_equal(found.coords(), SIDE * CELLS)
    assert found.header.side == (None if write is clam else SIDE)


STAMP_RELEASES = {
    "1.0 to 1.1": (224 * CELLS, {}),
    "1.0 to 1.1, from the cache": (224 * CELLS[:, ::-1], {}),
    "2.0": (256.0 * CELLS, {"unit": "um", "tile_size": 256.0}),
    "2.1 to 2.5": (256.0 * CELLS, {"unit": "um", "tile_size_um": 256.0, "tile_size_px": 224}),
}


def import_stamp(folder, coords, attributes):
    with h5py.File(folder / "in.h5", "w") as file:
        file.update(feats=FEATURES, coords=coords)
        file.attrs.update(attributes, extractor="uni")
    import_features(folder / "in.h5", 0.5, folder / "out.h5")
    return Embeddings.read(folder / "out.h5")


@pytest.mark.parametrize("release", STAMP_RELEASES)
def test_every_release_of_stamp_gives_the_same_places(tmp_path, release):
    found = import_stamp(tmp_path, *STAMP_RELEASES[release])
    assert found.header.side == 512
    assert np.array_equal(found.coords(), 512 * CELLS)


def test_stamp_2_0s_tiles_of_two_sizes_are_told_apart_and_suit_a_model_that_knew_none(tmp_path):
    small, large = (
        import_stamp(tmp_path, um * CELLS, {"unit": "um", "tile_size": um}).header.origin
        for um in (128.0, 256.0)
    )
    assert not small.admits(large)
    assert Origin(width=3, encoder="uni").admits(large)


@pytest.mark.parametrize("write", [stamp, hpl])
def test_micrometres_never_pass_for_pixels(tmp_path, write):
    write(tmp_path / "in.h5")
    assert import_features(tmp_path / "in.h5", None, tmp_path / "out.h5", "a").tiles == 4
    with h5py.File(tmp_path / "out.h5") as file:
        assert "coords" not in file


@pytest.mark.parametrize(
    ("write", "words"), [(hpl, 'such as "ab"'), (lambda path: stamp(path, "slide"), "of a slide")]
)
def test_a_file_without_the_slides_tiles_says_so(tmp_path, write, words):
    write(tmp_path / "in.h5")
    status = import_features(tmp_path / "in.h5", MPP, tmp_path / "out.h5", "c")
    assert status.status == "unreadable"
    assert words in status.reason


def test_with_its_slide_a_file_gets_its_side_and_the_crops_of_its_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tissue = render("glands", (700, 700), MPP)
    writers = {"clam": clam, "stamp": stamp, "hpl": hpl, "far": lambda p: clam(p, CELLS + 3)}
    writers["no_slide"] = clam
    numbers = {key: number for number, key in enumerate(writers, len(writers) + 1)}
    for number in range(1, 2 * len(writers) + 1):
        (tmp_path / f"files/{number}").mkdir(parents=True)
    for key, write in writers.items():
        write_pyramid(tmp_path / f"files/{numbers[key] - len(writers)}/a.svs", tissue, MPP)
        write(tmp_path / f"files/{numbers[key]}/a.h5")
    (tmp_path / "files/5/a.svs").write_text("not a slide")
    sources = {
        "sources": [{"key": key, "path": "a.svs", "number": n} for n, key in enumerate(writers, 1)]
    }
    for command, job in {
        "qc - --slides files": {"settings": {}, "annotations": {}, "classes": []},
        "import-features - --slides files": {"features": numbers, "slide_ids": {"hpl": "a"}},
    }.items():
        done = CliRunner().invoke(app, command, json.dumps(sources | job), catch_exceptions=False)
        assert done.exit_code == 0, done.output
    for key in ("clam", "stamp", "hpl"):
        header = Embeddings.read(tmp_path / f"features/{key}.h5").header
        assert (header.side, header.slide_mpp) == (SIDE, MPP)
        assert SlideStatus.read(tmp_path / f"statuses/{key}.json").usable
        crop = read_crops(tmp_path / f"crops/{key}.h5")[3]
        shown = np.asarray(Image.open(io.BytesIO(crop.jpeg)))
        assert crop.caption.row == 3
        assert np.corrcoef(shown.ravel(), tissue[448:672, 224:448].ravel())[0, 1] > 0.9
    assert "beyond the slide" in SlideStatus.read(tmp_path / "statuses/far.json").reason
    assert SlideStatus.read(tmp_path / "statuses/no_slide.json").status == "unreadable"
    assert (tmp_path / "placed.txt").read_text().split() == ["clam.h5", "hpl.h5", "stamp.h5"]
