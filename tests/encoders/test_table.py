import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import timm
import torch
import typer
from safetensors.torch import load_file, save_file
from torchvision.transforms.functional import normalize
from transformers import AutoConfig, AutoModel
from typer.testing import CliRunner

from histoprog.cli.encoders import encoders
from histoprog.encoders.encoder import Encoder
from histoprog.encoders.network import Backbone, prepare, untrained
from histoprog.encoders.table import ENCODERS, hub_name, recommended_scale
from histoprog.encoders.weights import WrongWeightsError, copy_weights, fetch_weights
from histoprog.formats.embeddings import EncoderSettings

TILES = np.random.default_rng(0).integers(256, size=(2, 32, 32, 3), dtype=np.uint8)
PIXELS = torch.from_numpy(TILES).permute(0, 3, 1, 2) / 255
# The width, and the millions of parameters that the makers state, less any classifier.
PUBLISHED = {
    "dinov2-small": (384, 22),
    "resnet18": (512, 11.2),
    "resnet50-clam": (1024, 8.5),
    "hpl": (128, 22),
    "phikon": (768, 86),
    "phikon-v2": (1024, 303),
    "midnight": (3072, 1135),
    "uni": (1024, 303),
    "uni2-h": (1536, 681),
    "virchow": (2560, 632),
    "virchow2": (2560, 632),
    "h-optimus-0": (1536, 1135),
    "gigapath": (1536, 1135),
}
# These stand in for the hub's config.json: ViT-S/14, ViT-B/16, ViT-L/16 and ViT-g/14.
SIZES = ("model_type", "hidden_size", "num_hidden_layers", "num_attention_heads", "patch_size")
CONFIGS = {
    "dinov2-small": ("dinov2", 384, 12, 6, 14),
    "phikon": ("vit", 768, 12, 12, 16),
    "phikon-v2": ("dinov2", 1024, 24, 16, 16),
    "midnight": ("dinov2", 1536, 40, 24, 14),
}


@pytest.mark.parametrize("name", ENCODERS)
def test_each_row_builds_a_network_of_the_published_size(name):
    row, (width, millions) = ENCODERS[name], PUBLISHED[name]
    with torch.device("meta"), torch.no_grad():
        if row.library == "transformers":
            told = dict(zip(SIZES, CONFIGS[name], strict=True), use_swiglu_ffn=name == "midnight")
            network = AutoModel.from_config(AutoConfig.for_model(**told))
        else:
            network = untrained(row)
        backbone = Backbone(row, network).eval()
        count = sum(each.numel() for each in backbone.parameters())
        # Further blocks change no shape, and the meta device is slow.
        if hasattr(network, "blocks"):
            network.blocks = network.blocks[:1]
        output = backbone(prepare(torch.empty(2, 3, row.tile_px, row.tile_px), row))
    assert output.shape == (2, width) == (2, row.width)
    assert count / 1e6 == pytest.approx(millions, abs=1)


def test_virchow2_joins_the_class_token_to_the_mean_of_patches_without_registers():
    row = ENCODERS["virchow2"]
    small = row.arguments | {"depth": 1, "embed_dim": 160, "img_size": 28}
    network, pixels = untrained(row.model_copy(update={"arguments": small})), PIXELS[..., 4:, 4:]
    tokens = network(pixels)
    expected = torch.cat([tokens[:, 0], tokens[:, 5:].mean(1)], 1)
    assert torch.equal(Backbone(row, network)(pixels), expected)


def test_gigapath_sees_the_middle_of_its_tile():
    tile = torch.zeros(1, 3, 256, 256)
    tile[..., 16:240, 16:240] = 255
    seen = prepare(tile, ENCODERS["gigapath"])
    torch.testing.assert_close(seen[0, 0], torch.full((224, 224), (1 - 0.485) / 0.229))


@pytest.mark.parametrize("name", ["resnet", "timm:", "timm:../x", "torch:a", "transformers:a b"])
def test_a_name_that_is_no_encoder_is_refused(name):
    with pytest.raises(ValueError, match="choose from"):
        recommended_scale(name)


def test_a_name_gives_its_scale_and_its_place_on_the_hub():
    assert recommended_scale("dinov2-small") == {"tile_mpp": 1.8, "tile_px": 224}
    assert recommended_scale("uni") == {"tile_mpp": 0.5, "tile_px": 256}
    assert recommended_scale("local") == recommended_scale("transformers:a/b") == {}
    assert hub_name("timm:resnet18.a1_in1k") == "timm/resnet18.a1_in1k"


def test_the_list_gives_each_licence():
    app = typer.Typer()
    app.command()(encoders)
    lines = {line.split()[0]: line for line in CliRunner().invoke(app).output.splitlines() if line}
    assert lines["uni"].endswith("CC BY-NC-ND 4.0; gated")
    assert lines["midnight"].endswith("MIT")


