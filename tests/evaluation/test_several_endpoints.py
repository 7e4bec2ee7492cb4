"""Five endpoints in one study, from the samplesheet to one patient's prediction."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

import histoprog
from cohorts import CENTRES, feature_cohort, write_sheet
from histoprog.evaluation.study import across_endpoints
from histoprog.formats.evaluation import Metric
from histoprog.formats.study import Design
from histoprog.pipeline.patient import lines, predict_patient
from stages import Run, plan, read_csv

ENDPOINTS = "tmb:number,grade:ordinal,os,noise,MSI"
QUICK = {"folds": 3, "atlas_k": 15, "resolution": 0.3, "mil_width": 32, "mil_epochs": 10}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("endpoints")


@pytest.fixture(scope="module")
def rows(home):
    """`tmb` and `grade` follow the share of one pattern each, and `noise` follows nothing."""
    rows, rng = feature_cohort(home, 90, external=30), np.random.default_rng(0)
    for row in rows:
        patterns = (np.load(home / row["features"]) @ CENTRES.T).argmax(axis=1)
        row["tmb"] = round(10 + 40 * np.mean(patterns == 4) + rng.normal(), 2)
        row["grade"] = f"G{1 + np.digitize(np.mean(patterns == 5), [0.05, 0.25])}"
        row["os_time"], row["os_event"] = row.pop("time"), row.pop("event")
        row["noise_time"], row["noise_event"] = round(rng.exponential(30), 2), 1
        row["MSI"], row["time_unit"] = row.pop("label"), "months"
    return rows


@pytest.fixture(scope="module")
def run(home, rows):
    sheet = write_sheet(home / "sheet.csv", rows)
    study = Run(
        home / "all", sheet, input=str(sheet), endpoints=ENDPOINTS, arms="clusters", **QUICK
    )
    return study.run("report", without=["permutation-test"])


def held_out(run, name, cohort="development", arm="clusters"):
    rows = run.table("metrics").query("split == 'held_out' and metric == @name and arm == @arm")
    return rows[rows.cohort == cohort].set_index("task").value


def test_each_planted_endpoint_is_found_and_the_primary_leads(run):
    assert run.summary.startswith("There is a tmb signal on held-out patients.")
    for words in ("a grade", "an os", "no noise", "a MSI"):
        assert f"There is {words} signal on held-out patients." in run.summary
    assert held_out(run, "r2", "abroad")["tmb"] > 0.5
    assert held_out(run, "kappa", "abroad")["grade"] > 0.6


def test_the_metrics_of_a_number_are_those_of_the_published_scores(run, rows):
    own = run.table("predictions").query("task == 'tmb' and cohort == 'development'")
    both = own.merge(pd.DataFrame(rows), on="patient_id")
    assert held_out(run, "r2")["tmb"] == pytest.approx(r2_score(both.tmb, both.score))
    by_fold = [spearmanr(own.tmb, own.score)[0] for _, own in both.groupby("fold")]
    assert held_out(run, "spearman")["tmb"] == pytest.approx(np.mean(by_fold))


def test_the_strongest_effect_is_a_cluster_of_the_planted_pattern(run, rows):
    effects, counts = run.table("effects"), run.table("compositions").set_index("patient_id")
    given = pd.DataFrame(rows).set_index("patient_id")
    for task, truth in {"tmb": given.tmb, "grade": given.grade.str[1].astype(int)}.items():
        best = effects[effects.task == task].nlargest(1, "ratio").iloc[0]
        assert best.fdr_q < 0.001
        assert spearmanr(counts[f"cluster_{best.cluster}"] / counts.tiles, truth)[0] > 0.8


def test_endpoints_of_one_kind_keep_their_own_figures_and_rows(run):
    for task in ("os", "noise"):
        stem = run.folder / f"figures/kaplan_meier_{task}_development_clusters"
        assert f">{task}<" in stem.with_suffix(".svg").read_text()
        numbers = read_csv(stem.with_suffix(".csv"))
        assert {*numbers.task, *numbers.time_unit} == {task, "months"}
    calibration = run.table("calibration")
    assert {*calibration.task, *calibration.time_unit} == {"os", "noise", "months"}
    assert set(run.table("metrics").query("metric.str.contains('@')").time_unit) == {"months"}


def test_holms_correction_is_across_endpoints_and_within_an_arm(run):
    def test(task, arm, p):
        names = {"cohort": "development", "split": "held_out", "task": task, "arm": arm}
        return Metric(**names, metric="c_index_p", value=p, n=9)

    tests = [test("tmb", "clusters", 0.03), test("os", "clusters", 0.01)]
    tests += [test("grade", "clusters", 0.04), test("tmb", "mean", 0.001)]
    found = across_endpoints(tests, run.study.endpoints, Design(**run.study.design))
    assert [metric.value for metric in found] == [0.06, 0.03, 0.06, 0.003]
    assert held_out(run, "c_index_p_holm")["tmb"] == 0.05


def test_the_frozen_model_knows_its_endpoints(run, home, rows):
    model, new = run.folder / "final/model", write_sheet(home / "new.csv", rows[90:])
    applied = Run(home / "applied", new, model=str(model)).run("evaluate")
    for name in ("c_index", "auc", "kappa", "r2"):
        assert dict(held_out(applied, name, "abroad")) == dict(held_out(run, name, "abroad"))
    assert "Leave out --endpoints" in plan(new, model=str(model), endpoints="pfi").problems[0]
    row = max(rows[90:], key=lambda row: row["tmb"])
    report = predict_patient(model, [home / row["features"]], [], None, [], {})
    tmb, grade, *_ = report.results
    assert tmb.score == pytest.approx(row["tmb"], rel=0.4)
    assert list(grade.probabilities) == ["G1", "G2", "G3"]
    assert any(line.startswith(f"grade by clusters: {row['grade']} (") for line in lines(report))


def test_attention_networks_learn_both_new_kinds(home, rows):
    sheet = write_sheet(home / "mil.csv", rows)
    asked = QUICK | {"endpoints": "tmb:number,grade:ordinal", "arms": "clam", "folds": 0}
    found = Run(home / "mil", sheet, **asked).run("evaluate")
    assert held_out(found, "r2", "abroad", "clam")["tmb"] > 0.5
    assert held_out(found, "kappa", "abroad", "clam")["grade"] > 0.4


@pytest.mark.parametrize("label_column", [None, "grade"])
def test_an_endpoint_is_a_covariate_of_the_others_alone(home, rows, label_column):
    sheet, names = write_sheet(home / "own.csv", rows), "tmb:number,grade:ordinal"
    asked = {"covariates": "tmb,Grade", "label_column": label_column, "folds": 0}
    found = Run(home / f"own{label_column}", sheet, endpoints=names, arms="clinical", **asked)
    models = found.run("regression").json("final/model/arms/clinical.json")["models"]
    taken = {task: [c["name"] for c in model["covariates"]] for task, model in models.items()}
    assert taken == {"tmb": ["label" if label_column else "grade"], "grade": ["tmb"]}


def test_a_regressor_of_ones_own_is_an_arm_of_both_new_kinds(run):
    results = histoprog.read_results(run.published())
    for task, name in {"tmb": "r2", "grade": "kappa"}.items():
        found = results.evaluate_arm(Ridge(), task=task).metrics
        assert found[found.metric == name].value.min() > 0.7
    said = results.model.predict(run.sheet.parent / "npy/P100.npy").set_index("task")
    assert said.loc["grade", ["p_G1", "p_G2", "p_G3"]].sum() == pytest.approx(1)


def test_the_api_judges_plain_scores_of_both_new_kinds():
    outcomes = pd.DataFrame({"patient_id": list("abcd"), "g": [0, 1, 2, 2], "x": [1, 2, 3, 6]})
    scores = {"g": [0.2, 1.4, 1.3, 2.6], "x": [1, 2, 3, 4]}
    said = pd.concat(outcomes[["patient_id"]].assign(task=t, score=s) for t, s in scores.items())
    found = histoprog.evaluate(said, outcomes, endpoints="g:ordinal,x:number").metrics
    value = found.set_index(["task", "metric"]).value
    # The calls are 0, 1, 1 and 2: a squared disagreement of 1/4, against 5/4 by chance.
    assert value["g", "kappa"] == pytest.approx(0.8)
    assert value["x", "r2"] == pytest.approx(1 - 4 / 14)
