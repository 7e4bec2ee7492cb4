"""An artefact that gives the outcome away, as a pathologist's pen marks can."""

import json

import anndata
import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.multitest import multipletests
from typer.testing import CliRunner

from cohorts import CENTRES, WIDTH, feature_cohort, write_sheet
from histoprog.atlas.tiles import ArtefactTiles
from histoprog.cli.app import app
from histoprog.formats.atlas import Atlas
from histoprog.formats.cohort import key_of
from histoprog.formats.embeddings import Embeddings, EmbeddingsHeader, Origin
from stages import Run, jobs, plan, read_csv

INK = 12 * np.eye(WIDTH)[-1]
ARMS = ["clusters", "mean", "dsmil"]
SMALL = {"arms": ",".join(ARMS), "folds": 2, "mil_width": 16, "mil_epochs": 10, "atlas_tiles": 1500}


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    home, rng = tmp_path_factory.mktemp("ink"), np.random.default_rng(0)
    rows = pd.DataFrame(feature_cohort(home, 100, effect=0)).drop(columns=["time", "event"])
    for path in rows.features[rows.label == "B"]:
        np.save(home / path, np.vstack([np.load(home / path), INK + rng.normal(size=(8, WIDTH))]))
    return write_sheet(home / "sheet.csv", rows)


@pytest.fixture(scope="module")
def before(sheet):
    return Run(sheet.parent / "before", sheet, **SMALL).measure().learn(refits=False)


@pytest.fixture(scope="module")
def review(before):
    atlas = Atlas.read(before.folder / "final/atlas.h5")
    inky = (atlas.centroids + atlas.centre)[:, -1] > 6
    names = np.where(inky, "ink", "<i>tissue</i>")
    return pd.DataFrame(
        {"atlas": atlas.name, "cluster": range(len(inky)), "name": names, "artefact": inky}
    )


@pytest.fixture(scope="module")
def after(sheet, before, review):
    table = str(write_sheet(sheet.parent / "review.csv", review))
    run = Run(sheet.parent / "after", sheet, **SMALL, cluster_review=table, anndata="tiles")
    return run.reuse(before).learn(refits=False).describe()


@pytest.mark.parametrize("arm", ARMS)
def test_artefact_tiles_leave_every_arm_in_every_fold(before, after, arm):
    assert before.metric(arm, "auc").value > 0.9
    assert after.metric(arm, "auc").value == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("fold", ["fold1", "fold2", "final"])
def test_no_folds_model_has_a_column_for_a_cluster_of_ink(after, fold):
    atlas = Atlas.read(after.folder / f"{fold}/atlas.h5")
    inky = (atlas.centroids + atlas.centre)[:, -1] > 6
    arm = after.json(f"{fold}/model/arms/clusters.json")
    assert inky.any()
    assert arm["clusters"] == np.flatnonzero(~inky).tolist()
    assert len(arm["models"]["subtype"]["linear"]["scale"]) == len(atlas.centre) + np.sum(~inky)


def test_artefact_clusters_are_in_no_log_ratio_and_no_family_of_tests(after, review):
    effects, real = read_csv(after.folder / "tables/effects.csv"), review.cluster[~review.artefact]
    assert effects.cluster.tolist() == real.tolist()
    np.testing.assert_allclose(effects.fdr_q, multipletests(effects.wald_p, method="fdr_bh")[1])
    clr = after.table("clr").filter(like="cluster_")
    assert clr.isna().all().tolist() == review.artefact.tolist()
    np.testing.assert_allclose(clr.sum(axis=1), 0, atol=1e-9)


def test_the_permutation_test_leaves_out_the_same_clusters(after):
    after.run("permutation-test")
    tested = after.runner.work / "permutation-test/study-clusters-subtype/permutations.json"
    observed = json.loads(tested.read_text())["observed"]["auc"]
    assert observed == pytest.approx(after.metric("clusters", "auc").value)


def test_the_frozen_model_drops_them_too(after, sheet, tmp_path):
    clean = np.load(sheet.parent / "npy/P000.npy")[:20]
    scores = []
    for tiles in (clean, np.vstack([np.tile(INK, (9, 1)), clean])):
        np.save(tmp_path / "new.npy", tiles)
        model = ["--model", str(after.folder / "final/model"), "--out", str(tmp_path)]
        said = CliRunner().invoke(app, ["predict", str(tmp_path / "new.npy"), *model])
        assert said.exit_code == 0, said.output
        results = json.loads((tmp_path / "prediction.json").read_text())["results"]
        scores.append({result["arm"]: result["score"] for result in results})
    assert list(scores[0]) == ARMS
    assert scores[0] == scores[1]


def test_predict_says_which_tile_it_dropped(after, sheet, tmp_path):
    tiles = np.load(sheet.parent / "npy/P001.npy")
    tiles[2, 0] = 65504
    np.save(tmp_path / "new.npy", tiles)
    model = ["--model", str(after.folder / "final/model"), "--out", str(tmp_path)]
    assert (
        "(row 2," in CliRunner().invoke(app, ["predict", str(tmp_path / "new.npy"), *model]).output
    )


def test_artefacts_do_not_count_as_enough_tissue(after, tmp_path):
    np.save(tmp_path / "new.npy", np.vstack([np.tile(INK, (40, 1)), CENTRES[:1]]))
    model = ["--model", str(after.folder / "final/model"), "--out", str(tmp_path)]
    said = CliRunner().invoke(app, ["predict", str(tmp_path / "new.npy"), *model])
    assert "too little tissue: 1 of" in said.output


