"""`--repeats`: new folds each time, and every patient still one patient."""

import numpy as np
import pandas as pd
import pytest
from lifelines.utils import concordance_index

import histoprog
from cohorts import feature_cohort, write_sheet
from histoprog.cohort.follow_up import Survival
from histoprog.evaluation.comparisons import compare
from histoprog.evaluation.permutation import combined_p, fold_p_values
from histoprog.evaluation.scored import group_predictions
from histoprog.formats.evaluation import Evaluation, KaplanMeier
from histoprog.formats.predictions import Prediction
from histoprog.formats.settings import EvaluationSettings
from outcomes import followed
from stages import Run, jobs, plan

ASKED = {"folds": 2, "arms": "clusters,clam", "mil_width": 8, "mil_epochs": 1, "horizons": "20"}


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    home = tmp_path_factory.mktemp("repeats")
    rows = pd.DataFrame(feature_cohort(home, 50, external=10)).drop(columns="label")
    return write_sheet(home / "sheet.csv", rows)


@pytest.fixture(scope="module")
def once(sheet):
    return Run(sheet.parent / "once", sheet, **ASKED).learn(refits=False)


@pytest.fixture(scope="module")
def thrice(sheet, once):
    return Run(sheet.parent / "thrice", sheet, **ASKED, repeats=3).reuse(once).learn()


def test_the_first_repeat_is_the_study_without_others(once, thrice):
    table = thrice.table("predictions")
    first = table[table["repeat"] == 1].drop(columns="repeat").reset_index(drop=True)
    pd.testing.assert_frame_equal(first, once.table("predictions"), check_exact=True)
    folds = table.query("arm == 'clam'").pivot(index="patient_id", columns="repeat", values="fold")
    assert (folds.notna().sum().tolist(), len(folds.dropna().T.drop_duplicates())) == (
        [60, 50, 50],
        3,
    )
    assert set(table.fold) == {"1", "2", "final"}


def test_the_c_index_is_the_mean_of_the_repeats(sheet, thrice):
    table = thrice.table("predictions").query("arm == 'clusters' and cohort == 'development'")
    table, values = table.merge(pd.read_csv(sheet), on="patient_id"), []
    for _, repeat in table.groupby("repeat"):
        folds = [own for _, own in repeat.groupby("fold")]
        pairs = [sum((f.time > time).sum() for time in f.time[f.event == 1]) for f in folds]
        each = [concordance_index(f.time, -f.score, f.event) for f in folds]
        values.append(np.average(each, weights=pairs))
    found = thrice.metric("clusters", "c_index")
    assert (found.value, found.n) == (pytest.approx(np.mean(values)), 50)
    (refits,) = Evaluation.read(thrice.folder / "evaluation.json").refits
    assert refits.observed["c_index"] == pytest.approx(found.value)
    assert thrice.metric("clusters", "c_index_p").value == 0.05
    again = histoprog.evaluate(thrice.table("predictions"), sheet, bootstraps=100, permutations=19)
    assert again.metrics.value[0] == pytest.approx(found.value)


def test_curves_and_attention_count_nobody_twice(once, thrice):
    one, three = (Evaluation.read(run.folder / "evaluation.json") for run in (once, thrice))
    assert three.rows("survival", KaplanMeier) == one.rows("survival", KaplanMeier) != []
    assert len(list(thrice.runner.work.glob("score-mil/*/attention/*.h5"))) == 60
    assert "3 repeats" in (thrice.conclude().folder / "report.html").read_text()


def test_no_fold_of_any_repeat_learns_from_those_it_scores(sheet):
    planned = plan(sheet, folds=2, repeats=2)
    assert len(planned.folds) == 2 * 2 + 1
    for tag, job in jobs(planned, "regression").items():
        fold, everyone = job["scoring"]["fold"], job["scoring"]["specimens"]
        rest = {s["key"] for s in everyone if s["fold"] not in (fold, "final")}
        assert len(rest) == (50 if fold == "final" else 25)
        for learner in (job["training"], jobs(planned, "atlas")[tag]):
            assert {s["key"] for s in learner["specimens"]} == rest


def test_repeats_by_site_keep_sites_whole_and_differ(sheet):
    rows = pd.read_csv(sheet).assign(site=np.sqrt(np.arange(60)).astype(int), cohort="")
    by_site = write_sheet(sheet.with_name("sites.csv"), rows)
    site, splits = dict(zip(rows.patient_id, rows.site, strict=True)), set()
    for job in jobs(plan(by_site, folds=3, repeats=3, fold_by="site"), "regression").values():
        taught = {s["patient_id"] for s in job["training"]["specimens"]}
        held_out = frozenset(site[patient] for patient in site.keys() - taught)
        assert held_out.isdisjoint(map(site.get, taught))
        splits.add(held_out)
    assert len(splits) > 1 + 2 * 3
    assert "would be alike" in plan(by_site, folds=8, repeats=2, fold_by="site").problems[0]


@pytest.mark.parametrize("folds", [["1", "2"], ["train", "test"]])
def test_given_folds_cannot_be_repeated(sheet, folds):
    own = write_sheet(sheet.with_name("folds.csv"), pd.read_csv(sheet).assign(fold=folds * 30))
    assert '"fold" column' in plan(own, repeats=2).problems[0]
    assert "--folds 0" in plan(sheet, repeats=2, folds=0).problems[0]


def test_copies_of_one_repeat_add_no_evidence():
    rng, ids = np.random.default_rng(1), [f"{number:02}" for number in range(60)]
    endpoint = followed(ids, Survival(rng.random(60), np.ones(60, bool)))
    scores, found = rng.normal(size=(2, 60)), []
    for suffixes in ([""], ["", *(f" of repeat {n}" for n in range(2, 6))]):
        names = {"cohort": "development", "split": "held_out", "task": "survival"}
        rows = [
            Prediction(**names, arm=arm, fold=f"{n % 2}{suffix}", patient_id=ids[n], score=own[n])
            for arm, own in zip("ab", scores, strict=True)
            for suffix in suffixes
            for n in range(60)
        ]
        first, second = group_predictions(rows, [endpoint])
        gain = compare(first, second, EvaluationSettings(bootstraps=200))
        found.append([gain.difference, gain.ci_low, gain.ci_high, gain.p, gain.n])
        assert combined_p(fold_p_values(first, 19, rng)) > 0.05
    assert found[1] == pytest.approx(found[0], abs=1e-3)
