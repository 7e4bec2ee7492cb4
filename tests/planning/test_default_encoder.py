"""The default encoder follows the hardware, once."""

import json

import pytest

from cohorts import write_sheet
from histoprog.pipeline.preflight import checked_study
from pipelines import histoprog, programs, write_files
from stages import job, plan

GPU = 'echo "GPU 0: Tesla V100 (UUID: GPU-0)"'


@pytest.fixture
def sheet(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    write_files(tmp_path, {"a.svs": ""})
    return write_sheet(tmp_path / "sheet.csv", {"slide": ["a.svs"]})


@pytest.mark.parametrize(
    ("asked", "encoder", "mpp", "words"),
    [
        ({"device": "cuda"}, "midnight", 0.5, "the default on a GPU."),
        ({"device": "cuda", "tile_mpp": 1}, "midnight", 1, "the default on a GPU."),
        ({"device": "cpu"}, "dinov2-small", 1.8, "over 50 times as long"),
        ({"device": "cuda", "encoder": "dinov2-small"}, "dinov2-small", 1.8, None),
        ({"device": "cuda", "weights": "fetched_last_year"}, "dinov2-small", 1.8, None),
    ],
)
def test_the_default_follows_the_device(sheet, asked, encoder, mpp, words):
    planned = plan(sheet, **asked)
    assert job(planned, "embed")["settings"]["encoder"] == planned.parameters["encoder"] == encoder
    assert job(planned, "tile")["settings"]["tile_mpp"] == mpp
    assert words in planned.about_encoder if words else not planned.about_encoder


def test_a_gpu_leaves_the_scale_of_imported_tiles_alone(tmp_path):
    planned = plan(write_sheet(tmp_path / "s.csv", {"features": ["a.h5"]}), device="cuda")
    assert (planned.parameters["tile_mpp"], planned.about_encoder) == (1.8, "")


@pytest.mark.parametrize(
    ("earlier", "until", "encoder"),
    [
        ("dinov2-small", None, "dinov2-small"),
        ("dinov2-small", "qc", "midnight"),
        ("resnet18", None, "midnight"),
    ],
)
def test_a_study_keeps_the_default_that_it_embedded_with(sheet, earlier, until, encoder):
    stored = json.dumps({"encoder": earlier, "until": until})
    write_files(sheet.parent, {"out/pipeline_info/parameters.json": stored})
    asked = {"input": str(sheet), "outdir": str(sheet.parent / "out"), "device": "cuda"}
    assert checked_study(asked, sheet.parent / "out").parameters.encoder == encoder


def test_a_resumed_run_keeps_its_encoder_when_the_gpu_is_gone(sheet):
    def run(options, smi):
        command = f"run --input sheet.csv --until features -stub-run {options}"
        return histoprog(sheet.parent, command, PATH=programs(sheet.parent, **{"nvidia-smi": smi}))

    assert "The encoder is midnight, the default on a GPU." in run("", GPU)
    assert "The encoder is midnight, as in" in run("-resume --outdir other", "exit 9")
    jobs = [json.loads(path.read_text()) for path in sheet.parent.glob("work/*/*/.command.in")]
    assert [
        each["settings"]["encoder"] for each in jobs if "sources" in each and "row" in each
    ] == ["midnight"]
