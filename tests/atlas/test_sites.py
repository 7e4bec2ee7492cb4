"""Planted patterns under a stain that differs from site to site."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

from cohorts import feature_cohort, write_sheet
from histoprog.atlas.composition import assign, beyond_reach
from histoprog.atlas.device_search import exact_on
from histoprog.atlas.discovery import discover
from histoprog.atlas.neighbours import exact, shortlisted
from histoprog.atlas.sites import Provenance
from histoprog.formats.embeddings import Origin
from histoprog.formats.settings import AtlasSettings
from stages import Run, jobs, plan

WIDTH, PATTERNS, SITES = 16, 4, 8


def cohort(stain=6.0, organ=0.0):
    """Patterns lie along the first axes, the organ along the next, and stain on the last two."""
    rng = np.random.default_rng(0)
    patient = np.arange(SITES * 8).repeat(30)
    site, pattern = patient % SITES, rng.integers(PATTERNS, size=len(patient))
    tiles = 8 * np.eye(WIDTH)[pattern] + rng.normal(size=(len(patient), WIDTH))
    angle = 2 * np.pi * site / SITES
    tiles[:, -2:] += 2 * stain * np.column_stack([np.cos(angle), np.sin(angle)])
    tiles[:, PATTERNS] += organ * (site % 2)
    label = (site % 2 if organ else 0 * site).astype(str)
    return tiles.astype(np.float32), pattern, Provenance(patient, site.astype(str), label)


def atlas_of(tiles, provenance, **settings):
    chosen = AtlasSettings(resolution=0.7, **settings)
    return discover(tiles, Origin(width=WIDTH), "final", chosen, provenance=provenance)


@pytest.mark.parametrize("dimensions", [WIDTH, 10])
def test_clusters_follow_the_tissue_and_not_the_stain_even_at_an_unseen_site(dimensions):
    tiles, pattern, provenance = cohort()
    seen = provenance.site != "0"
    plain = atlas_of(tiles[seen], None, atlas_dimensions=dimensions)
    harmonised = atlas_of(tiles[seen], provenance[seen], atlas_dimensions=dimensions)
    assert adjusted_rand_score(pattern, assign(plain, tiles)) < 0.5
    for rows in (seen, ~seen):
        assert adjusted_rand_score(pattern[rows], assign(harmonised, tiles[rows])) > 0.95
    assert (harmonised.header.sites, plain.header.sites) == (SITES - 1, 0)
    assert harmonised.header.stability > 0.95


def test_sites_that_do_not_differ_change_no_cluster():
    tiles, _, provenance = cohort(stain=0)
    plain, harmonised = (assign(atlas_of(tiles, each), tiles) for each in (None, provenance))
    assert adjusted_rand_score(plain, harmonised) > 0.99


def test_tissue_that_differs_with_the_label_is_kept_though_each_site_has_one_label():
    tiles, pattern, provenance = cohort(organ=10)
    truth = 2 * pattern + provenance.label.astype(int)
    assert adjusted_rand_score(truth, assign(atlas_of(tiles, provenance), tiles)) > 0.95


def test_a_stain_unlike_any_sites_is_still_far_from_the_atlas():
    tiles, _, provenance = cohort()
    atlas = atlas_of(tiles, provenance)
    assert beyond_reach(atlas, tiles).mean() == pytest.approx(0.01, abs=0.005)
    assert beyond_reach(atlas, tiles + 40 * np.eye(WIDTH, dtype=np.float32)[-1]).mean() > 0.9


@pytest.mark.parametrize("search", [exact, shortlisted, lambda *given: exact_on("cpu", *given)])
def test_neighbours_are_the_nearest_of_other_kin_and_then_of_ones_own(search):
    rng = np.random.default_rng(0)
    points, kin = rng.normal(size=(60, 5)).astype(np.float32), np.repeat([0, 1, 2], [54, 3, 3])
    apart = cdist(points, points) + 1000 * (kin[:, None] == kin) + 1e6 * np.eye(60)
    assert np.array_equal(search(points, 8, 0, 1, kin)[0], apart.argsort(axis=1)[:, :8])


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    home = tmp_path_factory.mktemp("sites")
    rows = (
        pd.DataFrame(feature_cohort(home, 60))
        .assign(site=lambda rows: rows.index % 4, kind_of=lambda rows: rows.label)
        .drop(columns="label")
    )
    for row in rows.itertuples():
        np.save(home / row.features, np.load(home / row.features) + 12 * np.eye(12)[-1 - row.site])
    return write_sheet(home / "sheet.csv", rows)


def test_a_site_column_harmonises_a_study_unless_told_not_to(sheet):
    def one_site(name, **parameters):
        run = Run(sheet.parent / name, sheet, until="atlas", **parameters).run("describe-clusters")
        return (run.table("clusters").largest_site_share > 0.75).mean()

    assert one_site("none", harmonise="none") == 1
    assert one_site("default") < 0.25


def test_an_atlas_knows_the_site_and_label_of_no_held_out_patient(sheet):
    for fold, job in jobs(plan(sheet, endpoints="kind_of"), "atlas").items():
        assert {label for _, label in job["provenance"].values()} == {"A", "B"}
        assert set(job["provenance"]) == {each["patient_id"] for each in job["specimens"]}
        assert len(job["provenance"]) == (60 if fold == "final" else 48)


def test_an_atlas_that_knew_the_classes_is_refused_where_those_would_be_scored(sheet):
    home = sheet.parent
    first = Run(home / "knowing", sheet, endpoints="kind_of", folds=0).run("atlas")

    def problems(name, **parameters):
        run = Run(home / name, sheet, atlas=str(first.folder / "final"), **parameters)
        return run.run("summarise-qc").json("qc_summary.json")["problems"]

    assert "harmonised with the classes of these" in problems("again", endpoints="kind_of")[0]
    assert problems("survival") == []
