import numpy as np
import pytest
import tifffile
from typer.testing import CliRunner

from histoprog.cli.app import app
from histoprog.slides.tiff import stage_origin
from histoprog.spatial import cell_tables
from histoprog.spatial.cell_tables import read_cells
from histoprog.spatial.cells import CellsError
from histoprog.spatial.sections import Canvas

QUPATH = """\
Image|Object type|Classification|Centroid X µm|Centroid Y µm|Nucleus: Area µm^2
a.tif|Cell|CD8|10.5|20|31.2
a.tif|Cell||1000.25|4|28
"""
INFORM = """\
Sample Name|Phenotype|Cell X Position|Cell Y Position|Nucleus Area (pixels)
a.im3|CD8|21|40|149
a.im3|#N/A|2000.5|8|215
"""
PLAIN = "x|y|phenotype\n21|40|CD8\n2000.5|8|other\n"
POINTS = [[21, 40], [2000.5, 8]]


@pytest.fixture
def read(tmp_path):
    def read(text, mpp=0.5, image=None, canvas=None, separator="\t", encoding="utf-8"):
        path = tmp_path / "table"
        path.write_bytes(text.replace("|", separator).encode(encoding))
        cells = read_cells(path, "cells.txt", mpp, image, canvas)
        return cells.points.tolist(), cells.phenotypes.tolist()

    return read


@pytest.mark.parametrize("text", [QUPATH, INFORM, PLAIN], ids=["qupath", "inform", "plain"])
@pytest.mark.parametrize(
    ("separator", "save"),
    [
        ("\t", str),
        (",", str),
        ("\t", lambda text: text.replace(".", ",")),
        (";", lambda text: text.replace(".", ",")),
        (",", lambda text: "\ufeffMy cells\r\n\r\n" + text.replace("\n", "\r\n||\r\n")),
        (",", lambda text: '"' + text.replace("|", '"|"').replace("\n", '"\n"')[:-1]),
        (",", lambda text: text.replace("\n", "|\n")),
    ],
)
def test_every_format_gives_the_same_cells_however_it_is_saved(read, text, separator, save):
    assert read(save(text), separator=separator) == (POINTS, ["CD8", "other"])


@pytest.mark.parametrize("encoding", ["cp1252", "mac_roman"])
def test_microns_are_known_in_other_encodings(read, encoding):
    assert read(QUPATH, encoding=encoding)[0] == POINTS


def test_qupath_pixels_need_no_scale(read):
    text = QUPATH.replace(" µm|", " px|").replace("Classification", "Class")
    assert read(text, mpp=None) == ([[10.5, 20], [1000.25, 4]], ["CD8", "other"])


def test_only_cells_are_kept_and_composite_classes_have_one_spelling(read):
    rows = ["Annotation|Tumor", "TMA core|", "Cell|CD8: CD4", "Cell|CD4: CD8", "Cell|Ignore*"]
    rows += ["Detection|Subcellular spot: Channel 2", "Detection|Tumor: Positive", "Cell|Negative"]
    rows += ["Cell|Artefact*", "Cell|Tumor: Fold*"]
    text = "Object type|Classification|Centroid X px|Centroid Y px\n"
    text += "".join(f"{row}|{n}|0\n" for n, row in enumerate(rows))
    points, phenotypes = read(text)
    assert [x for x, _ in points] == [2, 3, 6, 7]
    assert phenotypes == ["CD4: CD8", "CD4: CD8", "Tumor: Positive", "other"]


def test_older_qupath_annotations_are_known_by_their_count(read):
    text = "Class|Centroid X px|Centroid Y px|Num Detections\nTumor|5|5|1\nTumor|1|2|\n"
    assert read(text) == ([[1, 2]], ["Tumor"])


def test_inform_columns_by_marker_are_joined(read):
    text = "Cell X Position px|Cell Y Position px|Phenotype-CD8|Phenotype-CK\n"
    text += "1|1|CD8+|Other\n2|2|CD8-|CK-\n3|3|CD8+|CK+\n4|4|#N/A|Positive\n"
    assert read(text)[1] == ["CD8+", "other", "CD8+: CK+", "CK+"]


