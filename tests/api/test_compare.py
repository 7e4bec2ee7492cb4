"""`histoprog compare`, on two studies of which one has features that show the hospital."""

import json
import shutil
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics.pairwise import cosine_similarity
from typer.testing import CliRunner

from cohorts import write_sheet
from histoprog.cli.app import app
from histoprog.cohort.follow_up import Survival
from histoprog.evaluation.scored import Scored
from histoprog.evaluation.two_studies import differences, site_auc, site_auc_difference, site_share
from histoprog.formats.predictions import Prediction
from histoprog.formats.settings import EvaluationSettings
from outcomes import followed
from stages import Run

N, SKIPPED = 90, ["atlas", "permutation-test"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The hazard follows the site and the tumour. `stained` sees one, and `clean` the other."""
    home, rng = tmp_path_factory.mktemp("compare"), np.random.default_rng(0)
    site, tumour = np.arange(N) % 3, rng.normal(size=N)
    times = rng.exponential(np.exp(-0.8 * site - 2 * tumour))
    table = pd.DataFrame({"patient_id": range(N), "time": times, "event": 1, "site": site})
    studies = {
        "stained": (site, {}),
        "clean": (tumour, {}),
        "reseeded": (tumour, {"seed": 1, "repeats": 2}),
    }
    for name, (shown, more) in studies.items():
        paths = [home / f"{name}{number}.npy" for number in range(N)]
        for path, value in zip(paths, shown, strict=True):
            np.save(path, rng.normal(size=(20, 3)) + np.array([value, 0, 0]))
        sheet = write_sheet(home / f"{name}.csv", table.assign(features=paths))
        asked = {"input": sheet.name, "outdir": name, "arms": "mean", "folds": 3} | more
        run = Run(home / "runs" / name, sheet, **asked).run("evaluate", without=SKIPPED)
        shutil.copytree(run.folder / "tables", home / name)
        shutil.copy(run.folder / "slides.csv", home / name)
        (home / name / "pipeline_info").mkdir()
        (home / name / "pipeline_info/parameters.json").write_text(
            run.study.parameters.model_dump_json()
        )
    return home


def compare(*words):
    return CliRunner().invoke(app, ["compare", *map(str, words)])


def table_of(first, second, tmp_path):
    result = compare(first, second, "--out", tmp_path / "out.csv")
    assert result.exit_code == 0, result.output
    return result.output, pd.read_csv(tmp_path / "out.csv").query("arm == 'mean'").set_index(
        "metric"
    )


def reported(folder, metric):
    rows = pd.read_csv(folder / "metrics.csv").query("split == 'held_out' and arm == 'mean'")
    return rows.set_index("metric").value[metric]


@pytest.mark.parametrize("second", ["clean", "reseeded"])
def test_it_finds_the_better_study_and_the_one_that_learned_the_hospital(home, second, tmp_path):
    output, table = table_of(home / "stained", home / second, tmp_path)
    for metric in ("c_index", "c_index_within_site"):
        row = table.loc[metric]
        gain = reported(home / second, metric) - reported(home / "stained", metric)
        assert row.difference == pytest.approx(gain)
        assert 0 < row.ci_low < gain < row.ci_high
        assert (row.p < 0.05, row.n) == (True, N)
    assert "The second is better for survival by mean" in output
    assert "The second study's embeddings tell the hospital less" in output
    told = pd.read_csv(tmp_path / "out.csv").set_index("metric").loc["site_auc"]
    assert told["first"] > 0.6
    assert told["second"] == pytest.approx(0.5, abs=0.05)
    assert ("--repeats (1, then 2), --seed (0, then 1)" in output) == (second == "reseeded")
    assert "The second learned the hospital less" in output
    assert ("folds or repeats differ" in output) == (second == "reseeded")


def test_other_folds_alone_make_no_difference(home, tmp_path):
    output, table = table_of(home / "clean", home / "reseeded", tmp_path)
    assert (table.p > 0.05).all()
    assert "Neither is shown to learn" in output
    assert "Neither is shown to be better" in output
    assert "Neither study's embeddings" in output


def test_a_moved_study_finds_its_tables_and_refuses_changed_ones(home, tmp_path):
    moved = shutil.copytree(home / "clean", tmp_path / "moved")
    assert "Pass it as --input PATH" in compare(moved, home / "stained").output
    record = {"input": str(home / "clean.csv"), "clinical": None}
    (moved / "pipeline_info/tables.json").write_text(json.dumps(record))
    assert compare(moved, home / "stained").exit_code == 0
    edited = write_sheet(tmp_path / "s.csv", pd.read_csv(home / "clean.csv").assign(time=range(N)))
    assert "no longer give" in compare(moved, home / "stained", "--input", edited).output


def test_other_patients_are_refused(home, tmp_path):
    fewer = shutil.copytree(home / "clean", tmp_path / "fewer")
    pd.read_csv(fewer / "slides.csv").query("patient_id != 7").to_csv(fewer / "slides.csv")
    result = compare(home / "clean", fewer)
    assert result.exit_code == 1
    assert f"Only in {home / 'clean'} (1): 7." in result.output


def scored(scores, outcome, folds):
    ids = [f"{number:03}" for number in range(len(scores))]
    names = {"cohort": "development", "split": "held_out", "task": "survival", "arm": "mean"}
    rows = [
        Prediction(**names, fold=str(fold), patient_id=patient, score=score)
        for patient, score, fold in zip(ids, scores, folds, strict=True)
    ]
    return Scored.join(followed(ids, outcome), rows, [])


def test_the_sites_share_by_hand():
    """Of the ranks 1 to 4, any two differ by 20/6 in the square, and those of one site by 1."""
    arm = scored([1, 2, 3, 4], Survival(np.ones(4), np.ones(4, bool)), [1] * 4)
    sites = {"000": "A", "001": "A", "002": "B", "003": "B"}
    assert site_share(sites, arm, np.ones((1, 4))) == pytest.approx([1 - 6 / 20])


def test_scores_of_different_folds_are_never_set_against_each_other():
    """Both order every patient rightly, on a scale that each fold has to itself."""
    risk, outcome = np.arange(40.0), Survival(40 - np.arange(40.0), np.ones(40, bool))
    halves, thirds = np.arange(40) % 2, np.arange(40) % 3
    arms = (scored(risk + 100 * folds, outcome, folds) for folds in (halves, thirds))
    (found,) = differences(*arms, {}, EvaluationSettings(bootstraps=100))
    assert (found.first, found.second) == pytest.approx((1, 1))
    assert found.p > 0.05


def test_the_site_auc_counts_every_three_patients():
    rng = np.random.default_rng(0)
    x, sites = rng.normal(size=(9, 4)), np.arange(9) % 3
    standard = (x - x.mean(axis=0)) / x.std(axis=0)
    cosine = cosine_similarity(standard)

    def counted(patients):
        threes = permutations(patients, 3)
        return np.mean(
            [cosine[a, b] > cosine[a, c] for a, b, c in threes if sites[a] == sites[b] != sites[c]]
        )

    expected = [counted(range(9)), *(counted({*range(9)} - {left}) for left in range(9))]
    assert site_auc(x, sites, np.zeros(9, int)) == pytest.approx(expected)


def test_an_encoder_that_sees_the_disease_is_not_blamed_for_the_hospital():
    """Each site sends mostly one label, and only the second encoder shows the label."""
    rng, sites, alarms = np.random.default_rng(0), np.arange(48) % 4, 0
    for _ in range(20):
        labels = np.where(rng.random(48) < 0.85, sites % 2, 1 - sites % 2)
        blind, seeing = rng.normal(size=(2, 48, 8))
        found = site_auc_difference(blind, seeing + 3 * labels[:, None], sites, labels)
        alarms += found.p < 0.05
    assert alarms <= 2
    assert site_auc_difference(blind, seeing + 3 * labels[:, None], sites, [""] * 48).p < 0.05
    assert site_auc_difference(blind, seeing, sites, sites) is None
