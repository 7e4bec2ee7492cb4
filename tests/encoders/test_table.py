import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import typer
from safetensors.torch import load_file, save_file
from torch.nn import ModuleList, Sequential
from torch.nn.functional import layer_norm
from torch.utils.flop_counter import FlopCounterMode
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
# The width, and the millions of parameters in the makers' networks, less any classifier or
# tower for text.
PUBLISHED = {
    "dinov2-small": (384, 22),
    "resnet18": (512, 11.2),
    "resnet18-texture": (128, 0.7),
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
    "h-optimus-1": (1536, 1135),
    "h0-mini": (768, 86),
    "gigapath": (1536, 1135),
    "conch": (512, 88),
    "conch-v1.5": (768, 307),
    "musk": (1024, 304),
    "hibou-b": (768, 86),
    "hibou-l": (1024, 304),
    "openmidnight": (1536, 1135),
    "gpfm": (1024, 303),
    "kaiko-s16": (384, 22),
    "kaiko-s8": (384, 22),
    "kaiko-b16": (768, 86),
    "kaiko-b8": (768, 86),
    "kaiko-l14": (1024, 304),
    "lunit-s16": (384, 22),
    "lunit-s8": (384, 22),
    "ctranspath": (768, 27.5),
}
# These stand in for the hub's config.json: ViT-S/14, ViT-B/16, ViT-L/16 and ViT-g/14.
SIZES = ("model_type", "hidden_size", "num_hidden_layers", "num_attention_heads", "patch_size")
CONFIGS = {
    "dinov2-small": ("dinov2", 384, 12, 6, 14),
    "phikon": ("vit", 768, 12, 12, 16),
    "phikon-v2": ("dinov2", 1024, 24, 16, 16),
    "midnight": ("dinov2", 1536, 40, 24, 14),
    "hibou-b": ("dinov2_with_registers", 768, 12, 12, 14),
    "hibou-l": ("dinov2_with_registers", 1024, 24, 16, 14),
}


@pytest.mark.parametrize("name", ENCODERS)
def test_each_row_builds_a_network_of_the_published_size(name):
    row, (width, millions) = ENCODERS[name], PUBLISHED[name]
    with torch.device("meta"), torch.no_grad():
        if row.library == "transformers":
            gated_mlp = name.startswith(("midnight", "hibou"))
            told = dict(zip(SIZES, CONFIGS[name], strict=True), use_swiglu_ffn=gated_mlp)
            network = AutoModel.from_config(AutoConfig.for_model(**told))
        else:
            network = untrained(row)
        backbone = Backbone(row, network).eval()
        count = sum(each.numel() for each in backbone.parameters())
        # Further blocks change no shape and cost the same, and the meta device is slow.
        stacks = (each for each in network.modules() if isinstance(each, Sequential | ModuleList))
        blocks = next((each for each in stacks if len(each) >= 12), [])
        depth, first = len(blocks), {each: n for n, each in backbone.named_modules()}
        first = blocks and f"Backbone.{first[blocks[0]]}"
        del blocks[1:]
        with FlopCounterMode(display=False) as counter:
            output = backbone(prepare(torch.empty(2, 3, row.tile_px, row.tile_px), row))
    assert output.shape == (2, width) == (2, row.width)
    assert count / 1e6 == pytest.approx(millions, abs=1)
    others = (depth - 1) * sum(counter.get_flop_counts()[first].values()) if depth else 0
    assert (counter.get_total_flops() + others) / 4e9 == pytest.approx(row.gmacs, rel=0.05)


def with_one_block(monkeypatch, name, **arguments):
    row = ENCODERS[name]
    row = row.model_copy(update={"arguments": row.arguments | {"depth": 1} | arguments})
    monkeypatch.setitem(ENCODERS, name, row)
    return row


def test_conch_pools_its_tokens_as_its_paper_says(tmp_path, monkeypatch):
    """The checkpoint has the makers' names and their 14 × 14 positions, and no config.json."""
    row = with_one_block(monkeypatch, "conch-v1.5", embed_dim=16, num_heads=2)
    trunk, pool = untrained(row).trunk.eval().requires_grad_(False), "attn_pool_contrast."
    trunk.pos_embed.copy_(torch.randn(16))
    query, to_q, to_kv, to_out = (
        torch.randn(shape) / 4 for shape in [(1, 768), (768, 768), (1536, 16), (768, 768)]
    )
    state = {f"trunk.{name}": each for name, each in trunk.state_dict().items()}
    state |= {"trunk.pos_embed": trunk.pos_embed[:, :197], f"{pool}query": query}
    state |= {f"{pool}to_{n}.weight": w for n, w in [("q", to_q), ("kv", to_kv), ("out", to_out)]}
    for norm, width in [(f"{pool}ln_q", 768), (f"{pool}ln_k", 16), ("ln_contrast", 768)]:
        state |= {f"{norm}.weight": torch.ones(width), f"{norm}.bias": torch.zeros(width)}
    torch.save(state | {"text.tower": torch.ones(1)}, tmp_path / "pytorch_model_vision.bin")
    copy_weights("conch-v1.5", tmp_path, tmp_path / "out")

    tokens = layer_norm(trunk.forward_features(prepare(255 * PIXELS, row)), [16])
    keys, values = (tokens @ to_kv.T).unflatten(2, (2, 8, 96)).unbind(2)
    asked = (layer_norm(query, [768]) @ to_q.T).view(8, 96)
    shares = ((keys * asked).sum(3, keepdim=True) / 96**0.5).softmax(1)
    expected = layer_norm((shares * values).sum(1).flatten(1) @ to_out.T, [768])
    np.testing.assert_allclose(embed(tmp_path / "out", "conch-v1.5"), expected, atol=1e-3)

    del state[f"{pool}to_q.weight"]
    torch.save(state, tmp_path / "pytorch_model_vision.bin")
    copy_weights("conch-v1.5", tmp_path, tmp_path / "out")
    with pytest.raises(WrongWeightsError, match=r"lacks .*to_q"):
        embed(tmp_path / "out", "conch-v1.5")


