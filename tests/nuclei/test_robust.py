"""The default features, and nuclei that another tool found."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image

from histoprog.formats.masks import Disc, MaskHeader, QcSettings
from histoprog.formats.regions import NucleiSettings
from histoprog.nuclei.imported import Segmentation, SegmentationError
from histoprog.nuclei.measurement import describe_tile
from histoprog.nuclei.vocabulary import feature_names, wording
from nuclei.drawing import GLASS, PINK, lattice, mask_of, picture_of

SLIDE = MaskHeader(slide_mpp=0.25, slide_width=512, slide_height=512, settings=QcSettings())
OVALS = lattice(32, radii=(6, 3))
TYPES = ["Tumor: Positive"] * 4 + ["Tumor"] * 8 + ["Immune cells"] * 4


def named(rgb, given=None, types=""):
    settings = NucleiSettings(nuclear_types=types)
    values = describe_tile(rgb, 0.5, settings, given)
    return dict(zip(feature_names(settings), values, strict=True))


def test_a_lattice_of_ovals_has_its_drawn_measures():
    found = named(picture_of(lattice(16, radii=(5, 2.5), angle=30)))
    assert found["size.median"] == pytest.approx(np.pi * 5 * 2.5, rel=0.25)
    assert found["shape.elongation"] == pytest.approx(2, rel=0.15)
    assert found["crowding.density"] == pytest.approx(1e6 / 16**2)
    assert found["orientation.local"] == pytest.approx(1, abs=0.01)
    assert found["pleomorphism.size"] == pytest.approx(0, abs=0.02)
    assert found["cytoplasm.clear_share"] == found["spaces.share"] == 0


def test_halos_are_clear_cytoplasm():
    rgb, halos = picture_of(lattice(32)), mask_of(lattice(32, radii=(10, 10))) > 0
    rgb[halos] = picture_of(lattice(32), ground=GLASS)[halos]
    assert named(rgb)["cytoplasm.clear_share"] > 0.9


@pytest.mark.parametrize("strength", [0.4, 1.4])
def test_the_strength_of_the_stain_moves_no_feature(strength):
    shifts = np.random.default_rng(0).uniform([-2, -2, 0, -1, 0], [2, 2, 2, 0, 180], (64, 5))
    rgb = picture_of(lattice(16) + shifts, ground=PINK)
    restained = (255 * (rgb / 255) ** strength).round().astype(np.uint8)
    assert named(restained) == pytest.approx(named(rgb), rel=0.08, abs=0.035)


def test_a_faded_slide_keeps_its_nuclei():
    faded = 255 * (picture_of(lattice(16), ground=PINK) / 255) ** 0.2
    assert named(faded.round().astype(np.uint8))["crowding.density"] == pytest.approx(1e6 / 16**2)


def test_smeared_colour_leaves_the_size_of_nuclei():
    """JPEG keeps brightness sharp, and colour coarse."""
    rgb = picture_of(lattice(16), ground=PINK)
    smeared = cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb)
    smeared[..., 1:] = cv2.GaussianBlur(smeared[..., 1:], (0, 0), 4)
    found = named(cv2.cvtColor(smeared, cv2.COLOR_YCrCb2RGB))
    assert found["size.median"] == pytest.approx(named(rgb)["size.median"], rel=0.01)


def test_nuclei_that_fill_the_tile_give_finite_features():
    mask = np.arange(1, 65, dtype=np.int32).reshape(8, 8).repeat(32, 0).repeat(32, 1)
    assert np.isfinite(list(named(picture_of([]), (mask, [""] * 64)).values())).all()


def test_the_papers_features_have_words_only_where_they_mean_the_same():
    assert wording("shape.area.median").more == "larger nuclei"
    assert wording("texture.sum_variance.mean").more == ""
    assert wording("type_share.Tumor").less == "fewer Tumor cells"


def rings(mpp=0.25, shift=0):
    turn = np.linspace(0, 2 * np.pi, 40)[:, None]
    circle = np.hstack([np.cos(turn), np.sin(turn)])
    return [(((x, y) + circle * (a, b)) / mpp + shift).tolist() for x, y, a, b, _ in OVALS]


def qupath(shift=0):
    """Cells, whose own outline is not the nucleus's, inside an annotation."""
    square = {"type": "Polygon", "coordinates": [[[0, 0], [512, 0], [512, 512], [0, 512]]]}
    cells = [
        {
            "geometry": square,
            "nucleusGeometry": {"type": "Polygon", "coordinates": [ring]},
            "properties": {"objectType": "cell", "classification": {"names": kind.split(": ")}},
        }
        for ring, kind in zip(rings(shift=shift), TYPES, strict=True)
    ]
    return {"features": [{"geometry": square, "properties": {"objectType": "annotation"}}, *cells]}


def hover_net(mag):
    """Its contours run through the centres of the last pixels."""
    mask = mask_of(OVALS, 10 / mag)
    found = (cv2.findContours(np.uint8(mask == n), 0, 1)[0][0][:, 0].tolist() for n in range(1, 17))
    nuclei = {n: {"contour": ring, "type": 1 + (n > 11)} for n, ring in enumerate(found)}
    return {"mag": mag, "nuc": nuclei}


def write(path, content):
    if isinstance(content, np.ndarray):
        Image.fromarray(content.astype(np.uint16)).save(path)
    else:
        path.write_text(json.dumps(content))
    return path


@pytest.mark.parametrize(
    ("name", "content", "types"),
    [
        ("a.geojson", qupath(), "tumor,Immune cells"),
        ("a.json", hover_net(40), "1,2"),
        ("a.json", hover_net(20), "1,2"),
        ("a.png", 3 * mask_of(OVALS, 0.25), ""),
        ("a.tif", mask_of(OVALS, 0.5), ""),
    ],
)
def test_another_tools_nuclei_are_measured_where_none_can_be_seen(tmp_path, name, content, types):
    given = Segmentation.read(write(tmp_path / name, content), SLIDE).draw(np.zeros(2), 512, 256)
    found, drawn, truth = named(picture_of([]), given, types), given[0] > 0, mask_of(OVALS) > 0
    assert np.sum(drawn & truth) / np.sum(drawn | truth) > 0.88
    assert found["size.median"] == pytest.approx(np.pi * 6 * 3, rel=0.08)
    assert list(found.values())[20:] == [0.75, 0.25][: 2 * bool(types)]


def test_qupath_counts_from_the_scanned_area_also_for_a_core(tmp_path):
    core = Disc(x=1000, y=1000, radius=300, reach=330, glass=GLASS)
    origin = tuple(100 - np.array(core.corner))
    header = SLIDE.model_copy(update={"slide_origin": origin, "core": core})
    found = Segmentation.read(write(tmp_path / "a.geojson", qupath(shift=700)), header)
    mask, _ = found.draw(np.array([800, 800]), 512, 256)
    assert np.mean((mask > 0) == (mask_of(OVALS) > 0)) > 0.99


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.png", mask_of(OVALS) > 0, "not numbered"),
        ("a.png", mask_of(OVALS)[:200], "shape of its slide"),
        ("a.geojson", {"features": []}, "holds no nuclei"),
        ("a.json", {"cells": 3}, "cannot be read"),
        ("a.json", {"nuc": {1: {"contour": rings(mpp=2)[0]}}}, "µm wide"),
    ],
)
def test_a_file_that_is_not_this_slides_nuclei_is_refused(tmp_path, name, content, said):
    with pytest.raises(SegmentationError, match=said):
        Segmentation.read(write(tmp_path / name, content), SLIDE)
