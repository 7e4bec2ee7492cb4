import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import timm
import torch
from openslide import OpenSlide
from torchvision.transforms.functional import normalize
from transformers import AutoModel

from cohorts import write_sheet
from histoprog.devices import choose_device
from histoprog.encoders.encoder import Encoder
from histoprog.encoders.graphs import ov
from histoprog.encoders.weights import fetch_weights
from histoprog.errors import HistoprogError
from histoprog.formats.cohort import key_of
from histoprog.formats.embeddings import Embeddings, EncoderSettings
from histoprog.formats.pictures import read_crops
from histoprog.pipeline.plan import jobs_of
from histoprog.simulate.canvas import write_pyramid
from histoprog.simulate.tissue import PATTERNS, render
from stages import Run, job, plan, read_csv

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def by_library(name, tiles):
    batch = normalize(torch.from_numpy(tiles).permute(0, 3, 1, 2) / 255, *IMAGENET)
    with torch.no_grad():
        if name == "resnet18":
            return timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()(
                batch
            )
        return AutoModel.from_pretrained("facebook/dinov2-small")(batch).pooler_output


@pytest.fixture(scope="module")
def tiles():
    return np.stack([render(pattern, (224, 224), 1.8, 0) for pattern in PATTERNS])


def encoder(folder, name, device="cpu", **settings):
    fetch_weights(name, folder)
    return Encoder(EncoderSettings(encoder=name, **settings), folder, device)


def centred_cosine(first, second):
    first, second = (torch.as_tensor(x - x.mean(axis=0)) for x in (first, second))
    return torch.cosine_similarity(first, second).min()


@pytest.mark.parametrize("name", ["resnet18", "dinov2-small"])
def test_embeddings_are_the_librarys_own(tmp_path, tiles, name):
    found = encoder(tmp_path, name, precision="float32")(tiles)
    np.testing.assert_allclose(found, by_library(name, tiles), atol=1e-3)


def test_bfloat16_stays_close_to_float32(tmp_path, tiles):
    full, half = (
        encoder(tmp_path, "resnet18", precision=p)(tiles) for p in ("float32", "bfloat16")
    )
    assert not np.array_equal(full, half)
    assert centred_cosine(full, half) > 0.995


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["resnet18", "dinov2-small"])
def test_the_gpu_stays_close_to_the_cpu(tmp_path, tiles, name):
    on_cpu = encoder(tmp_path, name, precision="float32")(tiles)
    assert centred_cosine(on_cpu, encoder(tmp_path, name, "cuda")(tiles)) > 0.995


def test_a_gpu_that_runs_out_of_memory_gets_half_the_batch_from_then_on(tmp_path, tiles):
    subject, tried = encoder(tmp_path, "resnet18", precision="float32"), []
    expected, run = subject(tiles), subject._run

    def small_gpu(batch, holds=2):
        tried.append(len(batch))
        if len(batch) > holds:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return run(batch)

    subject._run = small_gpu
    for _ in range(2):
        np.testing.assert_allclose(subject(tiles), expected, atol=1e-4)
    assert tried == [5, 2, 2, 1, 2, 2, 1]
    subject._run = lambda batch: small_gpu(batch, holds=0)
    with pytest.raises(HistoprogError, match="too little free memory for one tile"):
        subject(tiles)


def test_openvino_is_imported_without_its_telemetry():
    reporter = ov.tools.ovc.telemetry
    assert type(reporter).__module__ == "openvino.tools.ovc.telemetry_stub"


def test_an_absent_gpu_is_an_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(HistoprogError, match="sees no GPU"):
        choose_device("cuda")


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    """Sixteen tiles a slide. Only the finest level is damaged, which QC does not read."""
    folder = tmp_path_factory.mktemp("slides")
    tissue = render("glands", (896, 896), 0.5, 0)
    for name in ("good", "corrupt", "truncated"):
        write_pyramid(folder / f"{name}.svs", tissue, 0.5, tile_px=224)
    write_pyramid(folder / "blank.svs", np.full_like(tissue, 244), 0.5)
    write_pyramid(folder / "unscaled.svs", tissue, None, tile_px=224)
    with tifffile.TiffFile(folder / "corrupt.svs") as file:
        offset, length = file.pages[0].dataoffsets[5], file.pages[0].databytecounts[5]
    with (folder / "corrupt.svs").open("r+b") as file:
        file.seek(offset)
        file.write(bytes(length))
    (folder / "truncated.svs").write_bytes((folder / "good.svs").read_bytes()[:9000])
    rows = [{"slide_id": path.stem, "slide": path.name} for path in folder.glob("*.svs")]
    rescued = {"slide_id": "rescued", "slide": "unscaled.svs", "mpp": 0.5}
    return write_sheet(folder / "sheet.csv", [*rows, rescued])


