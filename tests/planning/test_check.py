"""`histoprog check`, and the formula behind its detectable differences."""

import re
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from cohorts import feature_cohort, write_sheet
from histoprog.cli.app import app
from histoprog.cohort.follow_up import Survival
from histoprog.cohort.labels import Labels
from histoprog.evaluation.concordance import Pairs
from histoprog.evaluation.power import standard_error


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    rows = feature_cohort(tmp_path / "data", patients=30, external=10)
    write_sheet(tmp_path / "data/sheet.csv", rows)
    return rows


def check(words=""):
    return CliRunner().invoke(app, ["check", "--input", "data/sheet.csv", *words.split()])


def cells(output, start):
    return re.search(rf"^{start} +(.*)$", output, re.MULTILINE)[1].split()


def test_it_counts_the_cohort_and_the_tasks_and_writes_nothing(rows):
    before = set(Path().rglob("*"))
    result = check("-resume --folds=3 -w elsewhere -with-report --arms clusters,clam -bg")
    assert result.exit_code == 0, result.output
    events = [str(sum(row["event"] for row in part)) for part in (rows[:30], rows[30:])]
    assert cells(result.output, "Patients") == ["30", "10"]
    assert cells(result.output, "– with an event") == events
    assert cells(result.output, "atlas")[0] == cells(result.output, "train-mil")[0] == "4"
    tiles = sum(len(np.load(f"data/{row['features']}")) for row in rows)
    assert int(re.search(r"([\d,]+) tiles", result.output)[1].replace(",", "")) == pytest.approx(
        tiles, rel=0.1
    )
    assert set(Path().rglob("*")) == before


def test_the_command_line_outranks_a_file_and_that_a_profile(rows):
    Path("p.yaml").write_text("folds: 3")
    assert "2 folds" in check("-profile docker,test").output
    assert "3 folds" in check("-profile test -params-file p.yaml").output
    assert "4 folds" in check("--folds 4 -params-file p.yaml").output


def test_a_params_file_may_hold_lists_and_maps(rows):
    Path("p.yaml").write_text(
        "arms: [mean, clusters]\nhorizons: [6, 12.5]\nwhere: {patient_id: [P001, P002, P003]}"
    )
    output = check("-params-file p.yaml").output
    assert "Arms: mean, clusters" in output
    assert cells(output, "Patients") == ["3"]


def test_a_sites_parameters_are_no_mistakes_and_a_stray_word_is(rows):
    Path("site.config").write_text('process.clusterOptions = "-A ${params.project}"')
    assert check("-c site.config --project lab --max_memory 8.GB").exit_code == 0
    assert "--project is not a parameter" in check("--project lab").output
    assert '"mean" belongs to no parameter' in check("--arms clusters mean").output


def test_it_lists_every_mistake_and_missing_file(rows):
    Path("data/npy/P003.npy").unlink()
    result = check("--fold 3 --weights nowhere --covariates")
    assert result.exit_code == 1
    for words in ("mean --folds?", "--covariates has no value", "row 5", "no folder with"):
        assert words in result.output
    assert check("--where patient_id!=P003").exit_code == 0


def test_it_guards_the_files_that_a_run_would_overwrite(rows):
    Path("results/pipeline_info").mkdir(parents=True)
    Path("results/metrics.csv").write_text("a")
    assert "metrics.csv is not as histoprog wrote it" in check().output
    # The MD5 of "a", from RFC 1321.
    stamp = "0cc175b9c0f1b6a831c399e269772661"
    Path("results/pipeline_info/published.txt").write_text(f"{stamp} metrics.csv")
    assert check().exit_code == 0


def test_the_standard_error_is_kendalls_and_mann_and_whitneys():
    n, one_fold = 40, np.zeros(40)
    uncensored = Pairs(Survival(np.arange(n), np.ones(n, bool)), one_fold)
    assert standard_error(uncensored, np.arange(n)) == pytest.approx(
        np.sqrt((2 * n + 5) / (18 * n * (n - 1)))
    )
    labels = Labels(np.array(["A"] * 10 + ["B"] * 30), np.arange(n))
    two_classes = Pairs(labels, one_fold, ["A", "B"])
    assert standard_error(two_classes, np.arange(n)) == pytest.approx(
        np.sqrt((n + 1) / (12 * 10 * 30))
    )


def test_it_is_that_of_random_scores_under_censoring_and_in_folds():
    rng = np.random.default_rng(0)
    pairs = Pairs(Survival(rng.random(90), rng.random(90) < 0.3), np.arange(90) % 3)
    values = [pairs.value(rng.normal(size=(90, 1))) for _ in range(1500)]
    assert standard_error(pairs, np.arange(90)) == pytest.approx(np.std(values), rel=0.06)


def test_it_allows_for_several_classes_and_for_a_patients_slides():
    rng, patient = np.random.default_rng(0), np.arange(60).repeat(2)
    labels = Labels(np.array(list("AABCD"))[patient % 5], patient)
    pairs = Pairs(labels, np.zeros(120), list("ABCD"))
    values = [pairs.value(rng.dirichlet([5] * 4, 60)[patient]) for _ in range(1000)]
    assert standard_error(pairs, patient) == pytest.approx(np.std(values), rel=0.1)
