import json
import os
import shutil
import signal
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import numpy as np
import pytest
from typer.testing import CliRunner

from cohorts import write_sheet
from histoprog.cli.app import app
from histoprog.encoders.encoder import Encoder
from histoprog.encoders.weights import copy_weights
from histoprog.formats.cohort import key_of
from histoprog.formats.embeddings import EncoderSettings
from histoprog.formats.pretraining import LossCurve, TileSample
from histoprog.simulate.canvas import write_pyramid
from histoprog.simulate.tissue import render
from stages import Run, read_csv

SETTINGS = {"pretrain": "timm:test_resnet", "pretrain_epochs": 4, "pretrain_batch": 16}


def call(*arguments, job=None):
    return CliRunner().invoke(app, list(map(str, arguments)), job, catch_exceptions=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Slides of 196 tiles. The external one is gone by the time that tiles are sampled."""
    folder = tmp_path_factory.mktemp("pretraining")
    for seed, name in enumerate(("a", "b", "external")):
        write_pyramid(folder / f"{name}.svs", render("glands", (448, 448), 1.8, seed), 1.8)
    sheet = write_sheet(folder / "sheet.csv", {"slide": ["a.svs", "b.svs", "external.svs"]})
    run = Run(folder / "run", sheet, tile_px=32, until="qc").measure()
    (folder / "external.svs").unlink()
    job = {"sources": run.job("qc", "slide").model_dump()["sources"], "stain": "none", "seed": 0}
    job["quotas"] = {key_of("a"): 40, key_of("b"): 9}
    tiled = ("--tiles", run.folder / "tiles", "--tiled", run.folder / "statuses")
    places = ("--slides", run.runner.work / "qc/slide/slides", *tiled, "--out", folder / "sampled")
    assert call("sample-tiles", "-", *places, job=json.dumps(job)).exit_code == 0
    return folder


def job(**changes):
    return json.dumps({"settings": SETTINGS | changes, "precision": "float32", "device": "cpu"})


def places(folder, out):
    return "-", "--pixels", folder / "sampled", "--checkpoints", out / "kept", "--out", out


@pytest.fixture(scope="module")
def unbroken(folder):
    assert call("pretrain", *places(folder, folder / "unbroken"), job=job()).exit_code == 0
    return folder / "unbroken"


def test_only_the_named_slides_give_tiles_and_only_their_quota(folder):
    counts = {p.stem: len(set(TileSample.read(p).jpegs)) for p in folder.glob("sampled/pixels/*")}
    assert counts == {key_of("a"): 40, key_of("b"): 9}


def test_the_result_is_an_encoder_with_its_loss_curve(unbroken, tmp_path):
    copy_weights("local", unbroken / "weights", tmp_path)
    encoder = Encoder(EncoderSettings(encoder="local"), tmp_path)
    assert encoder(np.zeros((2, 32, 32, 3), np.uint8)).shape == (2, 96)
    curve, table = LossCurve.read(unbroken / "loss.json"), read_csv(unbroken / "loss.csv")
    assert (curve.slides, curve.tiles, len(curve.epochs)) == (2, 49, 4)
    np.testing.assert_allclose(table.loss, table.invariance + 0.005 * table.redundancy)


KILLED_IN_THE_FIFTH_STEP = """
import itertools, signal
from torch.optim.optimizer import register_optimizer_step_post_hook as after_each_step
from histoprog.cli.app import app
steps = itertools.count(1)
after_each_step(lambda *_: next(steps) == 5 and signal.raise_signal(signal.SIGKILL))
app()
"""


def test_a_killed_run_goes_on_to_the_same_bits(folder, unbroken, tmp_path):
    command = [
        sys.executable,
        "-c",
        KILLED_IN_THE_FIFTH_STEP,
        "pretrain",
        *places(folder, tmp_path),
    ]
    first = subprocess.run([*command, "--save-every", "0"], input=job(), text=True)
    assert first.returncode == -signal.SIGKILL
    second = call("pretrain", *places(folder, tmp_path), "--threads", 2, job=job())
    assert "after step 4 of 12" in second.output
    for name in ("weights/model.safetensors", "loss.json"):
        assert (tmp_path / name).read_bytes() == (unbroken / name).read_bytes()


class Bucket(BaseHTTPRequestHandler):
    """As much of S3 as it takes to put and get an object."""

    def do_PUT(self):
        self.server.objects[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(b"")

    def do_GET(self):
        self.answer(self.server.objects.get(self.path))

    def answer(self, content):
        self.send_response_only(404 if content is None else 200)
        self.send_header("ETag", "1")
        self.send_header("Content-Length", str(len(content or b"")))
        self.end_headers()
        self.wfile.write(content or b"")


def test_another_machine_goes_on_from_a_checkpoint_in_a_bucket(
    folder, unbroken, tmp_path, monkeypatch
):
    with HTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.objects = {}
        Thread(target=server.serve_forever, daemon=True).start()
        access = {"ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b", "ALLOW_HTTP": "true"}
        access["ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in access.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        command = ["pretrain", "-", "--pixels", folder / "sampled", "--checkpoints", "s3://b/work"]
        assert call(*command, "--out", tmp_path / "first", job=job()).exit_code == 0
        assert "12 of 12" in call(*command, "--out", tmp_path, job=job()).output
        server.shutdown()
    assert [name.rpartition("/")[0] for name in server.objects] == ["/b/work"]
    weights = "weights/model.safetensors"
    assert (tmp_path / weights).read_bytes() == (unbroken / weights).read_bytes()


def test_a_checkpoint_serves_only_its_own_job_and_tiles(folder, unbroken, tmp_path):
    shutil.copytree(unbroken / "kept", tmp_path / "kept")
    shutil.copytree(folder / "sampled", tmp_path / "sampled")
    assert "12 of 12" in call("pretrain", *places(tmp_path, tmp_path), job=job()).output
    assert not call("pretrain", *places(tmp_path, tmp_path), job=job(pretrain_epochs=1)).output
    (tmp_path / f"sampled/pixels/{key_of('b')}.h5").unlink()
    assert not call("pretrain", *places(tmp_path, tmp_path), job=job()).output
    assert len(list(tmp_path.glob("kept/*.safetensors"))) == 3


@pytest.mark.parametrize(
    ("changes", "words"),
    [({"pretrain_batch": 64}, "gave 49 tiles"), ({"pretrain": "timm:absent"}, "no architecture")],
)
def test_a_run_that_cannot_start_says_why(folder, tmp_path, changes, words):
    done = call("pretrain", *places(folder, tmp_path), job=job(**changes))
    assert done.exit_code == 1
    assert words in done.output


def test_by_hand_slides_are_all_that_it_needs(folder, tmp_path):
    options = ["--backbone", "timm:test_vit", "--tiles", 16, "--batch", 8, "--tile-px", 32]
    slides = (folder / "a.svs", folder / "sheet.csv")
    done = call("train-encoder", *slides, *options, "--epochs", 1, "--out", tmp_path)
    assert "Left out" in done.output
    assert LossCurve.read(tmp_path / "loss.json").tiles == 8
    assert "--epochs is 0" in call("train-encoder", *slides, "--epochs", 0, "--out", "x").output
