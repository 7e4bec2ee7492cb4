"""Made-up patients, in the layouts of cBioPortal, GDC and UCSC Xena."""

import pytest

from histoprog.cohort.clinical import ClinicalReader
from histoprog.cohort.sheet import read_sheet
from table_files import labels_of, open_tables, survival

SLIDES = "slide,patient_id\na.svs,T-1\nb.svs,T-2\nc.svs,T-3\n"
CBIOPORTAL = (
    "#Patient ID\tOS Months\tOS Status\n#STRING\tNUMBER\tSTRING\n#1\t1\t1\n"
    "PATIENT_ID\tOS_MONTHS\tOS_STATUS\n"
    "T-1\t2.17\t1:DECEASED\nT-2\t23.95\t0:LIVING\nT-3\t[Not Available]\t0:LIVING\n"
)
GDC = "case\tdays_to_death\tdays_to_last_follow_up\tvital_status\tdays_to_birth\n" + 2 * (
    "T-1\t822\t700\tDead\t-21,496.0\nT-2\t'--\t1490\tAlive\t-22,702\nT-3\t'--\t90\tDead\t'--\n"
)
GDC_COLUMNS = {
    "patient_column": "case",
    "time_column": "days_to_death,days_to_last_follow_up",
    "event_column": "vital_status",
}


def test_comment_rows_that_repeat_the_header_are_no_patients(read):
    sheet = read(SLIDES, CBIOPORTAL, time_column="OS_MONTHS", event_column="OS_STATUS")
    assert survival(sheet) == {"T-1": (2.17, True), "T-2": (23.95, False)}
    assert not sheet.notes


def test_a_dead_patient_without_a_date_of_death_does_not_die_at_last_follow_up(read):
    sheet = read(SLIDES, GDC, **GDC_COLUMNS)
    assert survival(sheet) == {"T-1": (822, True), "T-2": (1490, False)}
    assert sheet.undated == ["T-3"]
    assert "T-3" in sheet.notes[0]


GDC_TODAY = (
    "project.project_id\tcases.submitter_id\tdemographic.days_to_death\tdemographic.submitter_id\t"
    "demographic.vital_status\tdiagnoses.ajcc_pathologic_stage\tdiagnoses.days_to_last_follow_up\t"
    "diagnoses.diagnosis_is_primary_disease\tdiagnoses.submitter_id\n"
    "COAD\tT-1\t822\tT-1_d\tDead\tStage IV\t'--\tfalse\tT-1_2\n"
    "COAD\tT-1\t822\tT-1_d\tDead\tStage II\t700.0\ttrue\tT-1_1\n"
    "READ\tT-2\t'--\tT-2_d\tAlive\t'--\t1490.0\ttrue\tT-2_1\n"
    "READ\tT-2\t'--\tT-2_d\tAlive\tStage I\t'--\tfalse\tT-2_2\n"
    "READ\tT-3\t'--\tT-3_d\tAlive\tStage I\t'--\t'--\tT-3_1\n"
)


@pytest.mark.parametrize(
    "columns",
    [
        GDC_COLUMNS | {"patient_column": "case_submitter_id", "label_column": "project_id"},
        {
            "patient_column": "cases.submitter_id",
            "time_column": "demographic.days_to_death,diagnoses.days_to_last_follow_up",
            "event_column": "demographic.vital_status",
            "label_column": "project.project_id",
        },
    ],
    ids=["older names", "its own names"],
)
def test_todays_gdc_table_gives_the_primary_disease_under_either_names(read, tmp_path, columns):
    sheet = read(SLIDES, GDC_TODAY, **columns)
    assert survival(sheet) == {"T-1": (822, True), "T-2": (1490, False)}
    assert labels_of(sheet) == {"a": "COAD", "b": "READ", "c": "READ"}
    assert any("T-3" in note and "follow_up.tsv" in note for note in sheet.notes)
    stages = traits(tmp_path, "diagnoses.ajcc_pathologic_stage", SLIDES, GDC_TODAY, **columns)
    assert stages == ({"T-1": "Stage II", "T-3": "Stage I"}, [])
    assert "the outcome" in traits(tmp_path, "vital_status", SLIDES, GDC_TODAY, **columns)[1][0]


def test_slide_ids_that_keep_their_suffix_find_features_named_without_it(read):
    text = "case_id,slide_id\nP,T-1.DX1.svs\nQ,b.NDPI\nR,c.pt\nS,T-4.DX1"
    sheet = read(text, features_path="pt/SLIDE_ID.pt")
    assert {row.slide_id: row.features for row in sheet.rows} == {
        "T-1.DX1.svs": "pt/T-1.DX1.pt",
        "b.NDPI": "pt/b.pt",
        "c.pt": "pt/c.pt",
        "T-4.DX1": "pt/T-4.DX1.pt",
    }
    assert read("PATIENT,FILENAME\nP,a.svs").rows[0].features == "a.h5"


