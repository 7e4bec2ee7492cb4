import json
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from histoprog.dover.mapping import smooth, write_geojson
from histoprog.dover.network import RegionModel, RegionNetwork
from histoprog.dover.patches import sample_regions
from histoprog.dover.scanning import map_slide
from histoprog.dover.squares import Squares
from histoprog.formats.masks import Mask, MaskHeader, PixelClass, QcSettings
from histoprog.formats.regions import NetworkSize
from histoprog.slides.formats import UnreadableRegionError

WIDTH, HEIGHT = 1000, 600


@dataclass
class Picture:
    pixels: np.ndarray
    corrupt: tuple[int, int] = (-999, -999)
    mpp: float = 1.0

    def read(self, box, size):
        x, y, width, height = box
        if x <= self.corrupt[0] < x + width and y <= self.corrupt[1] < y + height:
            raise UnreadableRegionError
        padded = np.pad(self.pixels, ((200, 200), (200, 200), (0, 0)), constant_values=255)
        return padded[200 + y :, 200 + x :][:height, :width].copy()


def redness(rgb):
    return rgb[..., 0].reshape(len(rgb) // 8, 8, -1, 8).mean(axis=(1, 3)) / 255


RED = SimpleNamespace(halo=16, relevance=redness, familiar=lambda densities, _: densities[:, 2] > 0)


def mask(glass_from=WIDTH):
    labels = np.where(np.arange(WIDTH // 8) < glass_from // 8, PixelClass.TISSUE, PixelClass.GLASS)
    header = MaskHeader(slide_mpp=1, slide_width=WIDTH, slide_height=HEIGHT, settings=QcSettings())
    return Mask(header, np.tile(labels, (HEIGHT // 8, 1)).astype(np.uint8))


@pytest.fixture
def patch():
    pixels = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    pixels[80:240, 320:480, 0] = 255
    pixels[400:, :128, 2] = 255
    return pixels


def test_the_raster_lines_up_with_the_slide_and_is_empty_on_glass(patch):
    found = map_slide(Picture(patch), mask(800), {"n": RED}, "n", {}, block_cells=16).relevance
    expected = np.zeros((75, 125))
    expected[10:30, 40:60], expected[:, 100:] = 1, np.nan
    np.testing.assert_array_equal(found, expected)


def test_any_tiles_score_the_mean_of_their_tissue_unless_unfamiliar(patch):
    corners = [(320, 80), (256, 80), (288, 48), (416, 80), (0, 400), (800, 0)]
    grids = {"any": Squares(np.array(corners), 128)}
    scores = map_slide(Picture(patch), mask(480), {"n": RED}, None, grids, block_cells=16).scores
    np.testing.assert_allclose(scores["n", "any"], [1, 0.5, 0.5625, 1, np.nan, np.nan])


def test_a_corrupt_spot_costs_only_its_surroundings(patch):
    found = map_slide(Picture(patch, corrupt=(500, 300)), mask(), {"n": RED}, "n", {}).relevance
    assert np.isnan(found[300 // 8, 500 // 8])
    assert np.isnan(found).sum() <= 12 * 12


def test_blocks_leave_no_seam_in_a_real_networks_map():
    torch.manual_seed(0)
    model = RegionModel(None, RegionNetwork(NetworkSize(width=16, depth=5)).eval(), None)
    slide = Picture(np.random.default_rng(0).integers(256, size=(HEIGHT, WIDTH, 3), dtype=np.uint8))
    whole, pieced = (
        map_slide(slide, mask(), {"n": model}, "n", {}, n).relevance for n in (128, 10)
    )
    np.testing.assert_allclose(pieced, whole, atol=whole.std() / 100)


def test_smoothing_averages_nine_by_nine_cells_of_tissue_and_leaves_glass_empty():
    relevance = np.zeros((30, 30), np.float32)
    relevance[10, 10], relevance[:, 20], relevance[:, 21:] = 1, 1, np.nan
    smoothed = smooth(relevance)
    assert smoothed[[14, 15, 0], [14, 14, 20]] == pytest.approx([1 / 81, 0, 1 / 5], abs=1e-6)
    assert np.array_equal(np.isnan(smoothed), np.isnan(relevance))


def test_relevance_is_exported_from_the_corner_of_the_scanned_area(tmp_path):
    header = mask().header.model_copy(update={"slide_origin": (100, 200)})
    tiles = Squares(np.array([[100, 200], [228, 200], [100, 328]]), 128)
    write_geojson(tmp_path / "map.geojson", header, tiles, np.array([0.9, 0.5, np.nan]))
    features = json.loads((tmp_path / "map.geojson").read_text())["features"]
    corners = [each["geometry"]["coordinates"][0][0] for each in features]
    classes = [each["properties"]["classification"]["name"] for each in features]
    assert corners == [[0, 0], [128, 0], [0, 128]]
    assert classes == ["Relevant", "Not relevant", "Unfamiliar"]


def test_sampled_regions_are_a_few_discs_the_size_of_a_core():
    places = 128.0 * np.argwhere(np.ones((200, 200)))
    taken = places[sample_regions(places, np.random.default_rng(0))]
    neighbours = (np.linalg.norm(taken[:, None] - taken, axis=2) <= 600).sum(axis=1)
    assert 4 * 12 <= len(taken) <= 4 * 21
    assert neighbours.min() >= 12
