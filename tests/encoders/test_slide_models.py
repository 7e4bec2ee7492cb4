"""`histoprog encode-slides`, with a stand-in for TITAN's code in Hugging Face's cache."""

import h5py
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from typer.testing import CliRunner

from histoprog.cli.app import app
from histoprog.encoders.slide_models import SLIDE_MODELS
from histoprog.encoders.vectors import read_vector
from histoprog.formats.embeddings import EmbeddingsHeader, Origin
from pipelines import write_files

TOWER = """
import pathlib, torch
pathlib.Path({mark!r}).touch()

class build_vision_tower(torch.nn.Linear):
    def __init__(self, config):
        super().__init__(768, config["width"], bias=False)

    def forward(self, features, coords, side, no_proj):
        return super().forward((features * (coords[..., :1] // side)).sum(1))
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The branch has moved on since the commit that is pinned."""
    model, newer = tmp_path / "models--MahmoodLab--TITAN", "f" * 40
    write_files(model, {"refs/main": newer})
    for commit, mark in {SLIDE_MODELS["titan"].revision: "pinned", newer: "newer"}.items():
        files = {
            "config.json": '{"vision_config": {"width": 2}}',
            "configuration_titan.py": "TitanVisionConfig = dict",
            "vision_transformer.py": TOWER.format(mark=str(tmp_path / f"{mark}.ran")),
        }
        write_files(snapshot := model / "snapshots" / commit, files)
        weights = {"vision_encoder.weight": torch.eye(2, 768), "text_encoder.any": torch.ones(1)}
        save_file(weights, snapshot / "model.safetensors")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "m"))
    monkeypatch.syspath_prepend(tmp_path / "m")
    return tmp_path


def encode(home, encoder, *options, **attributes):
    with h5py.File(home / "slide.h5", "w") as file:
        file.attrs.update(attributes)
        file["features"] = np.arange(3 * 768, dtype=np.float16).reshape(3, 768) % 100
        file["coords"] = [[0, 0], [1024, 0], [2048, 0]]
        file["coords"].attrs["patch_size_level0"] = 1024
        file["features"].attrs["encoder"] = encoder
    words = ["encode-slides", "titan", home / "slide.h5", "--device", "cpu", "--out", home / "out"]
    return " ".join(CliRunner().invoke(app, [*map(str, words), *options]).output.split())


def test_the_makers_code_runs_only_when_trusted_and_only_at_its_commit(home):
    assert "pass --trust-code" in encode(home, "conch-v1.5")
    assert "takes those of --encoder conch-v1.5" in encode(home, "phikon", "--trust-code")
    assert "would be replaced" in encode(home, "conch-v1.5", "--trust-code", "--out", str(home))
    assert not list(home.glob("*.ran"))
    assert "Pass --vector_path" in encode(home, "conch-v1.5", "--trust-code")
    assert [path.stem for path in home.glob("*.ran")] == ["pinned"]
    vector, origin = read_vector(home / "out/slide.h5")
    assert (vector.tolist(), origin.encoder) == ([68 + 2 * 36, 69 + 2 * 37], "titan")


def test_the_tiles_of_a_capped_slide_are_refused(home):
    header = EmbeddingsHeader(origin=Origin(width=768), tile_share=0.2).model_dump_json()
    assert "--max_tiles all" in encode(home, "conch-v1.5", "--trust-code", histoprog=header)
    assert not (home / "out").exists()
