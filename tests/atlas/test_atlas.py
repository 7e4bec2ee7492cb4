import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import adjusted_rand_score, homogeneity_score
from sklearn.neighbors import NearestNeighbors

from histoprog.atlas.composition import assign, centred_log_ratio, replace_zeros
from histoprog.atlas.discovery import discover, fuzzy_graph
from histoprog.atlas.gallery import typical
from histoprog.atlas.neighbours import exact, shortlisted
from histoprog.atlas.tiles import draw_tiles
from histoprog.formats.atlas import Atlas
from histoprog.formats.cohort import Specimen
from histoprog.formats.embeddings import Origin, SamplesHeader, read_samples, write_samples
from histoprog.formats.pictures import Caption, Crop
from histoprog.formats.settings import AtlasSettings, SampleSettings


def blobs(tiles, width, seed=0):
    rng = np.random.default_rng(seed)
    planted = rng.integers(8, size=tiles)
    return (100 + 9 * np.eye(8, width)[planted] + rng.normal(size=(tiles, width))).astype(
        "f"
    ), planted


def atlas_of(points, threads=1, **settings):
    return discover(points, Origin(width=points.shape[1]), "1", AtlasSettings(**settings), threads)


@pytest.mark.parametrize(("tiles", "k"), [(60, 20), (1500, 12)])
def test_exact_neighbours_are_scikit_learns(tiles, k):
    points = blobs(tiles, 10)[0]
    distances, indices = NearestNeighbors(n_neighbors=k).fit(points.astype(float)).kneighbors()
    found, lengths = exact(points, k, seed=0, threads=2)
    assert np.mean(found == indices) > 0.999
    np.testing.assert_allclose(lengths, distances, atol=1e-3)


def test_shortlists_of_a_fifth_find_nearly_all_neighbours_at_any_number_of_threads():
    points = blobs(4000, 10)[0]
    expected = NearestNeighbors(n_neighbors=15).fit(points.astype(float)).kneighbors()[1]
    found, lengths = shortlisted(points, 15, seed=0, threads=2, fewest=0)
    assert (found[:, :, None] == expected[:, None]).any(axis=1).mean() > 0.99
    true_lengths = np.linalg.norm(points[found] - points[:, None], axis=2)
    np.testing.assert_allclose(lengths, true_lengths, atol=1e-3)
    np.testing.assert_array_equal(found, shortlisted(points, 15, seed=0, threads=1, fewest=0)[0])


@pytest.mark.parametrize("fewest", [0, 600])
def test_among_copies_a_tile_finds_other_copies_and_never_itself(fewest):
    points = np.tile(np.eye(3, dtype="f"), (200, 1))
    found, lengths = shortlisted(points, 10, seed=0, threads=1, fewest=fewest)
    own = np.arange(600)[:, None]
    assert (found != own).all()
    assert (found % 3 == own % 3).all()
    assert lengths.max() < 1e-3


def test_weights_are_umaps():
    from umap.umap_ import fuzzy_simplicial_set

    points = blobs(300, 10)[0].astype(float)
    distances, indices = NearestNeighbors(n_neighbors=16).fit(points).kneighbors(points)
    expected = fuzzy_simplicial_set(points, 16, None, None, {}, indices, distances)[0]
    graph = fuzzy_graph(indices[:, 1:], distances[:, 1:])
    ours = sparse.coo_array((graph.weights, (graph.sources, graph.targets)), shape=(300, 300))
    np.testing.assert_allclose(ours.toarray(), np.triu(expected.toarray()), atol=1e-3)


def check_planted_patterns(atlas):
    fresh, planted = blobs(500, 40, seed=1)
    assert adjusted_rand_score(planted, assign(atlas, fresh)) > 0.99
    assert atlas.centroids.shape == (8, 16)
    assert atlas.header.k == 24


@pytest.mark.parametrize(
    "option",
    [
        {},
        {"leiden": "leidenalg"},
        pytest.param({"neighbours": "pynndescent"}, marks=pytest.mark.compiles),
    ],
)
def test_planted_patterns_are_recovered_in_new_tiles(option):
    check_planted_patterns(
        atlas_of(blobs(1200, 40)[0], resolution=1, atlas_dimensions=16, **option)
    )


