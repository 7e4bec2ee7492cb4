"""One stage's rows meet another's by position, when a tile was dropped or the order changed."""

from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from histoprog.atlas.gallery import classify_crops
from histoprog.atlas.tiles import copy_kept
from histoprog.encoders.imported import import_features
from histoprog.formats.cells import PlacedCells, TiledCells
from histoprog.formats.cohort import Specimen
from histoprog.formats.embeddings import Embeddings, EmbeddingsHeader, Origin, UnpairedTilesError
from histoprog.formats.masks import Mask, MaskHeader, PixelClass, QcSettings
from histoprog.formats.pictures import Caption, Crop, read_picture, write_picture
from histoprog.formats.predictions import write_attention
from histoprog.formats.regions import RegionFit, read_tile_scores, write_tile_scores
from histoprog.pipeline.stages import compare_cells, score_mil

SIDE = 128
CORNERS = SIDE * np.array([[0, 0], [1, 0], [2, 0], [3, 0]])
SCORES = np.array([0.1, 0.2, 0.3, 0.4])
ALL, DROPPED, REORDERED = [0, 1, 2, 3], [0, 2, 3], [2, 0, 3, 1]
CHANGES = pytest.mark.parametrize(
    ("listed", "scored"), [(ALL, DROPPED), (DROPPED, ALL), (ALL, REORDERED), (REORDERED, DROPPED)]
)


def tiles_at(path, corners):
    """They are of a core, so that their file counts from elsewhere than its scores do."""
    header = EmbeddingsHeader(origin=Origin(width=1), side=SIDE, corner=(1000, 50))
    return Embeddings.write(path, header, [(np.zeros((len(corners), 1)), corners)])


def bare(path, count):
    header = EmbeddingsHeader(origin=Origin(width=1))
    return Embeddings.write(path, header, [(np.zeros((count, 1)), None)])


def score(path, corners, scores):
    write_tile_scores(path, {"nuclei": corners}, {("net", "nuclei"): scores})
    return path


@pytest.fixture
def masks(tmp_path):
    """A strip of four tiles of tissue."""
    header = MaskHeader(slide_mpp=1, slide_width=4 * SIDE, slide_height=SIDE, settings=QcSettings())
    Mask(header, np.full((16, 64), PixelClass.TISSUE, np.uint8)).write(tmp_path / "masks/1/a.h5")
    write_picture(tmp_path / "masks/1/a.jpg", np.full((16, 64, 3), (200, 120, 190), np.uint8))
    return tmp_path / "masks"


@CHANGES
def test_each_tiles_cells_get_that_tiles_relevance(tmp_path, masks, listed, scored):
    """The cells of tile n have the phenotype n."""
    points = np.mgrid[4:512:8, 4:128:8].reshape(2, -1).T.astype(float)
    cells = PlacedCells(list("abcd"), points[:, 0].astype(int) // SIDE, points)
    cells.write(tmp_path / "cells/1/a.h5")
    fit = RegionFit(fold="1", taught_by="cores", digests={"adversarial": "net"})
    fit.write(tmp_path / "regions/1/regions.json")
    tiles_at(tmp_path / "nuclei/1/a.h5", CORNERS[listed])
    score(tmp_path / "scores/1/a.h5", CORNERS[scored], SCORES[scored])
    specimen = Specimen(key="a", slide_id="a", patient_id="a", fold="1")
    job = compare_cells.CompareCellsJob(specimens=[specimen], subtypes={}, settings={})
    folders = {name: tmp_path / name for name in compare_cells.STAGE.inputs}
    compare_cells.run(job, **folders, out=tmp_path)
    found = TiledCells.read(tmp_path / "counted/a.h5")
    assert set(found.phenotypes) == set(listed) & set(scored)
    assert np.array_equal(found.relevance.repeat(found.counts), SCORES[found.phenotypes])


@CHANGES
def test_attention_is_drawn_on_the_tile_that_got_it(tmp_path, masks, listed, scored):
    tiles = tiles_at(tmp_path / "features/a.h5", CORNERS[listed])
    attended = tiles_at(tmp_path / "attended.h5", CORNERS[scored])
    weights = {"clam/survival": (np.array(scored) == 2).astype(float)}
    write_attention(tmp_path / "attention/a.h5", "1", attended, weights)
    score_mil.draw_heatmaps(tmp_path / "attention", {"a": tiles}, masks, tmp_path / "heatmaps")
    red, _, blue = read_picture(tmp_path / "heatmaps/a.jpg")[100, 75:600:150].T.astype(int)
    assert (red - blue > 50).tolist() == [False, False, True, False]


def test_scores_that_cannot_be_paired_are_an_error(tmp_path):
    scores = score(tmp_path / "scores.h5", CORNERS, SCORES)
    with pytest.raises(UnpairedTilesError, match="scores other tiles"):
        read_tile_scores(scores, "net", "nuclei", tiles_at(tmp_path / "t.h5", CORNERS + 1))
    with pytest.raises(UnpairedTilesError, match="no coordinates"):
        read_tile_scores(scores, "net", "nuclei", bare(tmp_path / "t.h5", 4))


def test_a_repeated_position_pairs_only_with_the_same_list(tmp_path):
    corners = CORNERS[[0, 1, 1, 2]]
    scores = score(tmp_path / "scores.h5", corners, SCORES)
    same = read_tile_scores(scores, "net", "nuclei", tiles_at(tmp_path / "t.h5", corners))
    assert np.array_equal(same, SCORES)
    with pytest.raises(UnpairedTilesError, match="one position"):
        read_tile_scores(scores, "net", "nuclei", tiles_at(tmp_path / "t.h5", corners[1:]))


@pytest.mark.parametrize("rows", [DROPPED, REORDERED])
def test_a_gallerys_picture_is_of_the_tile_that_was_clustered(tmp_path, rows):
    """Tile n lies on centroid n."""
    atlas = SimpleNamespace(centre=0, axes=np.eye(4), centroids=np.eye(4))
    corners = np.array([[10 * row, 0] for row in rows])
    header, blocks = EmbeddingsHeader(origin=Origin(width=4), side=10), [(np.eye(4)[rows], corners)]
    tiles = Embeddings.write(tmp_path / "a.h5", header, blocks, np.array(rows))
    crops = [Crop(Caption(key="a", row=row), bytes([row])) for row in ALL]
    classified = classify_crops(atlas, tiles, crops, (40, 10))
    found = {crop.jpeg[0]: (crop.caption.cluster, crop.caption.place) for crop in classified}
    assert found == {row: (row, (10 * row, 0, 10)) for row in rows}


def test_attention_on_a_bare_array_names_its_rows_past_padding_and_screening(tmp_path):
    np.save(tmp_path / "given.npy", [[1, 2], [0, 0], [3, 1], [2, 3], [1, 3]])
    import_features(tmp_path / "given.npy", None, tmp_path / "imported.h5")
    imported = Embeddings.read(tmp_path / "imported.h5")
    copy_kept(imported, np.array([True, True, False, True]), tmp_path / "kept.h5")
    kept = Embeddings.read(tmp_path / "kept.h5")
    write_attention(tmp_path / "a.h5", "1", kept, {"clam/survival": SCORES[DROPPED]})
    with h5py.File(tmp_path / "a.h5") as file:
        assert file["rows"][:].tolist() == [0, 2, 4]
    with pytest.raises(UnpairedTilesError, match="4 weights for 3 tiles"):
        write_attention(tmp_path / "a.h5", "1", kept, {"clam/survival": SCORES})
