import json
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from PIL import Image

from histoprog.formats.masks import Disc, QcSettings
from histoprog.formats.pictures import write_tiles
from histoprog.formats.regions import NucleiSettings
from histoprog.nuclei.measurement import describe_slide
from histoprog.pipeline.stage import staged
from histoprog.simulate.canvas import write_pyramid
from histoprog.simulate.tissue import PATTERNS, render
from histoprog.slides.qc import inspect_slide
from histoprog.slides.reader import open_slide, reopen
from histoprog.slides.tiles import lay_grid
from pipelines import write_files

GLASS = (244, 243, 245)
CORE = Disc(x=900, y=500, radius=300, reach=345, glass=GLASS)


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    """Tissue all over, so that only the disc can make a core of it."""
    path = tmp_path_factory.mktemp("array") / "scan.svs"
    write_pyramid(path, render(next(iter(PATTERNS)), (1400, 1000), 1.0), 1.0)
    return path


def test_a_core_shows_its_own_pixels_and_none_of_a_neighbours(tmp_path):
    pixels = np.full((1000, 1400, 3), 30, np.uint8)
    pixels[500:520, 900:940] = 200, 0, 0
    Image.fromarray(pixels).save(tmp_path / "scan.png")
    with open_slide(tmp_path / "scan.png", 1.0, core=CORE) as core:
        seen = core.read((-100, -100, 890, 890), (890, 890))
    assert (seen[445:465, 445:485] == (200, 0, 0)).all()
    assert np.sum((seen != GLASS).any(axis=2)) == pytest.approx(np.pi * 345**2, rel=1e-3)


def test_the_few_tiles_of_a_core_are_centred_on_it(scan):
    mask = inspect_slide(scan, None, QcSettings(), core=CORE).mask
    assert lay_grid(mask, 403, 0.6).coords.tolist() == [[143, 143]]


def test_stored_tiles_count_from_the_corner_of_the_scan(scan, tmp_path):
    mask = inspect_slide(scan, None, QcSettings(), core=CORE).mask
    with reopen(scan, mask.header) as core:
        tiles = describe_slide(core, mask, NucleiSettings(), None, tmp_path / "tiles.h5")
    with h5py.File(tmp_path / "tiles.h5") as file:
        stored = file["coords"][:]
    np.testing.assert_allclose(stored.mean(axis=0) + 64, (900, 500), atol=15)
    path, classes = tmp_path / "tiles.geojson", ["a"] * tiles.tiles
    write_tiles(path, mask.header, tiles.coords(), 128, classes, {"a": (0, 0, 0)})
    drawn = json.loads(path.read_text())["features"]
    assert [each["geometry"]["coordinates"][0][0] for each in drawn] == stored.tolist()


def test_an_annotation_of_the_whole_array_applies_to_each_core(scan, tmp_path):
    left = [[[0, 0], [900, 0], [900, 1000], [0, 1000], [0, 0]]]
    (tmp_path / "a.geojson").write_text(json.dumps({"type": "Polygon", "coordinates": left}))
    whole, half = (
        inspect_slide(scan, None, QcSettings(), annotation, core=CORE).status.tissue_mm2
        for annotation in (None, tmp_path / "a.geojson")
    )
    assert half == pytest.approx(whole / 2, rel=0.1)


def test_a_core_marked_as_lost_is_excluded_whatever_lies_there(scan):
    found = inspect_slide(scan, None, QcSettings(), core=CORE.model_copy(update={"present": False}))
    assert (found.status.status, found.mask) == ("excluded", None)


def test_threads_can_share_a_scan_that_is_several_files(tmp_path):
    names = ["a.mrxs", *(f"a/Data{number}.dat" for number in range(20))]
    layout = {"1": {"name": "a.mrxs", "files": {name: n for n, name in enumerate(names, 1)}}}
    files = {f"slides/{n}/file": name for n, name in enumerate(names, 1)}
    write_files(tmp_path, files | {"slides/22/all.layout.json": json.dumps(layout)})

    def read(_):
        folder = staged(tmp_path / "slides", 1).parent
        return [(folder / name).read_text() for name in names]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(read, range(64))) == [names] * 64