def test_spss_null_is_missing(read, tmp_path):
    text = "slide,patient_id,time,event,label,age\na,P,#NULL!,#NULL!,#NULL!,#NULL!\nb,Q,5,1,X,61"
    assert (survival(read(text)), labels_of(read(text))) == ({"Q": (5, True)}, {"b": "X"})
    assert traits(tmp_path, "age", text) == ({"Q": 61}, [])
    assert "#NULL!" in read("slide,patient_id,label\na,#NULL!,X").problems[0]


def test_accents_are_one_however_they_are_coded_but_a_path_is_left_as_it_is(read):
    whole, apart = "\u00e9", "e\u0301"
    slides = f"slide,patient_id,label\n{apart}.svs,Ren{apart},{apart}pi\nb.svs,Q,{whole}pi"
    sheet = read(slides, f"patient_id,time,event\nRen{whole},5,1")
    assert survival(sheet) == {f"Ren{whole}": (5, True)}
    assert labels_of(sheet) == {apart: f"{whole}pi", "b": f"{whole}pi"}


@pytest.mark.parametrize("twin", ["non epithelioid.", "Non-epithelioid", "non épithélioïd"])
def test_a_near_twin_stops_a_label_and_is_one_level_of_a_covariate(read, tmp_path, twin):
    rows = f"a,P,non epithelioid\nb,Q,{twin}\nc,R,ER-\nd,S,ER+\ne,T,ER"
    (problem,) = read("slide,patient_id,label\n" + rows).problems
    assert f"is {twin}, but non epithelioid in" in problem
    kinds, _ = traits(tmp_path, "kind_of", "slide,patient_id,kind_of\n" + rows)
    assert kinds["P"] == kinds["Q"]
    assert len(set(kinds.values())) == 4


def test_a_rare_label_one_letter_from_a_common_one_is_pointed_out(read):
    labels = 5 * ["epithelioid", "KIRC"] + ["epitheloid", "KIRP"]
    sheet = read(
        "slide,patient_id,label\n" + "".join(f"{n},{n},{x}\n" for n, x in enumerate(labels))
    )
    (note,) = sheet.notes
    assert "is epitheloid" in note
    assert "If it is epithelioid" in note


def test_a_row_for_each_sample_and_ids_with_dots_join(read):
    xena = (
        "sample\t_EVENT\t_PATIENT\t_OS\nT.1.01\t1\tT.1\t4\nT.1.11\t1\tT.1\t4\nT.2.01\t0\tT.2\t9\n"
    )
    sheet = read(SLIDES, xena, patient_column="_PATIENT", time_column="_OS", event_column="_EVENT")
    assert survival(sheet) == {"T-1": (4, True), "T-2": (9, False)}
    assert any("T.1 in clinical.csv is T-1" in note for note in sheet.notes)


def test_an_id_with_dots_is_not_taken_from_the_patient_who_has_it(read):
    sheet = read("slide,patient_id\na.svs,1.2\nb.svs,1-2\n", "patient_id,time,event\n1.2,4,1")
    assert survival(sheet) == {"1.2": (4, True)}


def test_the_parameters_apply_to_a_samplesheet_and_displace_the_usual_columns(read):
    text = 'slide,Case,time,"OS, months",Status,Type\na.svs,P,99,5,2,X\nb.svs,Q,99,6,1,Y'
    named = {"patient_column": "case", "time_column": "OS, months", "event_column": "status"}
    sheet = read(text, **named, label_column="type", event_value="2")
    assert survival(sheet) == {"P": (5, True), "Q": (6, False)}
    assert labels_of(sheet) == {"a": "X", "b": "Y"}


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({"time_column": "days_to_last_follow_up,days_to_death"}, GDC_COLUMNS["time_column"]),
        ({"time_column": "days_to_last_follow_up"}, GDC_COLUMNS["time_column"]),
        ({"event_column": "vital"}, '"vital" is no column'),
        ({"event_column": "vitalstate"}, "Did you mean vital_status"),
        ({"event_column": None}, "--event_column"),
        ({"patient_column": None}, "--patient_column"),
        ({"event_value": "Deceased"}, "holds alive, dead"),
        ({"start_column": "days_to_birth"}, "go together"),
    ],
)
def test_a_wrong_choice_of_columns_is_refused_with_the_remedy(read, changed, words):
    assert words in read(SLIDES, GDC, **GDC_COLUMNS | changed).problems[0]


