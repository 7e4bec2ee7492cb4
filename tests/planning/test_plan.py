import json
import shutil

import pytest

from cohorts import write_sheet
from histoprog.formats.cohort import file_name_of, key_of
from histoprog.pipeline import digests
from histoprog.pipeline.batches import split
from histoprog.pipeline.plan import Plan, Request, write_plan
from histoprog.pipeline.stage import stage_names
from stages import job, jobs, plan


def rows(count=20, **columns):
    return [
        {"slide": f"s{n}.svs", "patient_id": f"P{n}", "time": 100 + n, "event": n % 2} | columns
        for n in range(count)
    ]


@pytest.fixture
def sheet(tmp_path):
    return write_sheet(tmp_path / "sheet.csv", rows())


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"fold": 3}, "Did you mean --folds?"),
        ({"folds": "1"}, "--folds is 1"),
        ({"tile_mpp": "fine"}, "--tile_mpp is fine"),
        ({"horizon": "nan"}, "--horizon is nan"),
        ({"arms": "clusters,mena"}, '"mena"'),
        ({"encoder": "unknown"}, "dinov2-small"),
        ({"horizon": True}, "--horizon has no value"),
        ({"positive_label": "X"}, "--positive_label is X"),
    ],
)
def test_a_wrong_parameter_is_named(sheet, parameters, words):
    (problem,) = plan(sheet, **parameters).problems
    assert words in problem


def test_parameters_may_arrive_as_text(sheet):
    assert plan(sheet, folds="3", tile_mpp="0.5") == plan(sheet, folds=3, tile_mpp=0.5)


def test_another_version_of_the_package_is_refused(sheet, tmp_path):
    source = digests.source_digests() | {"models/cox.py": "edited"}
    shutil.copy(sheet, tmp_path / "sheet")
    write_plan(Request(parameters={}, source=source), tmp_path, tmp_path)
    (problem,) = Plan.read(tmp_path / "plan.json").problems
    assert "not the version of this pipeline" in problem


def test_no_job_of_a_fold_holds_an_outcome_that_it_holds_out(sheet):
    planned = plan(sheet, arms="clusters,nuclei-hot,clam")
    assert len(planned.folds) == 6
    for fold in planned.folds:
        regression = jobs(planned, "regression")[fold]
        scored = regression["scoring"]
        held_out = {s["patient_id"] for s in scored["specimens"] if s["fold"] == scored["fold"]}
        assert len(held_out) == (0 if fold == "final" else 4)
        assert json.dumps(regression).count('"outcomes"') == 1
        for learning in (
            regression["training"],
            jobs(planned, "learn-regions")[fold],
            jobs(planned, "train-mil")[f"{fold} clam"],
        ):
            assert (
                set(learning["outcomes"]["endpoints"]["survival"]["values"])
                == {f"P{n}" for n in range(20)} - held_out
            )
        assert "outcomes" not in jobs(planned, "score-mil")[fold]
        assert not held_out & {s["patient_id"] for s in jobs(planned, "atlas")[fold]["specimens"]}


def test_a_new_outcome_changes_no_job_that_reads_slides_or_the_final_atlas(sheet, tmp_path):
    before, after = plan(sheet), plan(write_sheet(tmp_path / "b.csv", rows(event=1)))
    changed = {stage for stage, tasks in before.tasks.items() if tasks != after.tasks[stage]}
    assert changed - {"atlas"} == {
        *("regression", "permutation-test", "evaluate", "describe-clusters", "report")
    }
    assert jobs(before, "atlas")["final"] == jobs(after, "atlas")["final"]


def test_the_horizon_censors_later_events(sheet):
    survival = job(plan(sheet, horizon=103), "evaluate")["outcomes"]["endpoints"]["survival"][
        "values"
    ]
    found = [tuple(survival[patient].values()) for patient in ("P1", "P3", "P5")]
    assert found == [(101, True), (103, True), (103, False)]


@pytest.mark.parametrize(
    ("parameters", "run", "skipped"),
    [
        ({"until": "qc"}, "tile", "embed"),
        ({"until": "features"}, "embed", "summarise-tiles"),
        ({"until": "atlas", "arms": "dover"}, "map-clusters", "measure-nuclei"),
        ({"arms": "nuclei-hot"}, "map-regions", "embed"),
        ({"arms": "nuclei-all"}, "measure-nuclei", "map-regions"),
    ],
)
def test_only_the_needed_stages_get_a_job(sheet, parameters, run, skipped):
    tasks = plan(sheet, **parameters).tasks
    assert run in tasks
    assert skipped not in tasks
    assert skipped in stage_names()


def test_a_hot_arm_brings_the_arm_of_all_tiles(sheet):
    assert plan(sheet, arms="mean-hot,nuclei-hot").parameters["arms"] == (
        "mean-hot,nuclei-hot,mean,nuclei-all"
    )


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"kind": "core"}, "--tile_mpp"),
        ({"time": None}, 'needs "time"'),
        ({"fold": "A"}, "2 to 20"),
    ],
)
def test_a_study_that_cannot_be_done_is_refused(tmp_path, columns, words):
    (problem,) = plan(write_sheet(tmp_path / "s.csv", rows(**columns)), arms="mean-hot").problems
    assert words in problem


def test_cores_teach_regions_alone_where_there_are_enough(tmp_path):
    cases = {25: (25, "cores"), 1: (30, "cores and sampled regions"), 0: (30, "sampled regions")}
    for cores, (teachers, source) in cases.items():
        cohort = [row | {"kind": "core" if n < cores else "wsi"} for n, row in enumerate(rows(30))]
        planned = plan(write_sheet(tmp_path / "s.csv", cohort), arms="nuclei-hot")
        final = jobs(planned, "learn-regions")["final"]
        assert (len(final["specimens"]), final["taught_by"]) == (teachers, source)


def test_one_more_slide_changes_one_batch():
    keys = [key_of(str(number)) for number in range(200)]
    before, after = dict(split(keys, 16)), dict(split([*keys, key_of("new")], 16))
    assert max(map(len, after.values())) <= 16
    assert sum(after.get(name) != members for name, members in before.items()) == 1


def test_any_id_gives_its_own_legal_file_name():
    ids = ["a b.c", "../up", "..%2Fup", "x\ny", "é" * 200, "é" * 201]
    names = list(map(file_name_of, ids))
    assert names[0] == "a b.c"
    assert len(set(names)) == len(ids)
    assert all("/" not in n and "\n" not in n and len(f"{n}.geojson".encode()) < 256 for n in names)
