"""Other tools' tables and features in a whole study, and an encoder that the pipeline trains."""

import h5py
import numpy as np
import pytest

from cohorts import write_sheet
from histoprog.formats.cohort import key_of
from histoprog.simulate.canvas import write_pyramid
from histoprog.simulate.tissue import render
from pipelines import histoprog
from stages import Run, job, plan, read_csv


@pytest.mark.parametrize(
    ("text", "parameters", "paths"),
    [
        ("case_id,slide_id,label\nP,a,X", {"features_path": "pt/SLIDE_ID.pt"}, ["pt/a.pt"]),
        ("wsi,case_id,mpp\nx/a.svs,P,0.5", {"features_path": "SLIDE_ID.h5"}, ["x/a.svs", "a.h5"]),
        ("PATIENT,FILENAME\nP,a", {}, ["a.h5"]),
        ("PATIENT,FILENAME\nP,a.h5", {"features_path": "f/SLIDE_ID.h5"}, ["f/a.h5"]),
        ("samples,slides\nP,a", {"features_path": "all.h5"}, ["all.h5"]),
    ],
)
def test_another_tools_table_is_a_samplesheet(tmp_path, text, parameters, paths):
    (tmp_path / "sheet.csv").write_text(text)
    planned = plan(tmp_path / "sheet.csv", **parameters)
    (specimen,) = job(planned, "summarise-qc")["specimens"]
    assert (specimen["patient_id"], specimen["slide_id"]) == ("P", "a")
    assert planned.batches[0].paths == paths


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"encoder": "uni"}, (0.5, 256)),
        ({"encoder": "uni", "tile_mpp": 1}, (1, 256)),
        ({}, (1.8, 224)),
    ],
)
def test_an_encoder_brings_its_own_scale(tmp_path, parameters, expected):
    used = plan(write_sheet(tmp_path / "s.csv", {"slide": ["a.svs"]}), **parameters).parameters
    assert (used["tile_mpp"], used["tile_px"]) == expected


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"encoder": "hpl"}, "--weights DIR"),
        ({"pretrain": "hpl", "encoder": "uni"}, "a new encoder"),
    ],
)
def test_an_encoder_without_a_source_of_weights_or_with_two_is_refused(tmp_path, parameters, words):
    assert (
        words
        in plan(write_sheet(tmp_path / "s.csv", {"slide": ["a.svs"]}), **parameters).problems[0]
    )


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slides")
    for pattern in ("glands", "stroma"):
        write_pyramid(folder / f"{pattern}.svs", render(pattern, (600, 600)), 1)
    return folder


def test_stamps_features_beside_their_slide_give_galleries_and_maps(slides):
    corners_um = [[10, 20], [266, 20], [10, 276]]
    with h5py.File(slides / "stamp.h5", "w") as file:
        file["feats"], file["coords"] = np.eye(3, dtype=np.float16), np.array(corners_um, float)
        file.attrs.update(unit="um", tile_size_um=256, extractor="ctranspath")
    sheet = write_sheet(
        slides / "both.csv", {"slide": ["glands.svs"], "features": "stamp.h5", "mpp": 2}
    )
    run = Run(slides / "both", sheet, show_count=1, min_sharpness=0).measure().learn().describe()
    drawn = run.json(f"cluster_maps/{key_of('stamp')}.geojson")["features"]
    assert drawn[1]["geometry"]["coordinates"][0][:3] == [[133, 10], [261, 10], [261, 138]]
    assert (run.folder / "pages/review/clusters.html").read_text().count('alt="Typical tile"') == 3
    assert '"name": "Clusters"' in (run.folder / "report.html").read_text()


def test_the_pipeline_trains_an_encoder_on_development_slides_alone(slides):
    rows = {"slide": ["glands.svs", "stroma.svs"], "cohort": ["development", "abroad"]}
    write_sheet(slides / "sheet.csv", rows)
    small = "--pretrain_epochs 2 --pretrain_batch 8 --tile_px 64 --tile_mpp 2 --until features"
    histoprog(slides, f"run --input sheet.csv --pretrain timm:test_resnet {small}")
    assert read_csv(slides / "results/slides.csv").tiles.tolist() == [16, 16]
    assert "on 16 tiles of 1 development slide" in (slides / "results/report.html").read_text()
    assert len(read_csv(slides / "results/encoder/loss.csv")) == 2
    assert (slides / "results/encoder/model.safetensors").exists()
