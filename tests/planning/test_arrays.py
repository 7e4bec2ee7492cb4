"""Whole arrays and stained sections, from the sheet to the jobs."""

import pytest

from histoprog.formats.cohort import key_of
from histoprog.formats.tma import Array, Core
from stages import job, jobs, plan

CLINICAL = "patient_id,time,event\n007,5,1\nP2,9,0\n"


def array(name, patients, lost=(), pitch=1000):
    cores = [
        Core(row=1, column=n, x=pitch * n, y=500, radius=300, present=n not in lost)
        for n in range(1, len(patients) + 1)
    ]
    named = {core.name: patient for core, patient in zip(cores, patients, strict=True)}
    return Array(key=key_of(name), cores=cores, patients=named, glass=(240, 240, 240))


@pytest.fixture
def planned(tmp_path):
    def go(sheet, arrays=(), **parameters):
        (tmp_path / "sheet.csv").write_text(sheet)
        (tmp_path / "clinical.csv").write_text(CLINICAL)
        return plan(tmp_path / "sheet.csv", tmp_path / "clinical.csv", arrays, **parameters)

    return go


def test_only_the_arrays_are_planned_until_they_are_cut(planned):
    sheet = "slide;kind;tma_map;core_um;tma_orientation;patient_id;cohort\n"
    first = planned(
        f"{sheet}t.svs;TMA;m/t.xlsx;600,0;180;;\nw.svs;;;;;P2;other\n", tma_controls="K"
    )
    assert (first.problems, first.batches) == ([], [])
    assert [mention.path for mention in first.mentions] == ["t.svs", "m/t.xlsx", "w.svs"]
    (whole,) = first.arrays
    asked = job(first, "find-cores")
    assert whole.paths == ["t.svs", "m/t.xlsx"]
    assert (asked["core_um"], asked["orientation"], asked["controls"]) == (600, "180", ["K"])


def test_cores_become_specimens_of_their_patients_and_share_one_staged_scan(planned):
    sheet = "slide,kind,tma_map,site\nt.svs,tma,t.csv,Leeds\nu.svs,tma,u.csv,York\n"
    cut = [array("t", ["007", "P2", "007"], lost=[2]), array("u", ["P2", "P9"], pitch=640)]
    second = planned(sheet, cut)
    study = job(second, "evaluate")
    assert {each["slide_id"]: each["patient_id"] for each in study["specimens"]} == {
        "t_A-1": "007",
        "t_A-2": "P2",
        "t_A-3": "007",
        "u_A-1": "P2",
        "u_A-2": "P9",
    }
    assert study["outcomes"]["endpoints"]["survival"]["values"]["007"] == {"time": 5, "event": True}
    assert study["sites"] == {"007": "Leeds", "P2": "Leeds + York", "P9": "York"}
    assert "Patients not in clinical.csv (1): P9." in second.notes
    assert sorted(batch.paths for batch in second.batches) == [["t.svs"], ["u.svs"]]
    discs = {s["key"]: s["core"] for qc in jobs(second, "qc").values() for s in qc["sources"]}
    assert [discs[key_of(name)]["reach"] for name in ("t_A-1", "u_A-1")] == [345, 320]
    assert not discs[key_of("t_A-2")]["present"]


def test_cores_are_chosen_by_their_patients_once_those_are_known(planned):
    sheet = "slide,kind,tma_map,site\nt.svs,tma,t.csv,Leeds\nu.svs,tma,u.csv,York\n"
    where = "site=Leeds,event=1"
    assert [whole.paths for whole in planned(sheet, where=where).arrays] == [["t.svs", "t.csv"]]
    cut = [array("t", ["007", "P2", "007"])]
    kept = job(planned(sheet, cut, where=where), "report")
    assert [each["slide_id"] for each in kept["specimens"]] == ["t_A-1", "t_A-3"]
    assert kept["dropped"]["patients"] == 1
    split = job(planned(sheet, cut, where="site=Leeds", holdout="patient_id=P2"), "report")
    assert [each["cohort"] == "holdout" for each in split["specimens"]] == [False, True, False]


