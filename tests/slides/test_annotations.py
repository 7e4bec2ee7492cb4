import json
import math
from contextlib import suppress

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from annotation_files import FORMATS, asap, box, collection, feature, layers, region
from histoprog.formats.masks import Mask, MaskHeader, PixelClass, QcSettings
from histoprog.formats.pictures import write_tiles
from histoprog.simulate.canvas import GLASS, write_pyramid
from histoprog.simulate.tissue import render
from histoprog.slides import annotations
from histoprog.slides.annotations import AnnotationError, read_annotations
from histoprog.slides.qc import inspect_slide
from histoprog.slides.tiles import lay_grid
from slide_files import write_mrxs

every_format = pytest.mark.parametrize("kind", FORMATS)
BIG, SMALL, APART = box(0, 0, 100, 100), box(10, 10, 30, 30), box(200, 0, 210, 10)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("annotations") / "drawn"

    def saved_and_read(text, classes=None, origin=(0, 0), encoding="utf-8"):
        path.write_text(text, encoding)
        return read_annotations(path, classes, origin)

    return saved_and_read


corner, side = st.integers(0, 20), st.integers(1, 10)
rectangles = st.tuples(st.sampled_from(["Tumour", "Stroma & <fat>"]), corner, corner, side, side)


@every_format
@given(drawn=st.lists(rectangles, min_size=1, max_size=6))
def test_the_chosen_rectangles_cover_the_pixels_that_painting_them_does(read, kind, drawn):
    chosen, painted = drawn[0][0], np.zeros((30, 30), bool)
    for name, x, y, width, height in drawn:
        painted[y : y + height, x : x + width] |= name == chosen
    text = FORMATS[kind](*((name, box(x, y, x + w, y + h)) for name, x, y, w, h in drawn))
    y, x = np.mgrid[:30, :30] + 0.5
    assert np.array_equal(shapely.contains_xy(read(text, [chosen.swapcase()]), x, y), painted)


point = st.tuples(st.integers(0, 12), st.integers(0, 12))


@every_format
@given(scribbles=st.lists(st.lists(point, max_size=25), max_size=3))
def test_any_scribble_gives_a_valid_area_or_a_reason(read, kind, scribbles):
    area = read(FORMATS[kind](("a", APART), *(("a", points) for points in scribbles)))
    assert area.is_valid
    assert area.geom_type in ("Polygon", "MultiPolygon")
    assert 100 <= area.area <= 100 + 12 * 12


@every_format
@given(at=st.floats(0, 1), length=st.integers(0, 30), junk=st.text('<>[]{}",:-.e019 n', max_size=4))
def test_a_damaged_file_is_read_or_refused_but_never_crashes(read, kind, at, length, junk):
    text = FORMATS[kind](("a", BIG), ("b", APART))
    start = int(at * len(text))
    with suppress(AnnotationError):
        assert read(text[:start] + junk + text[start + length :]).is_valid


words = st.sampled_from(["type", "Polygon", "geometry", "coordinates", "features", "properties"])
any_json = st.recursive(
    st.none() | st.floats() | st.integers() | words,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(words, inner),
)


@given(rings=any_json, classification=any_json)
def test_any_json_in_a_feature_is_read_or_refused_but_never_crashes(read, rings, classification):
    odd = feature("a", BIG)
    odd["geometry"]["coordinates"], odd["properties"]["classification"] = rings, classification
    with suppress(AnnotationError):
        assert read(collection(feature("a", APART), odd)).area >= 100


@every_format
@pytest.mark.parametrize(
    ("points", "area"),
    [
        pytest.param([(0, 0), (10, 10), (10, 0), (0, 10)], 50, id="figure of eight"),
        pytest.param([*BIG, BIG[0], *SMALL, SMALL[0]], 10_000, id="a part circled twice"),
        pytest.param([*BIG, (0, 50), (-40, 50), (0, 50)], 10_000, id="a spur"),
    ],
)
def test_an_outline_that_touches_itself_keeps_all_that_it_circles(read, kind, points, area):
    assert read(FORMATS[kind](("a", points))).area == pytest.approx(area)


