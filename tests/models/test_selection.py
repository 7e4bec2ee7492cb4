import numpy as np
import pytest

from histoprog.formats.embeddings import BLOCK_ROWS, Embeddings, EmbeddingsHeader, Origin
from histoprog.formats.regions import write_tile_scores
from histoprog.formats.settings import ModelSettings
from histoprog.formats.summaries import pool
from histoprog.models.arms import ARMS
from histoprog.models.description import describe
from histoprog.models.summaries import Viewpoint, summarise_specimen


@pytest.fixture
def chosen(tmp_path):
    """The mean feature of the tiles that an arm takes, where a tile's feature is its relevance."""

    def chosen(arm, *slides, **settings):
        settings, summaries = ModelSettings(**settings), []
        view = Viewpoint(ARMS[arm], network="net" if ARMS[arm].network else None)
        for scores in map(np.array, slides):
            header = EmbeddingsHeader(origin=Origin(width=1), side=1)
            coords = np.arange(len(scores))[:, None] * (1, 0)
            blocks = [(np.nan_to_num(scores, nan=99)[:, None], coords)]
            tiles = Embeddings.write(tmp_path / "t.h5", header, blocks)
            # Backwards, so that every test here also needs the scores paired by position.
            backwards = {"nuclei": coords[::-1]}, {("net", "nuclei"): scores[::-1]}
            write_tile_scores(tmp_path / "s.h5", *backwards)
            summaries += summarise_specimen(tiles, [view], tmp_path / "s.h5", settings).values()
        return describe(ARMS[arm], [pool(summaries)], settings).item() if summaries else None

    return chosen


def test_the_top_ten_are_the_patients_not_each_slides(chosen):
    slides = np.arange(0, 40) / 100, np.arange(35, 41) / 100
    assert chosen("nuclei-hot", *slides) == pytest.approx(
        np.mean([40, 39, 39, 38, 38, 37, 37, 36, 36, 35]) / 100
    )
    assert chosen("nuclei-cold", *slides) == pytest.approx(0.045)


def test_at_most_a_third_of_the_tiles_are_taken(chosen):
    assert chosen("nuclei-hot", [0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 0.0]) == pytest.approx(0.7)


def test_the_threshold_takes_all_beyond_a_half(chosen):
    tiles = [0.1, 0.3, 0.6, 0.7, 0.8]
    assert chosen("nuclei-hot", tiles, select="threshold") == pytest.approx(0.7)
    assert chosen("nuclei-cold", tiles, select="threshold") == pytest.approx(0.2)


def test_without_a_tile_above_the_threshold_the_top_are_taken(chosen):
    assert chosen("nuclei-hot", [0.1, 0.2, 0.4], select="threshold") == pytest.approx(0.4)


def test_unfamiliar_tiles_are_neither_hot_nor_cold(chosen):
    tiles = [np.nan, 0.2, 0.5, np.nan, 0.9, np.nan]
    assert (chosen("nuclei-hot", tiles), chosen("nuclei-cold", tiles)) == pytest.approx((0.9, 0.2))
    assert chosen("nuclei-hot", [np.nan] * 3) is None


def test_a_slide_larger_than_a_block_is_ranked_whole(chosen):
    tiles = np.zeros(BLOCK_ROWS + 100)
    tiles[:5], tiles[-5:] = 0.6, 0.8
    assert chosen("nuclei-hot", tiles) == pytest.approx(0.7)
    assert chosen("nuclei-all", tiles) == pytest.approx(7 / len(tiles))


def test_random_tiles_are_ten_and_follow_the_seed(chosen):
    tiles = np.arange(100) % 2
    means = {chosen("nuclei-random", tiles, seed=seed, select="threshold") for seed in range(20)}
    assert len(means) > 2
    assert means <= {tenths / 10 for tenths in range(11)}
