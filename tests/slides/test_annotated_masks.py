import json

import numpy as np
import pytest

from annotation_files import FORMATS, box, collection, feature
from histoprog.formats.masks import Ground, Mask, MaskHeader, QcSettings
from histoprog.formats.pictures import write_tiles
from histoprog.simulate.canvas import GLASS, write_pyramid
from histoprog.simulate.tissue import render
from histoprog.slides.qc import inspect_slide
from histoprog.slides.tiles import lay_grid
from slide_files import write_mrxs


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    """Four tiles of 400 µm by two: two columns of clean tissue, one under ink, one of glass."""
    pixels = render("solid tumour", (800, 400), 2).copy()
    pixels[:, 420:580] = pixels[:, 420:580] * (np.array((45, 165, 135)) / GLASS)
    pixels[:, 600:] = GLASS
    path = tmp_path_factory.mktemp("slide") / "slide.svs"
    write_pyramid(path, pixels, 2)
    return path


@pytest.fixture
def inspect(tmp_path):
    def annotated(slide, text, classes=None):
        (tmp_path / "drawn").write_text(text)
        return inspect_slide(slide, None, QcSettings(), tmp_path / "drawn", classes)

    return annotated


def test_only_annotated_tissue_is_kept_and_ink_elsewhere_costs_nothing(slide, inspect):
    found = inspect(slide, collection(feature("a", box(0, 0, 400, 400), box(200, 200, 360, 360))))
    assert (found.status.status, found.status.lost_shares) == ("ok", {})
    assert found.status.tissue_mm2 == pytest.approx(0.8**2 - 0.32**2, rel=0.01)
    assert found.mask.labels[70, 70] == Ground.OUTSIDE
    grid = lay_grid(found.mask, 400, 0.6)
    assert (grid.coords.tolist(), grid.dropped) == ([[0, 0], [200, 0], [0, 200]], {})


def test_artefact_shares_are_of_the_annotated_tissue(slide, inspect):
    status = inspect(slide, collection(feature("a", box(300, 0, 500, 400)))).status
    assert status.lost_shares == {"pen": pytest.approx(0.46, abs=0.03)}


def test_with_only_ignored_regions_all_other_tissue_is_kept(slide, inspect):
    found = inspect(slide, collection(feature("Ignore*", box(200, 0, 600, 400))))
    assert (found.status.status, found.status.lost_shares) == ("ok", {})
    assert lay_grid(found.mask, 400, 0.6).coords.tolist() == [[0, 0], [0, 200]]
    astray = inspect(slide, collection(feature("Ignore*", box(900, 0, 1100, 400))))
    assert "off the slide: it spans x 900 to 1,100" in astray.status.reason


def test_a_region_far_larger_than_the_slide_keeps_all_of_it(slide, inspect):
    found = inspect(slide, collection(feature("a", box(-900, -900, 2000, 2000))))
    assert found.status == inspect_slide(slide, None, QcSettings()).status


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "damaged"),
        (collection(feature("Stroma", box(0, 0, 400, 400))), '"Stroma"'),
        (collection(feature("Tumour", box(700, 0, 1100, 400))), "off the slide"),
        (collection(feature("Tumour", box(700, 0, 800, 400))), "none of the tissue"),
    ],
    ids=range(4),
)
def test_a_useless_annotation_excludes_the_slide_with_its_cause(slide, inspect, text, cause):
    found = inspect(slide, text, ["tumour"])
    assert found.status.status == "excluded"
    assert cause in found.status.reason
    assert found.mask is None or Ground.TISSUE not in found.mask.labels


def test_import_and_export_select_the_tissue_that_qupath_shows(tmp_path, inspect):
    tissue = render("solid tumour", (1000, 1000), 0.5)
    slide = write_mrxs(tmp_path / "x.mrxs", tissue, 0.5, origin=(10_000, 20_000))
    drawn = FORMATS["qupath"](("Tumour", box(500, 0, 1000, 1000)))
    inspect(slide, drawn).mask.write(tmp_path / "mask.h5")
    mask = Mask.read(tmp_path / "mask.h5")
    grid = lay_grid(mask, 250, 0.6)
    assert grid.coords.tolist() == [[10_500, 20_000], [10_500, 20_500]]

    out = tmp_path / "tiles.geojson"
    colours = {"a": (1, 2, 3)}
    write_tiles(out, mask.header, grid.coords, grid.side, "aa", colours, kind="annotation")
    first = json.loads(out.read_text())["features"][0]
    assert first["geometry"]["coordinates"][0][:4] == box(500, 0, 1000, 500)
    assert np.array_equal(inspect(slide, out.read_text()).mask.labels, mask.labels)


def test_each_tile_is_a_detection_with_its_class_colour_and_known_measurements(tmp_path):
    header = MaskHeader(slide_mpp=1, slide_width=99, slide_height=99, settings=QcSettings())
    colours = {"a": np.array([1, 2, 3], "u1"), '"b"': (4, 5, 6)}
    scores = {"score": np.array([0.123456, np.nan], "f4")}
    write_tiles(tmp_path / "t", header, np.zeros((2, 2), int), 9, list(colours), colours, scores)
    one, two = (each["properties"] for each in json.loads((tmp_path / "t").read_text())["features"])
    assert one == {
        "objectType": "detection",
        "classification": {"name": "a", "color": [1, 2, 3]},
        "measurements": {"score": 0.1235},
    }
    assert (two["classification"]["name"], two["measurements"]) == ('"b"', {})