def test_times_of_death_alone_are_refused(read):
    rows = "slide,patient_id,time,event\na.svs,P,5,1\n" + "".join(f"{n},{n},,0\n" for n in "bcdef")
    (problem,) = read(rows).problems
    assert "last follow-up" in problem


@pytest.mark.parametrize(
    ("clinical", "columns"),
    [
        ("patient_id,time,censored\nT-1,5,1\nT-2,6,0", {"event_column": "censored"}),
        ("patient_id,time,event\nT-1,5,1\nT-9,6,2", {}),
        ("patient_id,time,event\nT-1,5,1", {"event_value": "dead"}),
    ],
)
def test_a_coding_that_is_not_evident_is_not_guessed(read, clinical, columns):
    (problem,) = read(SLIDES, clinical, **columns).problems
    assert "--event_value" in problem


def test_all_who_fail_to_join_are_kept_for_the_report(read):
    others = [f"U-{n:02}" for n in range(30)]
    sheet = read(SLIDES, "patient_id,label\nT-1,X\n,X\n" + "".join(f"{p},X\n" for p in others))
    assert list(sheet.unjoined.values()) == [["T-2", "T-3"], others, ["row 3"]]


def traits(folder, name, sheet, clinical=None, **columns):
    tables = open_tables(folder, sheet, clinical, **columns)
    reader = ClinicalReader(tables.both, read_sheet(tables).rows)
    return reader.read(name, "--covariates"), reader.problems


def test_covariates_are_read_from_a_download_but_its_outcome_is_none(tmp_path):
    found = traits(tmp_path, "days_to_birth", SLIDES, GDC, **GDC_COLUMNS)
    assert found == ({"T-1": -21496, "T-2": -22702}, [])
    assert "the outcome" in traits(tmp_path, "vital_status", SLIDES, GDC, **GDC_COLUMNS)[1][0]


def test_a_sheet_without_patient_ids_has_its_covariates(tmp_path):
    assert traits(tmp_path, "age", "slide,age\na.svs,61") == ({"a": 61}, [])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("slide,age\na,61\nb,>89\nc,70", 'row 3: "age" is ">89"'),
        ("slide,age\n" + "".join(f"{n},{n} years\n" for n in range(50, 62)), '"50 years"'),
        ("slide,age\na,old\nb,#REF!", "#REF!"),
        ("slide,age,Age\na,61,62", '2 columns are named "age"'),
    ],
)
def test_a_damaged_covariate_never_becomes_categories(tmp_path, text, words):
    assert words in traits(tmp_path, "age", text)[1][0]


def dated(read, *spans):
    rows = "".join(f"{n};{n};1;{span}\n" for n, span in enumerate(spans))
    return read("slide;patient_id;event;from;to\n" + rows, start_column="from", end_column="to")


@pytest.mark.parametrize(
    "spans",
    [
        ("2020-02-01;2020-03-02", "2019-12-25 10:30:00;2020-01-24T08:00"),
        ("01/02/2020;02/03/2020", "25/12/2019;24/01/2020"),
        ("2/1/20;3/2/20", "12/25/19;1/24/20"),
        ("01.02.2020;20200302", "25.12.2019;2020/01/24"),
        ("1-Feb-20;March 2, 2020", "25DEC2019;24th January 2020"),
    ],
)
def test_dates_give_a_time_in_days(read, spans):
    sheet = dated(read, *spans)
    assert survival(sheet) == {"0": (30, True), "1": (30, True)}
    assert {row.time_unit for row in sheet.rows} == {"days"}


@pytest.mark.parametrize(
    ("spans", "words"),
    [
        (["01/02/2020;2021-01-01"], "does not show which comes first"),
        (["13/02/2020;2021-01-01", "02/13/2020;2021-01-01"], "both orders"),
        (["2020-01-02;2021-01-01", "13/02/2020;2021-01-01"], "swapped"),
        (["2020-02-30;2021-01-01"], "no date"),
        (["14-07-16;2021-01-01"], "no date"),
        (["41836;2021-01-01"], "no date"),
        (["2021-01-02;2021-01-01"], "before"),
    ],
)
def test_a_date_that_is_unsure_or_impossible_is_refused(read, spans, words):
    problem = dated(read, *spans).problems[0]
    assert all(word in problem for word in ("row 2", '"from"', words)), problem


def test_two_end_dates_are_chosen_by_the_event(read):
    text = "slide,patient_id,event,from,died,seen\na,P,1,2020-01-01,2020-01-11,2020-01-05\n"
    text += "b,Q,0,2020-01-01,,2020-01-21\nc,R,1,2020-01-01,,2020-01-21"
    sheet = read(text, start_column="from", end_column="died,seen")
    assert survival(sheet) == {"P": (10, True), "Q": (20, False)}
