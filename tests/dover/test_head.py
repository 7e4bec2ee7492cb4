"""Heads on made embeddings, in which two tissues each show a grade and only one sets the risk."""

import numpy as np
import pytest
from scipy.sparse import eye_array
from sklearn.metrics import roc_auc_score

from histoprog.dover.head import Head, fit_head
from histoprog.dover.labeller import Classes
from histoprog.dover.mapping import map_embeddings
from histoprog.dover.squares import Squares
from histoprog.formats.embeddings import Embeddings, EmbeddingsHeader, Origin
from histoprog.formats.masks import Mask, MaskHeader, PixelClass, QcSettings

WIDTH, TILES = 16, 24


def draw(patients, seed, mixed=True):
    """Column 0 tells the tissues apart, 1 is the grade, and each patient has a stain."""
    rng = np.random.default_rng(seed)
    informative = rng.random((patients, TILES if mixed else 1)) < np.full(TILES, 0.5)
    grade, decoy = rng.choice([-1, 1], (2, patients, 1))
    x = rng.normal(0, 0.5, (patients, TILES, WIDTH)) + rng.normal(0, 0.3, (patients, 1, WIDTH))
    x[..., 0] += 2 * informative
    x[..., 1] += np.where(informative, grade, decoy)
    return x.astype(np.float32), informative, grade[:, 0] > 0


def fit(x, died):
    patient, classes = np.arange(len(x)).repeat(TILES), Classes(died, died | True, 60, True)
    return fit_head(x.reshape(-1, WIDTH), patient, classes, Origin(width=WIDTH), 0)[:2]


def score(head, slides):
    return np.array([head([tiles], eye_array(len(tiles))) for tiles in slides]).swapaxes(0, 1)


@pytest.mark.parametrize("flip", [False, True])
def test_the_informative_tissue_is_found_whichever_grade_is_worse(flip, tmp_path):
    x, _, died = draw(80, 0)
    head, header = fit(x, died ^ flip)
    head.write(tmp_path / "head.h5")
    new, informative, _ = draw(20, 1)
    relevance, familiar = score(Head.read(tmp_path / "head.h5"), new)
    assert header.found
    assert roc_auc_score(informative.ravel(), relevance.ravel()) > 0.97
    assert np.mean((relevance > 0.5) == informative) > 0.9
    assert familiar.mean() > 0.95
    assert not score(head, new + 6 * np.eye(WIDTH)[5])[1].any()


def test_patients_with_one_tissue_each_teach_it_too():
    x, _, died = draw(300, 0, mixed=False)
    new, informative, _ = draw(20, 1)
    assert roc_auc_score(informative.ravel(), score(fit(x, died)[0], new)[0].ravel()) > 0.9


def test_no_region_is_found_if_outcomes_are_shuffled_or_all_tissue_tells_them():
    x, _, died = draw(60, 0)
    shuffles = (np.random.default_rng(seed).permutation(died) for seed in range(5))
    assert not any(fit(x, shuffled)[1].found for shuffled in shuffles)
    x[..., 1] = died[:, None] + x[..., 2]
    header = fit(x, died)[1]
    assert header.hot_auc > 0.9
    assert not header.found


def test_other_tiles_score_the_familiar_tiles_on_them_and_the_map_reaches_the_edge(tmp_path):
    header = EmbeddingsHeader(origin=Origin(width=2), slide_mpp=1, side=64)
    corners = 64 * np.argwhere(np.ones((4, 2)))
    rows = np.column_stack([corners[:, 0] / 256, corners[:, 0] < 192])
    seen = Embeddings.write(tmp_path / "a.h5", header, [(rows, corners)])
    slide = MaskHeader(slide_mpp=1, slide_width=304, slide_height=128, settings=QcSettings())
    mask = Mask(slide, np.full((16, 38), PixelClass.TISSUE, np.uint8))
    mask.labels[0, 0] = PixelClass.GLASS

    def head(blocks, _):
        relevance, familiar = np.concatenate(list(blocks)).T
        return relevance, familiar > 0

    grids = {"any": Squares(np.array([[0, 0], [32, 0], [96, 0], [160, 0], [400, 0]]), 128)}
    found = map_embeddings(seen, mask, {"h": head}, "h", grids)
    np.testing.assert_allclose(
        found.scores["h", "any"], [1 / 8, 1 / 4, 5 / 12, np.nan, np.nan], 1e-6
    )
    assert found.relevance[5, [4, 12, 37]] == pytest.approx([0, 0.25, 0.75])
    assert np.argwhere(np.isnan(found.relevance)).tolist() == [[0, 0]]
