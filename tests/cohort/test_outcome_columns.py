"""Splits, labels, competing events, and patients spread over several rows."""

import re
import shlex

import pytest

from cohorts import feature_cohort, write_sheet
from stages import Run, plan
from table_files import labels_of, survival


def sheet_of(**columns):
    lines = [",".join(map(str, cells)) for cells in zip(*columns.values(), strict=True)]
    rows = "".join(f"{n}.svs,P{n},{line}\n" for n, line in enumerate(lines))
    return f"slide,patient_id,{','.join(columns)}\n{rows}"


@pytest.mark.parametrize(
    ("folds", "cohorts"),
    [
        ("train,val,test", "development,validation,test"),
        ("Training set,VALID,Hold-out", "development,validation,test"),
        ("TR,va,te", "development,validation,test"),
        ("train,test1,External test", "development,test1,External test"),
        ("internal_train,val0,test0", "development,val0,test0"),
        ("train_1,train_2,test_1", "development,development,test_1"),
        ("discovery,Replication,discovery", "development,validation,development"),
        ("1,2,Test", "development,development,test"),
        ("val1,val2,VA", "development,development,development"),
    ],
)
def test_every_part_of_a_split_but_train_is_held_out(read, folds, cohorts):
    sheet = read(sheet_of(label="ABA", fold=folds.split(",")))
    assert not sheet.problems
    assert [row.cohort for row in sheet.rows] == cohorts.split(",")


@pytest.mark.parametrize("name", ["split", "Set", "subset", "Data split"])
def test_a_column_named_as_a_split_is_one_too(read, name):
    assert read(sheet_of(label="AB", **{name: ["train", "test"]})).rows[1].cohort == "test"


def test_a_split_holds_out_its_test_patients_though_they_have_folds(read):
    sheet = read(sheet_of(label="ABAB", fold="1212", split=["train", "train", "test", "test B"]))
    assert not sheet.problems
    assert [row.cohort for row in sheet.rows] == ["development"] * 2 + ["test"] * 2
    assert [row.fold for row in sheet.rows] == ["1", "2", None, None]


def test_a_split_that_holds_nobody_out_is_cross_validated(tmp_path):
    (tmp_path / "sheet.csv").write_text(sheet_of(label="AB" * 20, split=["train"] * 40))
    assert len(plan(tmp_path / "sheet.csv").folds) == 5 + 1


@pytest.mark.parametrize("other", ["", "2"])
def test_a_patient_in_no_part_of_a_split_is_a_mistake(read, other):
    (problem,) = read(sheet_of(label="ABA", fold=["train", "test", other])).problems
    assert "row 4" in problem


def test_a_patient_in_two_parts_is_a_mistake(read):
    (problem,) = read("slide,patient_id,label,fold\na,P,A,train\nb,P,A,test\nc,Q,B,Train").problems
    assert '"fold" of patient P differs' in problem


def test_the_atlas_and_the_frozen_model_owe_nothing_to_val_and_test(tmp_path):
    parts = ["train"] * 40 + ["val"] * 10 + ["test"] * 30
    rows = [r | {"fold": part} for r, part in zip(feature_cohort(tmp_path), parts, strict=True)]
    sheets = [write_sheet(tmp_path / f"{n}.csv", rows[:n]) for n in (80, 40)]
    assert plan(sheets[0]).folds == ["final"]
    split, alone = (
        Run(sheet.with_suffix(""), sheet, arms="clusters", folds=folds).measure().learn()
        for sheet, folds in zip(sheets, (5, 0), strict=True)
    )
    frozen = "final/model/arms/clusters.json"
    assert split.json(frozen) == alone.json(frozen)
    judged = split.table("metrics").query("metric == 'c_index' and split == 'held_out'")
    assert dict(zip(judged.cohort, judged.n, strict=True)) == {"validation": 10, "test": 30}