@pytest.mark.parametrize(
    ("first", "second", "image"),
    [
        ("s1.tif", "s10.tif", "scans/s1.tif"),
        ("s1.qptiff - resolution #1", "s2.qptiff - resolution #1", "s1.qptiff"),
        ("s_[1,2].im3", "s_[1,3].im3", "s_[1,2]_component_data.tif"),
    ],
)
def test_a_merged_table_gives_the_cells_of_the_image(read, monkeypatch, first, second, image):
    monkeypatch.setattr(cell_tables, "_ROWS_AT_ONCE", 2)
    header = "Image|x|y|phenotype\n"
    text = f"{header}{second}|1|1|A\n{first}|2|2|B\n{header}{second}|3|3|B\n{first}|4|4|A\n"
    assert read(text, image=image) == ([[2, 2], [4, 4]], ["B", "A"])
    for other in (None, "else.tif"):
        with pytest.raises(CellsError, match="cells of 2 images"):
            read(text, image=other)


def test_scenes_of_one_file_are_not_one_plane(read):
    with pytest.raises(CellsError, match="cells of 2 images"):
        read("Image|x|y|Class\ns.czi - #1|1|1|A\ns.czi - #2|1|1|A\n", image="s.czi")


def test_inform_microns_count_from_the_stage(read, tmp_path):
    text = "Phenotype|Cell X Position|Cell Y Position|Nucleus Area (square microns)\n"
    text += "A|15010|50020|30\n"
    image = tmp_path / "field.tif"
    position = [(286, 5, 1, (3, 2)), (287, 5, 1, (5, 1))]
    options = {"resolution": (2e4, 2e4), "resolutionunit": "CENTIMETER", "extratags": position}
    tifffile.imwrite(image, np.zeros((60, 60), np.uint8), **options)
    assert read(text, image="field.tif", canvas=Canvas(60, 60, stage_origin(image)))[0] == [
        [20, 40]
    ]
    with pytest.raises(CellsError, match=r"where field\.tif lies on the stage is not known"):
        read(text, image="field.tif", canvas=Canvas(10**6, 10**6))


FIELD_PX = np.array([[8, 7], [1201, 940], [1860, 1395]])
FIELD = "Set4_[16142,55840]"
CENTRE_UM = np.array([16142, 55840])


def field(mpp, origin=None):
    origin = origin or tuple(CENTRE_UM - np.array([934, 700]) * mpp)
    return Canvas(1868, 1400, origin, recorded_mpp=mpp)


def inform(points, unit="microns", fields=(FIELD,) * 3):
    rows = (f"s.qptiff|{name}|A|{x}|{y}|1\n" for name, (x, y) in zip(fields, points, strict=True))
    header = f"Sample Name|Annotation ID|Phenotype|Cell X Position|Cell Y Position|Axis ({unit})\n"
    return header + "".join(rows)


@pytest.mark.parametrize("mpp", [0.2491, 0.4981, 0.5, 0.9962])
@pytest.mark.parametrize("origin", [None, (0, 0), (40, 1)])
@pytest.mark.parametrize("pixels_per_micron", ["default", "auto", "exact", "nominal"])
def test_phenoptrs_microns_lead_back_to_informs_pixels(read, mpp, origin, pixels_per_micron):
    """The conversions are those of phenoptr's read_cell_seg_data."""
    canvas = field(mpp, origin)
    microns = {
        "default": FIELD_PX / 2,
        "auto": FIELD_PX * mpp + canvas.origin_um,
        "exact": FIELD_PX * mpp,
        "nominal": FIELD_PX / round(1 / mpp),
    }[pixels_per_micron]
    found, _ = read(inform(microns), mpp, f"{FIELD}_component_data.tif", canvas)
    np.testing.assert_allclose(found, FIELD_PX, atol=1e-6 if pixels_per_micron != "nominal" else 8)


def test_phenoptrs_default_needs_no_image_and_no_scale(read):
    for canvas, image in ((None, None), (Canvas(1868, 1400), "renamed.tif"), (field(1), "f.tif")):
        assert read(inform(FIELD_PX / 2), None, image, canvas)[0] == FIELD_PX.tolist()


@pytest.mark.parametrize("decimals", [0, 1])
def test_microns_on_the_stage_are_not_taken_for_a_field_that_would_fit_the_scan(read, decimals):
    scan, microns = Canvas(90_000, 90_000, (1000, 2000)), (FIELD_PX + 5000.3).round(decimals)
    found, _ = read(inform(microns, fields="abc"), 0.4981, "s.qptiff", scan)
    np.testing.assert_allclose(found, (microns - (1000, 2000)) / 0.4981)