def embed(sheet, threads):
    settings = {"encoder": "resnet18", "tile_mpp": 0.5, "precision": "float32", "device": "cpu"}
    return Run(sheet.parent / f"run{threads}", sheet, **settings).measure(threads)


@pytest.fixture(scope="module")
def run(sheet):
    return embed(sheet, threads=2)


def stored(run, slide):
    with h5py.File(run.folder / "features" / f"{key_of(slide)}.h5") as file:
        return file["features"][:], file["coords"][:]


def test_each_slide_gets_its_row_and_its_status(run):
    slides = read_csv(run.folder / "slides.csv").set_index("slide_id")
    assert slides.status.to_dict() == {
        "blank": "excluded",
        "corrupt": "ok",
        "good": "ok",
        "rescued": "ok",
        "truncated": "unreadable",
        "unscaled": "excluded",
    }
    assert "mpp" in slides.reason["unscaled"]
    assert slides.loc["corrupt", ["tiles", "unreadable_tiles"]].tolist() == [15, 1]


def test_each_row_is_the_tile_at_its_coordinates(run, sheet):
    features, coords = stored(run, "good")
    with OpenSlide(sheet.parent / "good.svs") as slide:
        tiles = np.stack(
            [slide.read_region(xy, 0, (224, 224)).convert("RGB") for xy in coords.tolist()]
        )
    assert len(features) == 16
    np.testing.assert_allclose(features, by_library("resnet18", tiles), atol=1e-3)


def test_a_corrupt_tile_is_left_out_and_not_filled(run):
    for whole, damaged in zip(stored(run, "good"), stored(run, "corrupt"), strict=True):
        np.testing.assert_allclose(damaged, np.delete(whole, 5, axis=0), atol=1e-4)
    good, corrupt = (
        read_crops(run.folder / "crops" / f"{key_of(s)}.h5") for s in ("good", "corrupt")
    )
    assert (corrupt[5].caption.row, corrupt[5].jpeg) == (5, good[6].jpeg)


def test_one_thread_gives_the_same_bits_as_two(run, sheet):
    assert np.array_equal(stored(run, "good")[0], stored(embed(sheet, threads=1), "good")[0])


@pytest.mark.parametrize(
    "name", ["resnet18", pytest.param("dinov2-small", marks=pytest.mark.compiles)]
)
def test_the_default_arithmetic_stays_close_to_float32_and_is_recorded(sheet, tiles, name):
    run = Run(sheet.parent / name, sheet, encoder=name, tile_mpp=0.5, device="cpu")
    (weights,) = run.runner.outputs("fetch-weights/weights")
    fast = Encoder(EncoderSettings(encoder=name), weights)
    found = fast(tiles)
    assert centred_cosine(found.astype(np.float32), by_library(name, tiles).numpy()) > 0.99
    assert np.array_equal(found[3:], fast(tiles[3:]))
    if name == "resnet18" and torch.cpu.get_capabilities().get("avx512_vnni"):
        header = Embeddings.read(run.run("embed").folder / f"features/{key_of('good')}.h5").header
        assert (header.precision, header.runtime[:8]) == ("int8", "OpenVINO")
        assert stored(run, "good")[0].dtype == np.float16


def test_predict_and_a_run_cache_the_graphs_under_the_same_code(sheet):
    asked = {"encoder": "resnet18", "device": "cpu"}
    ((_, in_process),) = jobs_of(Run(sheet.parent / "any", sheet, **asked).study, "fetch-weights")
    assert in_process.code == job(plan(sheet, **asked), "fetch-weights")["code"]


def test_a_model_that_learned_without_8_bits_is_scored_without(sheet, tmp_path):
    released = Path(__file__).parents[1] / "released/version_1/model"
    card = (shutil.copytree(released, tmp_path / "model") / "model.json").read_text()

    def takes_int8(**stored):
        told = json.loads(card)
        told["parameters"] |= {"encoder": "resnet18", **stored}
        (tmp_path / "model/model.json").write_text(json.dumps(told))
        planned = plan(sheet, model=str(tmp_path / "model"), arms="mean")
        return job(planned, "fetch-weights")["int8"]

    assert [takes_int8(), takes_int8(precision="auto")] == [False, True]


def test_slides_that_hold_no_tile_stop_the_study_with_a_scale_that_works(sheet):
    run = Run(sheet.parent / "coarse", sheet, encoder="resnet18", tile_mpp=3).measure()
    (problem,) = run.json("qc_summary.json")["problems"]
    assert problem.endswith("Pass --tile_mpp 0.5.")