@pytest.mark.parametrize(("kind", "left"), [("qupath", 10_000), ("aperio", 10_000), ("asap", 0)])
def test_only_asap_counts_from_the_corner_of_the_whole_plane(read, kind, left):
    found = read(FORMATS[kind](("a", BIG)), origin=(10_000, 20_000))
    assert found.bounds == (left, 2 * left, left + 100, 2 * left + 100)


@every_format
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows_gives_the_same(read, kind, encoding):
    text = FORMATS[kind](("Nécrose", BIG), ("b", APART))
    assert read(text, [" NÉCROSE"], encoding=encoding).area == 10_000


@every_format
def test_a_class_can_be_cut_out(read, kind):
    text = FORMATS[kind](("tissue", BIG), ("negative", SMALL), ("other", APART))
    assert read(text).area == 10_100
    assert read(text, ["tissue", "-negative"]).area == 9_600
    assert read(text, ["-negative", "-absent"]).area == 9_700


@every_format
def test_a_missing_class_is_refused_with_those_that_are_there(read, kind):
    with pytest.raises(AnnotationError, match=r'"tumor".*"Stroma", "Tumour"'):
        read(FORMATS[kind](("Tumour", BIG), ("Stroma", APART)), ["tumor"])


def test_qupath_holes_and_multipolygons_in_any_wrapping(read):
    both = feature("a", BIG, SMALL)
    polygons = [both["geometry"]["coordinates"], [APART]]
    both["geometry"] = {"type": "MultiPolygon", "coordinates": polygons}
    for text in (collection(both), *map(json.dumps, ([both], both, both["geometry"]))):
        assert read(text).area == 10_000 - 400 + 100


@pytest.mark.parametrize(
    ("properties", "choice"),
    [
        ({"classification": {"names": ["Tumor", "Positive"]}}, "tumor: positive"),
        ({"classification": {"name": "Tumor: Positive"}}, "tumor"),
        ({"name": "UT"}, "ut"),
        (None, "unclassified"),
    ],
)
def test_qupath_objects_are_chosen_by_class_or_else_by_name(read, properties, choice):
    text = collection(feature("", BIG) | {"properties": properties}, feature("b", APART))
    assert read(text, [choice]).area == 10_000


@pytest.mark.parametrize(
    "text",
    [
        collection(),
        collection(feature("a", BIG, kind="detection"), feature("a", BIG, kind="cell")),
        collection(feature("a", BIG) | {"id": "PathCellObject", "properties": {}}),
        json.dumps([{"type": kind, "coordinates": BIG} for kind in ("LineString", "MultiPoint")]),
        layers(("arrow and ruler", region(BIG[::2], kind=3) + region(BIG, kind=4))),
        layers(("a", region(BIG, negative=1))),
        asap(("a", BIG), kind="PointSet"),
    ],
    ids=range(7),
)
def test_points_lines_and_detections_enclose_no_region(read, text):
    with pytest.raises(AnnotationError, match="encloses no region"):
        read(text)


@pytest.mark.parametrize(("kind", "area"), [(1, 8_000), (2, math.pi * 50 * 40)])
def test_aperio_rectangles_and_ellipses_are_given_by_two_corners(read, kind, area):
    found = read(layers(("a", region([(110, 20), (10, 100)], kind))))
    assert found.area == pytest.approx(area, rel=1e-3)
    assert found.bounds == pytest.approx((10, 20, 110, 100))


def test_an_aperio_negative_region_cuts_its_own_layer_and_spares_an_island(read):
    holed = region(BIG) + region(SMALL, negative=1) + region(box(15, 15, 20, 20))
    text = layers(("a", holed), ("b", region(box(0, 0, 40, 40))))
    assert (read(text, ["a"]).area, read(text, ["b"]).area) == (10_000 - 400 + 25, 1_600)
    assert read(layers(("a", region(BIG)), ("folds", region(SMALL, negative=1)))).area == 9_600