def test_a_patients_cores_share_a_fold_across_arrays(planned, tmp_path):
    patients = [f"P{n}" for n in range(12)]
    rows = "".join(f"{patient},{n + 1},{n % 2}\n" for n, patient in enumerate(patients))
    (tmp_path / "outcomes.csv").write_text(f"patient_id,time,event\n{rows}")
    sheet = "slide,kind,tma_map,if_image,cells\nt.svs,tma,t.csv,t.tif,t\nu.svs,tma,u.csv,u.tif,u"
    (tmp_path / "two.csv").write_text(sheet)
    cut = [array("t", patients), array("u", patients[::-1])]
    found = plan(tmp_path / "two.csv", tmp_path / "outcomes.csv", cut, folds=3, arms="nuclei-hot")
    specimens = job(found, "evaluate")["specimens"]
    assert len({(each["patient_id"], each["fold"]) for each in specimens}) == 12
    assert len({each["fold"] for each in specimens}) == 3
    assert job(found, "compare-cells")["specimens"] == specimens


def test_a_table_of_cells_is_shared_if_another_section_has_it(planned):
    sheet = "slide,patient_id,cells,landmarks\na.svs,007,c.txt,a.csv\nb.svs,P2,c.txt,b.csv\n"
    sections = job(planned(f"{sheet}d.svs,P2,d.txt,d.csv\n"), "register")["sections"]
    shared = sorted((each["cells"]["name"], each["shared"]) for each in sections)
    assert shared == [("c.txt", True), ("c.txt", True), ("d.txt", False)]


def test_a_patient_who_is_named_like_a_control_stops_the_run(planned):
    cut = array("t", ["007"]).model_copy(update={"controls": {"A-2": "P2"}})
    (problem,) = planned("slide,kind,tma_map\nt.svs,tma,t.csv", [cut]).problems
    assert '"P2" in t.csv is read as a control' in problem


def test_adding_sections_changes_no_other_batch_job(planned):
    bare = planned("slide,patient_id\na.svs,007\nb.svs,P2\n", arms="nuclei-hot")
    sheet = "slide,patient_id,if_image,cells\na.svs,007,if/a.tif,a.txt\nb.svs,P2,,\n"
    stained = planned(sheet, arms="nuclei-hot")
    (batch,) = stained.batches
    assert (batch.paths, batch.sections) == (bare.batches[0].paths, ["if/a.tif", "a.txt"])
    changed = {stage for stage, tasks in stained.tasks.items() if tasks != bare.tasks.get(stage)}
    assert changed == {"register", "compare-cells"}
    # Two patients are too few to hold one out, and a network that saw them may not choose tiles.
    assert job(stained, "compare-cells")["specimens"] == []


@pytest.mark.parametrize(
    ("sheet", "parameters", "said"),
    [
        ("slide,kind\nt.svs,tma", {}, '"tma_map" is empty'),
        ("slide,patient_id,tma_map\nt.svs,P2,t.csv", {}, '"kind" is wsi. Write tma'),
        ("slide,kind,tma_map,patient_id\nt.svs,tma,t.csv,P2", {}, "an array holds many patients"),
        ("slide,kind,tma_map,core_um\nt.svs,tma,t.csv,0.6", {}, "diameter in µm"),
        ("slide,kind,tma_map,tma_orientation\nt.svs,tma,t.csv,up", {}, "Use 0, 90, 180"),
        ("slide,patient_id,cells\na.svs,P2,a.txt", {}, 'Give their "if_image", or "landmarks"'),
        ("slide,patient_id,if_image\na.svs,P2,a.tif", {"arms": "nuclei-hot"}, "--markers CD8=12"),
        ("slide,patient_id,if_image\na.svs,P2,a.tif", {"markers": "CD8"}, "--markers is CD8"),
        ("slide,patient_id\na.svs,P2", {"markers": "CD8=1"}, "There are none"),
    ],
)
def test_mistakes_are_named(planned, sheet, parameters, said):
    assert said in " ".join(planned(sheet, **parameters).problems)