@pytest.mark.parametrize(
    "labels",
    [
        [0.37, 12.4],
        ['"0,37"', '"12,4"', "NA"],
        [0, 0, 0, 0, 2.5],
        ["negative"] * 5 + [0.37, 12.4],
        list(range(40, 80)) * 3,
        [61, 45, 72, 58, 80, 49, 66, 53],
        [f"{n}%" for n in range(0, 100, 5)],
    ],
)
def test_measurements_are_never_classes(read, labels):
    (problem,) = read(sheet_of(label=labels)).problems
    assert "measurements" in problem


@pytest.mark.parametrize("labels", [[0, 1], [1.0, 2.0, 3.0], [8310, 8260], ["3+4", "4+3", "6"]])
def test_a_few_codes_are_classes(read, labels):
    sheet = read(sheet_of(label=labels))
    assert not sheet.problems
    assert len(set(labels_of(sheet).values())) == len(labels)


@pytest.mark.parametrize(
    "codes", [[0, 1, 2], ["Alive", '"Dead, of disease"', "Dead of other causes"]]
)
@pytest.mark.parametrize("first_try", [False, True])
def test_each_choice_offered_for_competing_events_works(read, codes, first_try):
    text = sheet_of(time=[9, 5, 7], event=codes)
    (problem,) = read(text, event_value=str(codes[2]) if first_try else None).problems
    assert "competing events" in problem
    value = r"(?:'[^']*'|[\d,]*\d)"
    events = set()
    for choice in re.findall(rf"--event_value {value}(?: --competing_value {value})?", problem):
        words = shlex.split(choice)
        options = {flag[2:]: given for flag, given in zip(words[::2], words[1::2], strict=True)}
        found = survival(read(text, **options))
        assert [time for time, _ in found.values()] == [9, 5, 7]
        events.add("".join(str(int(event)) for _, event in found.values()))
    assert events == {"011", "010", "001"}


def test_a_competing_death_is_censored_on_its_own_day(read):
    text = sheet_of(died=["", 5, 7, 8], seen=[9, 4, 3, ""], event=[0, 1, 2, 2])
    sheet = read(text, time_column="died,seen", event_value="1", competing_value="2")
    assert list(survival(sheet).values()) == [(9, False), (5, True), (7, False), (8, False)]
    assert "competing event: 2" in sheet.notes[0]


PATIENTS = "slide,patient_id\n" + "".join(f"{n}.svs,P{n}\n" for n in range(6))
REDCAP = "record_id,redcap_event_name,months,status,enrolled,died,seen\n" + "".join(
    f"P{n},baseline,,,2020-01-01,,\nP{n},follow_up,10,,,,2020-01-{5 if n == 0 else 11:02}\n"
    f"P{n},end,,{int(n == 0)},,{'2020-01-11' if n == 0 else ''},\n"
    for n in range(6)
)
NAMED = {"patient_column": "record_id", "event_column": "status"}
TIMES = [{"time_column": "months"}, {"start_column": "enrolled", "end_column": "died,seen"}]


@pytest.mark.parametrize("time", TIMES)
def test_a_patients_rows_merge(read, time):
    sheet = read(PATIENTS, REDCAP, **NAMED, **time)
    assert survival(sheet) == {f"P{n}": (10, n == 0) for n in range(6)}
    assert not sheet.notes


@pytest.mark.parametrize("time", TIMES)
@pytest.mark.parametrize("row", ["P1,again,12,,,,2020-01-13", "P1,again,,1,,,"])
def test_rows_that_contradict_each_other_are_a_mistake(read, time, row):
    (problem,) = read(PATIENTS, REDCAP + row, **NAMED, **time).problems
    assert re.search(r"row 20: .* of patient P1 differs", problem)


def test_a_bad_cell_is_named_once_in_its_own_row(read):
    clinical = REDCAP.replace("2020-01-01", "soon", 1)
    (problem,) = read(PATIENTS, clinical, **NAMED, **TIMES[1]).problems
    assert problem.startswith('clinical.csv, row 2: "enrolled"')