def test_hibou_keeps_its_registers_without_its_own_code(tmp_path):
    told = dict(zip(SIZES, ("dinov2_with_registers", 768, 1, 12, 14), strict=True), mlp_ratio=1)
    network = AutoModel.from_config(AutoConfig.for_model(**told)).eval().requires_grad_(False)
    network.embeddings.register_tokens.normal_()
    network.save_pretrained(tmp_path)
    edit_config(tmp_path, model_type="dinov2", auto_map={"AutoModel": "modeling_dinov2.Own"})
    copy_weights("hibou-b", tmp_path, tmp_path / "out")
    expected = network(prepare(255 * PIXELS, ENCODERS["hibou-b"])).pooler_output
    np.testing.assert_allclose(embed(tmp_path / "out", "hibou-b"), expected, atol=1e-4)
    edit_config(tmp_path, preprocessor={"size": 224, "image_mean": [0] * 3, "image_std": [1] * 3})
    with pytest.raises(WrongWeightsError, match=r"would ignore .*register"):
        embed(tmp_path)


def test_one_encoders_folder_does_not_pass_for_another_of_its_architecture(tmp_path):
    (tmp_path / "config.json").write_text('{"architecture": "vit_small_patch8_224"}')
    save_file({"any": torch.ones(1)}, tmp_path / "model.safetensors")
    copy_weights("kaiko-s8", tmp_path, tmp_path / "kaiko")
    with pytest.raises(WrongWeightsError, match="not those of lunit-s8"):
        copy_weights("lunit-s8", tmp_path / "kaiko", tmp_path / "out")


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


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc")
def test_a_large_pickle_is_converted_without_being_held_in_memory(tmp_path, monkeypatch):
    """A frozen model knows its encoder by the hash of the file, so that must stay as it was."""
    state = {f"block{n}": torch.full((2**22,), float(n)) for n in range(4)}
    state |= {"tied": state["block0"], "turned": torch.rand(2, 3).T}
    torch.save(state, tmp_path / "pytorch_model.bin")
    (tmp_path / "config.json").write_text('{"architecture": "vit_large_patch16_224"}')
    plain = {name: each.contiguous().clone() for name, each in state.items()}
    save_file(plain, tmp_path / "expected", {"format": "pt"})
    mapped = []

    def noting_where_they_lie(tensors, *more):
        maps = Path("/proc/self/maps").read_text().splitlines()
        (line,) = (line for line in maps if line.endswith(str(tmp_path / "pytorch_model.bin")))
        start, end = (int(each, 16) for each in line.split()[0].split("-"))
        mapped.extend(name for name, each in tensors.items() if start <= each.data_ptr() < end)
        save_file(tensors, *more)

    monkeypatch.setattr("safetensors.torch.save_file", noting_where_they_lie)
    copy_weights("uni", tmp_path, tmp_path / "out")
    assert mapped == ["block0", "block1", "block2", "block3"]
    assert (tmp_path / "out/model.safetensors").read_bytes() == (tmp_path / "expected").read_bytes()


class RefusingHub(BaseHTTPRequestHandler):
    """Only UNI's refusal gives its reason. A token that may not read gated models is given none."""

    def do_HEAD(self):
        self.send_response(403)
        if "/UNI/" in self.path:
            self.send_header("X-Error-Code", "GatedRepo")
        self.send_header("X-Error-Message", f"Refused {self.headers['Authorization']}")
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()


@pytest.mark.parametrize(
    ("encoder", "words"),
    [
        ("uni", "is gated, so accept its terms at https://huggingface.co/MahmoodLab/UNI."),
        ("conch", "is gated, so accept its terms at https://huggingface.co/MahmoodLab/CONCH."),
        ("timm:some/other", "(HTTP 403). If it is gated, accept its terms"),
    ],
)
def test_a_refused_model_gets_one_message_without_the_token(tmp_path, encoder, words):
    with HTTPServer(("127.0.0.1", 0), RefusingHub) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        told = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "no_proxy": "127.0.0.1"}
        told |= {"HF_TOKEN": "hf_madeup", "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        command = [sys.executable, "-m", "histoprog", "fetch-encoder", encoder, "--out", tmp_path]
        done = subprocess.run(command, env=os.environ | told, capture_output=True, text=True)
        hub.shutdown()
    (line,) = (done.stdout + done.stderr).splitlines()
    assert done.returncode == 1
    assert words in line
    assert "set HF_TOKEN" in line
    assert "madeup" not in line
