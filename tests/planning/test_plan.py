import json

import pytest

from cohorts import write_sheet
from histoprog.artefacts.plan import Request
from histoprog.planning import digests
from histoprog.planning.batches import file_name_of, key_of, split
from histoprog.planning.study import read_study
from stages import plan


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


def test_another_version_of_the_package_is_refused(sheet):
    source = digests.source_digests() | {"models/cox.py": "edited"}
    (problem,) = read_study(Request(parameters={}, source=source), sheet, None).problems
    assert "not the version of this pipeline" in problem


def test_no_job_of_a_fold_holds_an_outcome_that_it_holds_out(sheet):
    for fold in plan(sheet, arms="clusters,nuclei-hot").folds:
        jobs = {stage: json.loads(text) for stage, text in fold.jobs.items()}
        scored = jobs["score"]
        held_out = {s["patient_id"] for s in scored["specimens"] if s["fold"] == scored["fold"]}
        assert len(held_out) == (0 if fold.id == "final" else 4)
        assert "outcomes" not in scored
        for stage in ("fit", "regions"):
            assert (
                set(jobs[stage]["outcomes"]["survival"]) == {f"P{n}" for n in range(20)} - held_out
            )
        assert not held_out & {s["patient_id"] for s in jobs["atlas"]["specimens"]}


def test_a_new_outcome_changes_no_job_that_reads_slides_or_the_final_atlas(sheet, tmp_path):
    before, after = plan(sheet), plan(write_sheet(tmp_path / "b.csv", rows(event=1)))
    assert before.batches == after.batches
    assert before.folds[-1].jobs["atlas"] == after.folds[-1].jobs["atlas"]
    assert before.folds[-1].jobs["fit"] != after.folds[-1].jobs["fit"]


def test_the_horizon_censors_later_events(sheet):
    survival = json.loads(plan(sheet, horizon=103).jobs["evaluate"])["outcomes"]["survival"]
    found = [tuple(survival[patient].values()) for patient in ("P1", "P3", "P5")]
    assert found == [(101, True), (103, True), (103, False)]


@pytest.mark.parametrize(
    ("parameters", "run", "skipped"),
    [
        ({"until": "qc"}, "tile", "embed"),
        ({"until": "features"}, "embed", "profile"),
        ({"until": "atlas", "arms": "dover"}, "illustrate", "nuclei"),
        ({"arms": "nuclei-hot"}, "maps", "embed"),
        ({"arms": "nuclei-all"}, "nuclei", "maps"),
    ],
)
def test_only_the_needed_stages_get_a_job(sheet, parameters, run, skipped):
    jobs = plan(sheet, **parameters).batches[0].jobs
    assert run in jobs
    assert skipped not in jobs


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
        final = plan(write_sheet(tmp_path / "s.csv", cohort), arms="nuclei-hot").folds[-1]
        job = json.loads(final.jobs["regions"])
        assert (len(job["specimens"]), job["taught_by"]) == (teachers, source)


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


def test_a_stage_follows_the_code_that_it_imports_and_no_other(monkeypatch):
    def digests_with(edited):
        monkeypatch.setattr(digests, "_sha256", lambda path: f"{path}{path.name == edited}")
        return {stage: digests.stage_digest.__wrapped__(stage) for stage in ("qc", "fit", "report")}

    def rerun(edited):
        return {
            stage for stage, now in digests_with(edited).items() if now != digests_with("")[stage]
        }

    assert rerun("blur.py") == {"qc"}
    assert rerun("cox.py") == {"fit"}
    assert rerun("page.css") == {"report"}
