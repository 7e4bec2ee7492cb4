"""Whole studies on ready-made embeddings, from the samplesheet to the report."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from lifelines.utils import concordance_index
from sklearn import metrics

from cohorts import CENTRES, HARMFUL, OF_A, OF_B, PROTECTIVE, feature_cohort, write_sheet
from histoprog.endpoints import endpoints_of
from histoprog.evaluation.study import evaluate
from histoprog.formats.atlas import Atlas
from histoprog.formats.model import FrozenArm
from histoprog.formats.predictions import Predictions
from histoprog.formats.summaries import TileSummaries
from histoprog.models.scoring import score_arm
from outcomes import SUBTYPE, SURVIVAL
from stages import Run, read_csv

ARMS = ["clusters", "mean"]
FOLDS = [str(number % 3) for number in range(110)]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("study")


@pytest.fixture(scope="module")
def rows(home):
    rows = [
        row | {"fold": f}
        for row, f in zip(feature_cohort(home, 80, external=30), FOLDS, strict=True)
    ]
    rows[0] |= {"time": 0, "event": 1}
    rows[1] |= {"time": None, "event": None, "label": None}
    shared = {name: rows[2][name] for name in ("patient_id", "time", "event", "fold")}
    return [*rows[:3], rows[3] | shared, rows[4] | shared, *rows[5:]]


def study(home, name, rows, threads=1, refits=False, **parameters):
    sheet = write_sheet(home / f"{name}.csv", rows)
    return Run(home / name, sheet, **parameters).measure(threads).learn(threads, refits)


@pytest.fixture(scope="module")
def run(home, rows):
    return study(home, "planted", rows, refits=True).describe()


@pytest.mark.parametrize("arm", ARMS)
@pytest.mark.parametrize("cohort", ["development", "abroad"])
def test_planted_signal_is_found(run, arm, cohort):
    assert run.metric(arm, "c_index", cohort).ci_low > 0.6
    assert run.metric(arm, "auc", cohort).ci_low > 0.6
    assert run.metric(arm, "hazard_ratio", cohort).ci_low > 1
    assert run.metric(arm, "logrank_p", cohort).value <= 0.05


def test_the_report_leads_with_the_signal(run):
    assert run.summary.startswith("There is a survival signal on held-out patients.")
    assert run.metric("clusters", "c_index_p").value == 1 / 40


def test_the_strongest_clusters_are_the_planted_patterns(run):
    atlas, effects = (
        Atlas.read(run.folder / "final/atlas.h5"),
        read_csv(run.folder / "tables/effects.csv"),
    )
    pattern = ((atlas.centroids + atlas.centre) @ CENTRES.T).argmax(axis=1)
    for task, ends in {"survival": [PROTECTIVE, HARMFUL], "subtype": [OF_A, OF_B]}.items():
        strongest = effects[effects.task == task].sort_values("ratio").iloc[[0, -1]]
        assert pattern[strongest.cluster].tolist() == ends
        assert (strongest.fdr_q < 0.01).all()
        assert strongest.penalised_ratio.iloc[0] < 1 < strongest.penalised_ratio.iloc[1]


def test_metrics_follow_from_the_published_predictions(run, rows):
    truth = pd.DataFrame(rows).dropna()
    scored = run.table("predictions").query("arm == 'clusters'")
    outside = scored.query("task == 'survival' and cohort == 'abroad'").merge(
        truth, on="patient_id"
    )
    expected = concordance_index(outside.time, -outside.score, outside.event)
    assert run.metric("clusters", "c_index", "abroad").value == pytest.approx(expected)
    slides = scored.query("cohort == 'development'").merge(truth[["slide_id", "label"]])
    folds = [(fold.label == "B", fold.p_B) for _, fold in slides.groupby("fold")]
    for name in ("auc", "accuracy", "precision", "recall", "f1"):
        score = getattr(metrics, "roc_auc_score" if name == "auc" else f"{name}_score")
        each = [score(actual, p if name == "auc" else p > 0.5) for actual, p in folds]
        found = run.metric("clusters", name)
        assert (found.value, found.sd) == pytest.approx((np.mean(each), np.std(each, ddof=1)))


def test_the_permutation_test_refits_the_very_models_that_were_scored(run):
    for refits in run.json("evaluation.json")["refits"]:
        name = "c_index" if refits["task"] == "survival" else "auc"
        assert refits["observed"][name] == pytest.approx(run.metric(refits["arm"], name).value)


def test_size_alone_predicts_nothing_and_the_signal_survives_equal_sizes(run):
    controls = run.table("controls").query("task == 'survival'").set_index("control").value
    assert controls["tile_count_alone"] < 0.6
    assert controls["equal_tile_counts"] > 0.7


def test_a_patient_with_three_slides_has_one_fold_and_one_survival_row(run):
    own = run.table("predictions").query("patient_id == 'P002' and arm == 'mean'")
    assert own.task.tolist() == ["survival", "subtype", "subtype", "subtype"]
    assert set(own.fold) == {"2"}


def test_a_time_of_zero_is_evaluated_and_a_missing_outcome_is_only_scored(run):
    scored = run.table("predictions").query("cohort == 'development' and task == 'survival'")
    assert {"P000", "P001"} <= set(scored.patient_id)
    assert (scored.patient_id.nunique(), run.metric("mean", "c_index").n) == (78, 77)
    trained_on = run.job("regression", "final").training.outcomes["survival"]
    assert trained_on["P000"] == {"time": 0, "event": True}
    assert "P001" not in trained_on


def test_held_out_outcomes_do_not_touch_their_own_predictions(run, home, rows):
    def inverted(row):
        hidden = row["time"] is not None and (row["fold"] == "0" or row["cohort"] == "abroad")
        return row | {"time": 130 - row["time"], "event": 1, "label": "A"} if hidden else row

    before, after = (
        run.table("predictions"),
        study(home, "leak", map(inverted, rows)).table("predictions"),
    )
    pd.testing.assert_frame_equal(
        before[before.fold == "0"], after[after.fold == "0"], check_exact=True
    )
    assert not np.allclose(before.score[before.fold == "1"], after.score[after.fold == "1"])


def test_an_external_cohort_changes_no_model(run, home, rows):
    alone = study(home, "alone", [row for row in rows if row["cohort"] != "abroad"])
    for arm in ARMS:
        assert alone.json(f"final/model/arms/{arm}.json") == run.json(
            f"final/model/arms/{arm}.json"
        )


def test_row_order_and_threads_change_nothing(run, home, rows):
    other = study(home, "reversed", rows[::-1], threads=2, refits=True)
    for name in ("predictions", "metrics", "comparisons", "controls"):
        pd.testing.assert_frame_equal(other.table(name), run.table(name), check_exact=True)


def summaries_of(run):
    return TileSummaries(run.runner.gather("summarise-tiles/summary.h5"))


def test_adding_ten_to_one_folds_model_changes_no_result(run):
    job = run.job("evaluate")
    folds = [Predictions.read(path) for path in sorted(run.folder.glob("f*/predictions.json"))]
    stored = run.json("fold1/model/arms/clusters.json")
    cox = stored["models"]["survival"]
    cox["linear"]["intercepts"][0] += 10
    cox["calibration"]["percentiles"] = [score + 10 for score in cox["calibration"]["percentiles"]]
    shifted = list(
        score_arm(
            FrozenArm(**stored),
            [SURVIVAL, SUBTYPE],
            run.job("regression", "fold1").scoring,
            summaries_of(run),
        )
    )
    assert min(row.score for row in shifted if row.task == "survival") > 3
    replaced = folds[1].model_copy(
        update={"rows": shifted + [r for r in folds[1].rows if r.arm == "mean"]}
    )
    job = job.model_copy(update={"horizons": []})
    again = evaluate(job, endpoints_of(job.outcomes), [*folds[:1:-1], replaced, folds[0]], [])[0]
    before = evaluate(job, endpoints_of(job.outcomes), folds, [])[0]
    # A slope is fitted to the scores themselves, and so sees how the sum was rounded.
    ours, theirs = (pd.DataFrame(map(dict, each.metrics)) for each in (again, before))
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-6)
    assert again.model_copy(update={"metrics": before.metrics, "scores": before.scores}) == before


def test_the_frozen_model_names_no_patient(run):
    stored = b"".join(path.read_bytes() for path in run.folder.glob("final/model/**/*.*"))
    assert b"clusters" in stored
    assert b"P002" not in stored


def test_embeddings_of_another_origin_are_not_scored(run):
    stored = run.json("final/model/arms/mean.json")
    stored["origin"]["encoder"] = "another"
    job = run.job("regression", "final").scoring
    with pytest.raises(ValueError, match="trained on 12 numbers a tile from another"):
        list(score_arm(FrozenArm(**stored), [SURVIVAL, SUBTYPE], job, summaries_of(run)))


def test_shuffled_outcomes_give_chance_and_the_report_says_so(tmp_path):
    rows = pd.DataFrame(feature_cohort(tmp_path, 240))
    outcomes = ["time", "event", "label"]
    rows[outcomes] = rows[outcomes].sample(frac=1, random_state=0).to_numpy()
    null = study(tmp_path, "null", rows, refits=True, atlas_tiles=1500, folds=3).conclude(
        effects=True
    )
    for arm in ARMS:
        assert null.metric(arm, "c_index").value == pytest.approx(0.5, abs=0.08)
        assert null.metric(arm, "auc").value == pytest.approx(0.5, abs=0.1)
    assert "There is no survival signal" in null.summary
    assert "There is no subtype signal" in null.summary
    assert (read_csv(null.folder / "tables/effects.csv").fdr_q > 0.05).all()


def test_too_few_events_still_give_an_atlas_and_a_report(home, rows):
    few = [row | {"event": int(n < 2), "time": 9, "label": None} for n, row in enumerate(rows[:30])]
    run = study(home, "few", few, refits=True).describe()
    assert "Survival could not be tested." in run.summary
    assert "Too few patients or events" in run.summary
    assert len(run.table("compositions")) == 28


def test_a_rare_subtype_is_scored_but_not_judged(home, rows):
    rare = [row | {"label": "C"} if row["slide_id"] in ("P010", "P011") else row for row in rows]
    run = study(home, "rare", rare, arms="mean", positive_label="A").conclude()
    assert 'Subtype "C" is left out' in run.summary
    assert run.metric("mean", "auc").n == 77
    slides = run.table("predictions").query("task == 'subtype'").set_index("slide_id")
    assert slides.score["P010"] == slides.p_A["P010"] > 0


def test_without_folds_only_the_external_cohort_is_held_out(home, rows):
    run = study(home, "unfolded", rows, folds=0, permutations=99).conclude()
    assert set(run.table("predictions").cohort) == {"abroad"}
    assert run.summary.startswith('There is a survival signal in the external cohort "abroad".')


def test_two_external_patients_in_the_right_order_are_no_signal(run):
    job = run.job("evaluate")
    final = Predictions.read(run.folder / "final/predictions.json")
    rows = [r for r in final.rows if (r.cohort, r.task, r.arm) == ("abroad", "survival", "mean")]
    rows.sort(key=lambda row: row.score)
    pair = final.model_copy(update={"rows": [rows[0], rows[-1]]})
    found = {
        metric.metric: metric.value
        for metric in evaluate(job, endpoints_of(job.outcomes), [pair], [])[0].metrics
    }
    assert found["c_index"] == 1
    assert found["c_index_p"] > 0.3


def test_a_p_value_that_no_shuffle_reached_is_a_bound(run):
    assert run.metric("clusters", "c_index_p").value == pytest.approx(1 / 40)
    assert "permutation p < 0.025, or < 0.050 by Holm's" in run.summary


def test_the_checklists_answer_only_what_the_run_knows(run):
    tripod, remark = (
        read_csv(run.folder / f"pages/paper/{name}.csv").astype({"Item": str}).set_index("Item")
        for name in ("tripod_ai", "remark")
    )
    assert (len(tripod), len(remark)) == (52, 20)
    answers = tripod["From this run"]
    assert "Held out of all training: abroad." in answers["12a"]
    assert f"is {run.metric('clusters', 'c_index').value:.2f}, where chance" in answers["23a"]
    assert answers[["6c", "17", "18a"]].isna().all()


def test_users_text_stays_text_in_the_report(home, rows, tmp_path):
    shutil.copytree(home / "npy", tmp_path / "npy")
    (tmp_path / "npy/P005.npy").write_text("broken")
    names = {"A": "<b>$x^$</b>", "B": "_=B", None: None}
    odd = [
        row | {"label": names[row["label"]], "slide_id": f"<script>{row['slide_id']}"}
        for row in rows
    ]
    run = study(tmp_path, "odd", odd, arms="clusters", positive_label=names["A"]).describe()
    page = (run.folder / "report.html").read_text()
    assert "&lt;script&gt;P005" in page
    assert "<script>P" not in page
    assert "&lt;b&gt;$x^$&lt;/b&gt;" in (run.folder / "figures/roc_abroad_clusters.svg").read_text()


def test_the_report_needs_no_other_file_and_every_figure_has_its_numbers(run):
    page = (run.folder / "report.html").read_text()
    drawings = {path.stem for path in run.folder.glob("figures/*.svg")}
    for suffix in ("csv", "pdf"):
        assert drawings == {path.stem for path in run.folder.glob(f"figures/*.{suffix}")}
        assert all(f'href="figures/{name}.{suffix}"' in page for name in drawings)
    assert page.count("src=") == page.count('src="data:') > 10
    for path in run.folder.glob("figures/*.pdf"):
        content = path.read_bytes()
        points = float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", content)[1])
        assert round(points / 72 * 25.4, 2) in (89, 183)
        # An embedded TrueType font, where Matplotlib's default draws each letter as a shape.
        assert b"/FontFile2" in content
        assert b"/Type3" not in content
    assert "http" not in page.replace("base64,", " ").split('src="data:')[0]
    curves = read_csv(run.folder / "figures/kaplan_meier_development_clusters.csv")
    assert curves.groupby("risk_group").at_risk.max().sum() == 77