@pytest.mark.parametrize(
    "text", [inform(FIELD_PX, "pixels"), inform(FIELD_PX / 2)], ids=["px", "um"]
)
@pytest.mark.parametrize(
    ("image", "canvas"),
    [
        ("s.qptiff", Canvas(40_000, 60_000, (5000, 30_000), recorded_mpp=0.5)),
        ("s.ome.tif", Canvas(40_000, 60_000)),
        ("Set4_[17076,55840]_component_data.tif", Canvas(1868, 1400)),
    ],
)
def test_a_fields_cells_are_not_put_on_the_whole_scan_or_another_field(read, text, image, canvas):
    with pytest.raises(CellsError, match=r"corner of the field \[16142,55840\]"):
        read(text, 0.5, image, canvas)


def test_positions_on_the_stage_are_not_written_as_an_images_pixels(tmp_path):
    (table := tmp_path / "t.txt").write_text(inform(FIELD_PX + CENTRE_UM).replace("|", "\t"))
    arguments = ["cells", str(table), "--mpp", "0.5"]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert "--image" in CliRunner().invoke(app, [*arguments, "--out", f"{tmp_path}/o.csv"]).output
    assert not (tmp_path / "o.csv").exists()


def test_fields_that_count_from_their_own_corners_are_not_piled_up(read):
    with pytest.raises(CellsError, match="holds 2 fields"):
        read(inform(FIELD_PX / 2, fields="aab"), 0.5, "s.qptiff", field(0.5))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (QUPATH, {"mpp": None}, "if_mpp"),
        (QUPATH, {"canvas": Canvas(1000, 1000)}, "1 of its 2 cells outside"),
        (QUPATH, {"encoding": "utf-16"}, "not UTF-8"),
        (QUPATH.replace("CD8", "CD8é"), {"encoding": "cp1252"}, "not in UTF-8"),
        (QUPATH.replace("|Cell|", "|Annotation|"), {}, "holds no cells"),
        (QUPATH.replace("Classification", "Name"), {}, "Classify the cells"),
        (QUPATH.replace("|Cell|", "|Cel|", 1), {}, 'object type "cel"'),
        (QUPATH[:-4], {}, "cut short in row 3"),
        (INFORM.replace(" (pixels)", ""), {}, "pixels or µm"),
        (INFORM.replace("21|40", "|"), {}, 'row 2: "Cell X Position" is empty'),
        (PLAIN.replace("40", "NaN"), {}, 'row 2: "y" is "NaN"'),
        (PLAIN.replace(".", ","), {"separator": ","}, "row 3: has 4 cells"),
        (PLAIN.replace("2000.5", "2,000"), {"separator": ";"}, "thousands or decimals"),
        (PLAIN.replace("CD8", '"CD8'), {}, "row 2: a quotation mark"),
        (PLAIN + PLAIN, {}, "row 4: repeats the header"),
        ("x|y|x|phenotype\n1|2|3|A\n", {}, '2 columns named "x"'),
        ("", {}, "no columns of positions"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(read, text, options, message):
    with pytest.raises(CellsError, match=rf"^cells\.txt.*{message}"):
        read(text, **options)


def test_a_table_given_for_several_sections_must_name_the_image(tmp_path):
    path = tmp_path / "cells.csv"
    path.write_text("Image,x,y,phenotype\na.tif,1,2,T\n")
    assert read_cells(path, "cells.csv", 1, "a.tif", shared=True).points.tolist() == [[1, 2]]
    with pytest.raises(CellsError, match=r'none of its rows names "b\.tif"'):
        read_cells(path, "cells.csv", 1, "b.tif", shared=True)


def test_qupath_counts_from_the_scanned_area_and_a_plain_table_does_not(tmp_path):
    path, canvas = tmp_path / "cells.csv", Canvas(900, 900, scanned_from=(500, 250))
    for header, expected in (("Centroid X µm,Centroid Y µm", [520, 290]), ("x µm,y µm", [20, 40])):
        path.write_text(f"{header},Classification\n10,20,T\n")
        assert read_cells(path, "cells.csv", 0.5, "a.mrxs", canvas).points.tolist() == [expected]


def test_microns_are_refused_under_a_corrected_scale(tmp_path):
    path = tmp_path / "cells.csv"
    path.write_text("Centroid X µm,Centroid Y µm,Classification\n10,20,T\n")
    with pytest.raises(CellsError, match="Export them in pixels"):
        read_cells(path, "cells.csv", 1, "a.tif", Canvas(900, 900, recorded_mpp=0.5))


def test_a_table_may_declare_its_separator_as_any_other_may(read):
    assert read("sep=:\n" + PLAIN, separator=":") == (POINTS, ["CD8", "other"])
