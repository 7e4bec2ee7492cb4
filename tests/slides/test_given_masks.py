"""Each mask is written as its tool's source writes it. The slide's left half is tissue."""

import json
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from annotation_files import box, collection, feature
from histoprog.formats.masks import PixelClass, QcSettings
from histoprog.simulate.canvas import GLASS, write_pyramid
from histoprog.simulate.tissue import render
from histoprog.slides.annotations import read_classes
from histoprog.slides.qc import inspect_slide
from stages import Run

KEPT = np.zeros((40, 80), bool)
KEPT[:20, :40] = True


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    pixels = np.full((320, 640, 3), GLASS, np.uint8)
    pixels[:, :320] = render("stroma", (320, 320), 2)
    write_pyramid(path := tmp_path_factory.mktemp("slide") / "a.svs", pixels, 2, (1,))
    return path


def inspect(slide, mask):
    return inspect_slide(slide, None, QcSettings(max_artefact_share=1), given_mask=mask)


def outline(corners, **properties):
    return feature("", corners) | {"properties": properties}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("a.svs_mask_use.png", KEPT.astype(np.uint8) * 255),
        ("a.svs_mask_use.png", KEPT),
        ("a.svs_MASK.png", (~KEPT).astype(np.uint16)),
        ("a.svs_mask.png", np.where(KEPT, 1, 7).astype(np.uint8)),
        ("a-labels.png", KEPT.astype(np.uint8)),
    ],
    ids=["HistoQC", "HistoQC in one bit", "GrandQC's tissue", "GrandQC", "QuPath"],
)
def test_picture_says_which_tissue_is_kept(slide, tmp_path, name, values):
    Image.fromarray(values).save(tmp_path / name)
    assert np.array_equal(inspect(slide, tmp_path / name).mask.labels[::2, ::2], KEPT)


def test_grandqcs_classes_are_lost_under_our_names(slide, tmp_path):
    values = np.full((8, 16), 7, np.uint8)
    values[:, :8], values[0, 12:] = np.array([1, 1, 1, 2, 3, 4, 5, 6])[:, None], 4
    Image.fromarray(values).save(tmp_path / "m.png")
    shares = {"fold": 1 / 8, "pen": 2 / 8, "edge": 1 / 8, "blur": 1 / 8}
    assert inspect(slide, tmp_path / "m.png").status.lost_shares == pytest.approx(shares, abs=0.01)


@pytest.mark.parametrize(
    "features",
    [
        [outline(box(0, 0, 320, 160), tissue_id=0)],
        [outline(box(0, 160, 320, 320), class_id=6, classification="OOF")],
        [feature("Ignore*", box(0, 160, 640, 320)), feature("Tissue", box(0, 0, 320, 320))],
    ],
    ids=["TRIDENT", "GrandQC", "QuPath"],
)
def test_outlines_say_which_tissue_is_kept(slide, tmp_path, features):
    (tmp_path / "m.geojson").write_text(collection(*features))
    kept = inspect(slide, tmp_path / "m.geojson").mask.labels == PixelClass.TISSUE
    assert np.mean(kept[::2, ::2] == KEPT) > 0.99


def test_only_qupath_counts_from_the_scanned_area(tmp_path):
    for properties, left in (({"tissue_id": 0}, 0), ({"objectType": "annotation"}, 500)):
        (tmp_path / "m.json").write_text(collection(outline(box(0, 0, 9, 9), **properties)))
        (area,) = read_classes(tmp_path / "m.json", (500, 700), 1, None).values()
        assert area.bounds[0] == left


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (np.arange(80) >= np.full((40, 1), 40), "keeps the glass"),
        (KEPT[:, :50], "not the proportions"),
        (np.dstack([KEPT, KEPT, ~KEPT]).astype(np.uint8) * 255, "meaning is not known"),
    ],
)
def test_wrong_picture_excludes_its_slide_with_the_cause(slide, tmp_path, values, words):
    Image.fromarray(values).save(tmp_path / "m.png")
    status = inspect(slide, tmp_path / "m.png").status
    assert (status.status, words in status.reason) == ("excluded", True)


def test_picture_that_claims_an_absurd_size_is_not_decoded(slide, tmp_path):
    Image.fromarray(KEPT).save(path := tmp_path / "m.png")
    stored = path.read_bytes()
    header = b"IHDR" + struct.pack(">2I", 2_000_000, 1_000_000) + stored[24:29]
    path.write_bytes(stored[:12] + header + zlib.crc32(header).to_bytes(4) + stored[33:])
    assert "the limit is" in inspect(slide, path).status.reason


def test_samplesheets_mask_decides_the_tissue_of_its_own_slide(slide, tmp_path):
    Image.fromarray(KEPT).save(tmp_path / "m.png")
    (tmp_path / "b.svs").write_bytes(slide.read_bytes())
    (sheet := tmp_path / "s.csv").write_text(f"slide,qc_mask\n{slide},m.png\nb.svs,\n")
    Run(tmp_path / "run", sheet, until="features").run("qc")
    found = [json.loads(path.read_text()) for path in tmp_path.glob("run/masks/*.json")]
    areas = sorted(status["tissue_mm2"] for status in found)
    assert areas == pytest.approx([0.64 * 0.32, 0.64 * 0.64], rel=0.03)