def embed(folder, name="local", **settings):
    return Encoder(EncoderSettings(encoder=name, precision="float32", **settings), folder)(TILES)


def test_a_timm_model_by_name_is_the_same_as_its_row(tmp_path):
    for name in ("resnet18", "timm:resnet18.a1_in1k"):
        fetch_weights(name, tmp_path / name)
    expected = embed(tmp_path / "resnet18", "resnet18")
    assert np.array_equal(embed(tmp_path / name, name), expected)
    unit = expected / np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(embed(tmp_path / name, name, embedding_norm="l2"), unit, atol=1e-6)


@pytest.fixture
def vit(tmp_path):
    told = dict(zip(SIZES, ("vit", 8, 1, 2, 16), strict=True), image_size=32, intermediate_size=8)
    network = AutoModel.from_config(AutoConfig.for_model(**told), add_pooling_layer=False).eval()
    network.save_pretrained(tmp_path / "hub")
    preprocessing = {"size": 32, "image_mean": [0.1, 0.2, 0.3], "image_std": [0.5] * 3}
    (tmp_path / "hub/preprocessor_config.json").write_text(json.dumps(preprocessing))
    with torch.no_grad():
        return network(normalize(PIXELS, [0.1, 0.2, 0.3], [0.5] * 3)).last_hidden_state[:, 0]


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_transformers_folder_keeps_its_own_normalisation(tmp_path, vit):
    copy_weights("local", tmp_path / "hub", tmp_path / "out")
    np.testing.assert_allclose(embed(tmp_path / "out"), vit, atol=1e-5)
    (tmp_path / "hub/preprocessor_config.json").unlink()
    with pytest.raises(WrongWeightsError, match="how it normalises"):
        copy_weights("local", tmp_path / "hub", tmp_path / "out")


@pytest.mark.usefixtures("vit")
def test_absent_weights_are_never_left_random(tmp_path):
    copy_weights("local", tmp_path / "hub", out := tmp_path / "out")
    state = {k: v.clone() for k, v in load_file(out / "model.safetensors").items()}
    del state["layernorm.weight"]
    save_file(state, out / "model.safetensors", {"format": "pt"})
    with pytest.raises(WrongWeightsError, match="lacks layernorm"):
        embed(out)


def test_a_models_own_code_never_runs(tmp_path, vit):
    copy_weights("local", tmp_path / "hub", out := tmp_path / "out")
    (out / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_config(out, auto_map={"AutoModel": "own.Model", "AutoConfig": "own.Config"})
    np.testing.assert_allclose(embed(out), vit, atol=1e-5)
    edit_config(out, model_type="own")
    with pytest.raises(WrongWeightsError, match="never run"):
        embed(out)
    assert not (tmp_path / "ran").exists()


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_pickled_weights_are_taken_only_as_plain_tensors(tmp_path):
    network = timm.create_model("test_vit", img_size=32, num_classes=0).eval()
    trained = {"input_size": [3, 32, 32], "fixed_input_size": True, "mean": [0] * 3, "std": [1] * 3}
    config = {"architecture": "test_vit", "pretrained_cfg": trained}
    (tmp_path / "config.json").write_text(json.dumps(config))
    torch.save(network.state_dict(), tmp_path / "pytorch_model.bin")
    copy_weights("local", tmp_path, tmp_path / "out")
    np.testing.assert_allclose(embed(tmp_path / "out"), network(PIXELS).detach(), atol=1e-5)
    torch.save({"weight": Payload(tmp_path / "ran")}, tmp_path / "pytorch_model.bin")
    with pytest.raises(WrongWeightsError, match="plain tensors"):
        copy_weights("local", tmp_path, tmp_path / "other")
    assert not (tmp_path / "ran").exists()


class GatedHub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(403)
        self.send_header("X-Error-Code", "GatedRepo")
        self.send_header("X-Error-Message", f"Refused {self.headers['Authorization']}")
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()


def test_a_gated_model_gets_one_message_without_the_token(tmp_path):
    with HTTPServer(("127.0.0.1", 0), GatedHub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        told = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "no_proxy": "127.0.0.1"}
        told |= {"HF_TOKEN": "hf_madeup", "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        command = [
            sys.executable,
            "-m",
            "histoprog",
            "fetch-weights",
            "-",
            "--out",
            tmp_path / "out",
        ]
        done = subprocess.run(
            command, input=b'{"encoder": "uni"}', env=os.environ | told, capture_output=True
        )
        hub.shutdown()
    (line,) = (done.stdout + done.stderr).decode().splitlines()
    assert done.returncode == 1
    assert "Ask for access at https://huggingface.co/MahmoodLab/UNI" in line
    assert "madeup" not in line