def test_aperio_regions_are_chosen_by_text_attribute_or_layer_number(read):
    text = layers(("", region(BIG)), ("", region(SMALL) + region(APART, text="G3")))
    attribute = '<Attributes><Attribute Name="CaP" Value=""/></Attributes><Regions>'
    text = text.replace("<Regions>", attribute, 1)
    assert [read(text, [name]).area for name in ("cap", "layer 2", "g3")] == [10_000, 500, 100]


def test_asap_groups_nest_and_may_have_decimal_commas(read):
    groups = '<Group Name="G3" PartOfGroup="tumour"/><Group Name="tumour" PartOfGroup="None"/>'
    text = asap(("G3", box(0, 0, "2,5", 10)), ("None", APART), groups=groups)
    assert read(text, ["tumour"]).area == 25


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "damaged"),
        ("<svg/>", "is not QuPath"),
        ('{"slide": 1}', "is not QuPath"),
        ("[" * 100_000, "damaged"),
        (asap(("a", box(0, 0, "nan", 5))), "damaged"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><Annotations>&b;</Annotations>', "entities"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(AnnotationError, match=cause):
        read(text)


@every_format
@pytest.mark.parametrize(("what", "limit"), [("bytes", 99), ("polygons", 2), ("vertices", 11)])
def test_a_file_past_a_limit_is_refused(read, kind, what, limit, monkeypatch):
    monkeypatch.setattr(annotations, f"_MAX_{what.upper()}", limit)
    with pytest.raises(AnnotationError, match=f"limit of {limit} {what}"):
        read(FORMATS[kind](*[("a", BIG)] * 3))


def test_an_endless_scribble_is_refused(read):
    points = np.random.default_rng(0).uniform(0, 1000, (3000, 2)).tolist()
    with pytest.raises(AnnotationError, match="crosses itself"):
        read(collection(feature("a", points)))


@pytest.mark.parametrize("name", ["Ignore*", "Fold*", "Tumor: Fold*", "Region*"])
@pytest.mark.parametrize("classes", [None, ["Tumor"]])
def test_a_class_that_qupath_ignores_is_left_out_inside_a_region_and_beside_it(read, name, classes):
    text = collection(feature("Tumor", BIG), feature(name, SMALL), feature(name, APART))
    assert read(text, classes).equals(shapely.Polygon(BIG, [SMALL]))


def test_an_ignored_region_wins_over_what_it_covers_but_a_region_of_interest_frames_it(read):
    overhanging = box(90, 0, 110, 10)
    drawn = [feature("Tumor", ring) for ring in (SMALL, overhanging, APART)]
    assert read(collection(*drawn, feature("Ignore*", BIG))).area == 100 + 100
    assert read(collection(*drawn, feature("Region*", BIG))).area == 400 + 200 + 100


def test_an_ignored_class_is_kept_only_by_its_starred_name(read):
    text = collection(feature("Region*", BIG), feature("Ignore*", SMALL))
    assert read(text, ["region*"]).area == 10_000 - 400
    with pytest.raises(AnnotationError, match=r"--annotation_classes 'Region\*'"):
        read(text)


def test_an_asterisk_means_nothing_in_an_objects_name_or_another_programs_class(read):
    named = feature(None, SMALL)
    named["properties"]["name"] = "look here*"
    assert read(collection(named)).area == read(asap(("Tumor*", SMALL))).area == 400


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
    assert found.mask.labels[70, 70] == PixelClass.OUTSIDE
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
    assert found.mask is None or PixelClass.TISSUE not in found.mask.labels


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
    write_tiles(out, mask.header, grid.coords, grid.side, "aa", colours)
    out.write_text(out.read_text().replace("detection", "annotation"))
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
