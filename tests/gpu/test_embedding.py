"""With random weights and few libraries, so that a bare GPU machine can run them."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import h5py
import numpy as np
import pytest
import tifffile
import timm
import torch
from openslide import OpenSlide
from safetensors.torch import load_file, save_file
from torchvision.transforms.functional import normalize, resize

from histoprog.encoders import embedding
from histoprog.encoders.embedding import Embedder, ProcessReaders
from histoprog.encoders.encoder import Encoder, choose_precision
from histoprog.encoders.table import ENCODERS, WEIGHTS, EncoderRow
from histoprog.encoders.weights import read_config, write_config, write_row
from histoprog.formats.embeddings import EncoderSettings
from histoprog.formats.masks import QcSettings, SlideStatus, Tiles, TilesHeader
from histoprog.formats.pictures import to_jpeg
from histoprog.formats.settings import TileSettings
from histoprog.simulate.canvas import write_pyramid

ON_EITHER = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
NETWORKS = {
    "vit_tiny_patch16_224": ("cls", {"img_size": 32, "depth": 2, "embed_dim": 48}),
    "resnet10t": ("average", {}),
}
VIT = "vit_tiny_patch16_224"


def random_network(folder, name):
    """Save one for `Encoder`, and return timm's own way from tiles to its embeddings."""
    torch.manual_seed(0)
    pooling, arguments = NETWORKS[name]
    arguments = arguments | {"num_classes": 0}
    network = timm.create_model(name, **arguments).eval().requires_grad_(False)
    # A new network's norms change nothing, or else silence their whole branch.
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            for values in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
                values.uniform_(0.5, 1.5)
    row = EncoderRow(
        library="timm", architecture=name, arguments=arguments, pooling=pooling, input_px=32
    ).model_copy(update={"gpu_precision": "float16"})
    write_row(folder, row)
    save_file(network.state_dict(), folder / WEIGHTS)

    def by_timm(tiles):
        pixels = torch.from_numpy(np.stack(tiles)).permute(0, 3, 1, 2) / 255
        return network(normalize(resize(pixels, [32, 32]), row.mean, row.deviation)).numpy()

    return by_timm


def patchwork(count, side, seed=0):
    """Squares of 8 px in random colours."""
    colours = np.random.default_rng(seed).integers(256, size=(count, side // 8, side // 8, 3))
    return colours.astype(np.uint8).repeat(8, axis=1).repeat(8, axis=2)


def centred_cosine(first, second):
    first, second = (torch.as_tensor(x - x.mean(axis=0)) for x in (first, second))
    return torch.cosine_similarity(first, second).min()


@ON_EITHER
@pytest.mark.parametrize("name", NETWORKS)
def test_the_default_precision_keeps_the_embeddings_of_timm(tmp_path, name, device):
    tiles = patchwork(16, 40)
    expected = random_network(tmp_path, name)(tiles)
    # Random weights tell tiles apart by less than bfloat16 can hold.
    settings = EncoderSettings(encoder="local", precision="float32" if device == "cpu" else "auto")
    assert centred_cosine(Encoder(settings, tmp_path, device)(tiles), expected) > 0.995


@pytest.mark.gpu
def test_batches_that_overlap_on_the_gpu_keep_their_own_results(tmp_path):
    random_network(tmp_path, VIT)
    encoder = Encoder(EncoderSettings(encoder="local"), tmp_path, "cuda")
    batches = [patchwork(128, 256, seed) for seed in range(6)]
    alone = [encoder.on_device(torch.from_numpy(batch).cuda()).cpu().numpy() for batch in batches]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(encoder, batches * 8)), alone * 8)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("name", NETWORKS)