def test_pynndescent_recovers_them_without_being_compiled(tmp_path):
    files = tmp_path / "points.npy", tmp_path / "atlas.h5"
    np.save(files[0], blobs(1200, 40)[0])
    script = Path(__file__).with_name("uncompiled_descent.py")
    subprocess.run([sys.executable, script, *files], check=True)
    check_planted_patterns(Atlas.read(files[1]))


def test_the_default_resolution_splits_patterns_but_never_mixes_them():
    points, planted = blobs(1200, 12)
    assert homogeneity_score(planted, assign(atlas_of(points), points)) > 0.99


def test_clusters_of_noise_say_nothing_of_unrelated_labels():
    points = np.random.default_rng(1).normal(size=(1200, 12)).astype("f")
    assert abs(adjusted_rand_score(blobs(1200, 12)[1], assign(atlas_of(points), points))) < 0.02


def test_an_atlas_is_the_same_at_one_and_two_threads():
    points = blobs(1500, 12)[0]
    assert atlas_of(points, threads=1).digest == atlas_of(points, threads=2).digest


@pytest.mark.parametrize("points", [np.ones((1, 3)), np.ones((40, 3)), np.eye(11)])
def test_few_or_identical_tiles_still_give_an_atlas(points):
    atlas = atlas_of(points.astype("f"))
    assert np.isfinite(atlas.centroids).all()
    assert np.isfinite(atlas.header.modularity)


def test_one_huge_value_moves_no_axis_centroid_or_spread():
    points = blobs(600, 40)[0]
    spoilt = np.vstack([points, points[:1]])
    spoilt[-1, 3] = 65504
    clean, found = (atlas_of(each, atlas_dimensions=16) for each in (points, spoilt))
    assert (found.digest, found.header) == (clean.digest, clean.header)


def test_a_patient_with_many_large_slides_gives_no_more_than_the_cap(tmp_path):
    tiles, owners = {"a": 900, "b": 900, "c": 20}, {"a": 0, "b": 0, "c": 1}
    settings = SampleSettings(atlas_tiles_per_patient=50)
    header = SamplesHeader(
        settings=settings,
        origins=dict.fromkeys(tiles, Origin(width=1)),
        tiles=tiles,
        fingerprints={key: key for key in tiles},
    )
    rows = ((key, np.full((min(n, 50), 1), owners[key])) for key, n in tiles.items())
    write_samples(tmp_path / "1.h5", header, rows)
    specimens = [Specimen(key=k, slide_id=k, patient_id=str(p)) for k, p in owners.items()]
    samples = read_samples(tmp_path)
    drawn = draw_tiles(samples, specimens, 1000, settings).ravel()
    assert np.bincount(drawn.astype(int)).tolist() == [50, 20]
    assert len(draw_tiles(samples, specimens, 30, settings)) == 30


def test_zero_replacement_and_clr_by_hand():
    shares = replace_zeros(np.array([[3, 1, 0, 0]]), "adaptive")
    np.testing.assert_allclose(shares, [[5 / 8, 5 / 24, 1 / 12, 1 / 12]])
    np.testing.assert_allclose(replace_zeros(np.array([[7, 0]]), "fixed"), [[0.75, 0.25]])
    np.testing.assert_allclose(centred_log_ratio(np.array([[0.8, 0.2]])), np.log([[2, 0.5]]))


@given(st.lists(st.integers(0, 49), min_size=5, max_size=5))
def test_no_absent_cluster_outranks_a_present_one_in_five_tiles(tiles):
    counts = np.bincount(tiles, minlength=50)
    (ratios,) = centred_log_ratio(replace_zeros(counts[None], "adaptive"))
    assert np.isfinite(ratios).all()
    assert ratios[counts == 0].max() < ratios[counts > 0].min()


def test_a_gallery_shows_every_patient_before_anyone_twice():
    places = [("a", 1), ("a", 2), ("b", 4), ("a", 3), ("c", 5)]
    crops = [Crop(Caption(key=key, row=d, cluster=0, distance=d), b"") for key, d in places]
    (row,) = typical(crops, {key: key for key in "abc"}).values()
    assert [crop.caption.distance for crop in row] == [1, 4, 5, 2, 3]
