import cv2
import numpy as np
import pytest

from cohorts import write_sheet
from histoprog.encoders.stain import fit_normaliser
from histoprog.formats.cohort import key_of
from histoprog.formats.embeddings import embeddings_in
from histoprog.simulate.canvas import GLASS, Staining, write_pyramid
from histoprog.simulate.tissue import cut
from stages import Run

METHODS = ["reinhard", "macenko"]
FADED = Staining(np.array([[0.55, 0.60, 0.22], [0.10, 0.62, 0.32]]))


@pytest.fixture(scope="module")
def amounts():
    return cut("glands", (448, 448), 1.8, np.random.default_rng(0))


def normalised(method, tile):
    return fit_normaliser(method, tile)(tile)


def distance(first, second):
    return np.abs(first.astype(int) - second).mean()


@pytest.mark.parametrize("method", METHODS)
def test_two_stainings_of_one_tissue_come_together(method, amounts):
    pair = [staining.colour(amounts) for staining in (Staining(), FADED)]
    assert distance(*(normalised(method, tile) for tile in pair)) < distance(*pair) / 3


def test_macenko_recovers_planted_amounts():
    amounts = np.random.default_rng(0).random((100, 100, 2))
    amounts[:10, :, 0] = amounts[10:20, :, 1] = 0
    amounts /= np.percentile(amounts, 99, axis=(0, 1))
    tile = np.rint(240 * np.exp(-amounts @ [[1.0, 1.1, 0.5], [0.2, 1.2, 0.5]])).astype(np.uint8)
    reference = [[0.5626, 0.7201, 0.4062], [0.2159, 0.8012, 0.5581]]
    expected = 240 * np.exp(-(amounts * [1.9705, 1.0308]) @ reference)
    assert distance(normalised("macenko", tile), expected) < 2


def test_reinhard_gives_tissue_the_references_mean_and_deviation():
    rng = np.random.default_rng(0)
    light = rng.uniform(-30, 30, (100, 100, 1))
    tile = (light + rng.normal((170, 100, 160), 8, (100, 100, 3))).astype(np.uint8)
    lab = cv2.cvtColor(normalised("reinhard", tile).astype(np.float32) / 255, cv2.COLOR_RGB2Lab)
    np.testing.assert_allclose(lab.mean(axis=(0, 1)), [65, 25, -15], atol=1.5)
    np.testing.assert_allclose(lab.std(axis=(0, 1)), [14, 8, 7], atol=1.5)


@pytest.mark.parametrize("method", METHODS)
def test_glass_stays_glass(method, amounts):
    glass = np.random.default_rng(0).normal(GLASS, 1, (64, 64, 3)).round().astype(np.uint8)
    glass[:3, :3] = (120, 60, 140)
    assert np.array_equal(normalised(method, glass), glass)
    assert distance(fit_normaliser(method, FADED.colour(amounts))(glass), glass) < 4


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("colour", [(0, 0, 0), (200, 120, 170)])
def test_one_flat_colour_stays_flat(method, colour):
    assert not normalised(method, np.full((32, 32, 3), colour, np.uint8)).std(axis=(0, 1)).any()


def test_a_slide_is_normalised_alike_in_any_batch_and_its_origin_says_how(tmp_path, amounts):
    for name, staining in (("a", Staining()), ("b", FADED)):
        write_pyramid(tmp_path / f"{name}.svs", staining.colour(amounts), 1.8)

    def embed(slides, **settings):
        sheet = write_sheet(tmp_path / "sheet.csv", {"slide": [f"{s}.svs" for s in slides]})
        folder = tmp_path / "-".join([slides, *settings])
        Run(folder, sheet, encoder="resnet18", precision="float32", **settings).measure()
        return dict(embeddings_in(folder / "features"))[key_of("a")]

    steps = {"stain": "macenko", "embedding_norm": "l2"}
    alone, together, plain = embed("a", **steps), embed("ab", **steps), embed("a")
    (features,), (unstained,) = alone.blocks(), plain.blocks()
    assert np.array_equal(features, *together.blocks())
    np.testing.assert_allclose(np.linalg.norm(features, axis=1), 1, atol=1e-5)
    assert (np.sum(features * unstained, axis=1) < 0.99 * np.linalg.norm(unstained, axis=1)).all()
    assert steps.items() <= alone.header.origin.parameters.items()
    assert alone.header.origin.stain_reference[0][0] == 0.5626
    assert dict.fromkeys(steps, "none").items() <= plain.header.origin.parameters.items()


def test_hpls_normalisation_gives_each_tile_the_authors_colours(amounts):
    for staining in (Staining(), FADED):
        tile = normalised("reinhard-tile", staining.colour(amounts))
        lab = cv2.cvtColor(tile.astype(np.float32) / 255, cv2.COLOR_RGB2Lab).reshape(-1, 3)
        found = [*lab.mean(axis=0, dtype=float), *lab.std(axis=0, dtype=float)]
        assert found == pytest.approx([57, 22, -8, 20, 10, 5], abs=1)
    blank = normalised("reinhard-tile", np.full((8, 8, 3), 255, np.uint8))
    assert (blank == blank[0, 0]).all()