@pytest.mark.parametrize(("shift", "flags"), [(0, []), (9, ["far from the atlas"] * 3)])
def test_a_slide_of_only_ink_is_counted_and_one_of_another_stain_is_flagged(
    after, tmp_path, shift, flags
):
    ink = INK + np.random.default_rng(0).normal(scale=0.1, size=(30, WIDTH))
    np.save(tmp_path / "odd.npy", ink + shift)
    sheet = write_sheet(tmp_path / "new.csv", {"features": ["odd.npy"]})
    run = Run(tmp_path / "run", sheet, model=str(after.folder / "final/model"))
    page = run.measure().learn().conclude().folder / "report.html"
    assert run.table("predictions").flag.tolist() == flags
    assert ("only artefact clusters: odd" in page.read_text()) == (not flags)


def test_a_models_atlas_brings_its_review(after, sheet, review):
    planned = plan(sheet, atlas=str(after.folder / "final/model"))
    for job in (
        jobs(planned, "apply-review")["features"]["review"],
        jobs(planned, "regression")["fold1"]["training"],
        jobs(planned, "permutation-test")["clusters subtype"],
    ):
        assert job["artefacts"] == review.cluster[review.artefact].tolist()


def test_names_appear_in_the_report_and_its_tables_as_text(after, review):
    page = (after.folder / "report.html").read_text()
    assert ": &lt;i&gt;tissue" in page
    assert "<i>" not in page
    assert "&lt;i&gt;tissue" in (after.folder / "figures/forest_subtype_b.svg").read_text()
    clusters = after.table("clusters")
    assert clusters.name.tolist() == review.name.tolist()
    assert clusters.tiles[review.artefact].sum() == 0


def test_anndata_holds_the_compositions_and_every_tile(after, sheet):
    mixes = anndata.read_h5ad(after.folder / "tables/compositions.h5ad")
    counts = after.table("compositions").set_index("patient_id").filter(like="cluster_")
    np.testing.assert_array_equal(mixes.to_df().loc[counts.index], counts)
    marked = pd.read_csv(sheet).query("label == 'B'").slide_id.iloc[0]
    tiles = anndata.read_h5ad(after.folder / f"anndata/{key_of(marked)}.h5ad")
    np.testing.assert_allclose(tiles.X, np.load(sheet.parent / f"npy/{marked}.npy"), rtol=1e-6)
    assert tiles.obs.artefact.tolist() == [False] * (len(tiles) - 8) + [True] * 8


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"atlas": "atlas-0123456789ab"}, "but this study's is atlas-"),
        ({"atlas": None}, '"atlas" must hold'),
        ({"artefact": "maybe"}, 'row 2: "artefact" is "maybe"'),
        ({"artefact": "Yes"}, "every cluster"),
        ({"cluster": 3}, "two rows"),
        ({"merge_into": "stroma"}, '"merge_into" is "stroma"'),
        ({"merge_into": lambda rows: (rows.cluster + 1) % 2}, "0, 1 go round in a circle"),
        ({"merge_into": 0}, "only one of them is an artefact"),
        ({"merge_into": 99, "artefact": "no"}, "has cluster 99"),
        ({"cluster": lambda rows: rows.cluster + 1}, "but the last is"),
    ],
)
def test_a_review_that_does_not_fit_its_atlas_is_refused(sheet, before, review, change, words):
    table = str(write_sheet(sheet.parent / "wrong.csv", review.assign(**change)))
    given = str(before.folder / "final/model")
    assert words in plan(sheet, atlas=given, cluster_review=table).problems[0]


def test_merged_clusters_are_described_as_one_and_no_score_changes(sheet, before, review):
    chain = review.assign(artefact=False, merge_into=review.cluster.map({3: "2", 2: "1"}))
    table = str(write_sheet(sheet.parent / "merges.csv", chain))
    merged = Run(sheet.parent / "merged", sheet, **SMALL, cluster_review=table).reuse(before)
    plain, reviewed = plan(sheet, **SMALL), plan(sheet, **SMALL, cluster_review=table)
    for stage in ("summarise-tiles", "train-mil", "evaluate"):
        assert plain.tasks[stage] == reviewed.tasks[stage]
    assert jobs(plain, "regression")["fold1"] == jobs(reviewed, "regression")["fold1"]
    for source in ("atlas/atlas.h5", "summarise-tiles/summary.h5"):
        merged.runner.made[source] = before.runner.made[source]
    merged.run("describe-clusters", without=["atlas", "summarise-tiles"])
    apart = before.run("describe-clusters").table("compositions").filter(like="cluster_")
    together = merged.table("compositions").filter(like="cluster_")
    assert together.cluster_1.equals(apart.cluster_1 + apart.cluster_2 + apart.cluster_3)
    assert together.sum(axis=1).equals(apart.sum(axis=1))
    assert {*review.cluster} - {*merged.table("effects").cluster} == {2, 3}
    assert merged.table("clusters").merged_into.dropna().to_dict() == {2: 1, 3: 1}


def test_a_small_tile_is_dropped_if_its_middle_lies_in_an_artefact_tile(tmp_path):
    header = EmbeddingsHeader(origin=Origin(width=1), side=400)
    placed = [(np.zeros((2, 1)), np.array([[0, 0], [400, 0]]))]
    screen = ArtefactTiles(
        Embeddings.write(tmp_path / "a.h5", header, placed), np.array([False, True])
    )
    corners = np.array([[256, 0], [384, 0], [640, 256], [640, 384], [768, 0]])
    assert screen.clean(corners, 128).tolist() == [True, False, False, True, True]