def test_queueing_a_batch_never_waits_for_the_gpu(tmp_path, name):
    random_network(tmp_path, name)
    encoder = Encoder(EncoderSettings(encoder="local"), tmp_path, "cuda")
    tiles = torch.from_numpy(patchwork(4, 40)).cuda()
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert encoder.on_device(tiles).is_cuda
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:::torch")
def test_a_compiled_network_keeps_the_embeddings_of_timm(tmp_path, monkeypatch):
    monkeypatch.setattr("histoprog.encoders.encoder._WORTH_COMPILING", 0)
    by_timm = random_network(tmp_path, VIT)
    encoder = Encoder(EncoderSettings(encoder="local"), tmp_path, "cuda")
    graphs = torch._dynamo.utils.counters["stats"]
    before = graphs["unique_graphs"]
    for count in (128, 50, 128, 20):
        tiles = patchwork(count, 40, seed=count)
        assert centred_cosine(encoder(tiles), by_timm(tiles)) > 0.995
    assert graphs["unique_graphs"] == before + 1


def test_an_encoder_that_overflows_fails_its_task(tmp_path):
    random_network(tmp_path, VIT)
    weights = load_file(tmp_path / WEIGHTS)
    weights["patch_embed.proj.bias"] = torch.linspace(0, 1e5, 48)
    save_file(weights, tmp_path / WEIGHTS)
    with pytest.raises(FloatingPointError, match="Pass --precision float32"):
        Encoder(EncoderSettings(encoder="local", precision="float16"), tmp_path)


@pytest.mark.parametrize(
    ("name", "precision"),
    [("virchow2", "float16"), ("uni2-h", "bfloat16"), ("phikon", "float32"), ("hpl", "float32")],
)
def test_a_gpu_computes_as_the_encoders_makers_do(name, precision, monkeypatch):
    for native, expected in [(True, precision), (False, precision.removeprefix("b"))]:
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda _, native=native: native)
        assert choose_precision("auto", "cuda", ENCODERS[name].gpu_precision) == expected


@pytest.mark.gpu
def test_an_encoder_of_which_nothing_is_known_gets_float32(tmp_path):
    random_network(tmp_path, VIT)
    config = read_config(tmp_path)
    del config["histoprog"]["gpu_precision"]
    write_config(tmp_path, config)
    assert Encoder(EncoderSettings(encoder="local"), tmp_path, "cuda").precision == "float32"


@pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork")
@pytest.mark.parametrize(
    ("device", "readers"),
    [
        ("cpu", "threads"),
        ("cpu", "processes"),
        pytest.param("cuda", "processes", marks=pytest.mark.gpu),
    ],
)
def test_a_slide_that_is_read_in_parts_keeps_its_order(tmp_path, monkeypatch, device, readers):
    if readers == "processes":
        monkeypatch.setattr(embedding, "ThreadReaders", lambda: ProcessReaders(2, blocks=2))
    path, by_timm = tmp_path / "slide.svs", random_network(tmp_path, VIT)
    write_pyramid(path, patchwork(1, 46 * 16)[0], 1, (1,), tile_px=16, colour="rgb")
    corrupt = [5, 1024, 2000]
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for index in corrupt:
            tiff.filehandle.seek(tiff.pages[0].dataoffsets[index])
            tiff.filehandle.write(bytes(100))
    grid = 16 * np.array(list(np.ndindex(46, 46)))[:, ::-1]
    tiling = TileSettings(tile_mpp=1, tile_px=16)
    tiles = Tiles(TilesHeader(qc=QcSettings(), tiling=tiling, side=16), grid)
    encoder = Encoder(EncoderSettings(encoder="local", precision="float32"), tmp_path, device)

    def embed(threads):
        out, before = tmp_path / f"{threads}.h5", SlideStatus(status="ok", mpp=1)
        with closing(Embedder(encoder, threads)) as embedder:
            status, crops = embedder.embed("a", path, tiles, before, out)
        with h5py.File(out) as file:
            return file["features"][:], file["coords"][:], status, crops

    features, coords, status, crops = embed(3)
    assert np.array_equal(coords, np.delete(grid, corrupt, axis=0))
    assert status.dropped_tiles == {"unreadable": 3}
    with OpenSlide(path) as slide:
        pixels = [np.asarray(slide.read_region(xy, 0, (16, 16)))[..., :3] for xy in coords.tolist()]
    assert centred_cosine(features, by_timm(pixels)) > 0.999
    assert len(crops) > 40
    assert all(crop.jpeg == to_jpeg(pixels[crop.caption.row]) for crop in crops)
    assert np.array_equal(features, embed(1)[0])
