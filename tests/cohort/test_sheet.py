import pytest

from table_files import labels_of, survival

HEADER = "slide,patient_id,time,event,label\n"
CLEAN = HEADER + "a.svs,P1,12.5,1,X\nb.svs,P2,3,0,Y\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace("12.5", "12,5"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(HEADER, "Slide,Patient ID,TIME,Event,Label\n"),
        "Our cohort,,,,\n\n" + CLEAN + ",,,,\n\n",
        CLEAN.replace(",1,", ",Dead,").replace(",0,", ",alive,"),
        "sep=:\n" + CLEAN.replace(",", ":"),
        CLEAN.replace(",", "|"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
        CLEAN.replace("patient_id", "PatientID").replace("P1", '"P1" '),
        "Slide\n# slide,patient_id,time,event,label\n" + CLEAN,
        "#" + CLEAN,
        CLEAN.replace("b.svs", HEADER + "b.svs"),
        CLEAN.replace("P1", '="P1"'),
        CLEAN.replace("\n", ",note,note\n"),
        CLEAN.replace(",1,", ",1.0,").replace(",0,", ",FALSE,"),
    ],
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(read, text):
    sheet = read(text)
    assert survival(sheet) == {"P1": (12.5, True), "P2": (3, False)}
    assert labels_of(sheet) == {"a": "X", "b": "Y"}


@pytest.mark.parametrize("time", ["1500,25", "1,500.25", "1.500,25", "1 500,25", "1'500.25"])
def test_thousands_are_read_where_they_cannot_be_decimals(read, time):
    assert survival(read(f'{HEADER}a.svs,P,"{time}",1,X')) == {"P": (1500.25, True)}


def test_a_column_that_shows_its_thousands_mark_settles_the_other_cells(read):
    sheet = read("slide;patient_id;time;event\na.svs;P;1.250,5;1\nb.svs;Q;1.300;0")
    assert survival(sheet) == {"P": (1250.5, True), "Q": (1300, False)}


def test_an_annotation_goes_with_a_slide(read):
    (row,) = read("slide,annotation\na.svs,a.geojson").rows
    assert row.annotation == "a.geojson"


def test_ids_that_look_like_numbers_stay_distinct(read):
    ids = ["007", "7", "1e3", "NA"]
    sheet = read("slide_id,patient_id,slide\n" + "".join(f"{i},{i},{i}.svs\n" for i in ids))
    assert {(row.slide_id, row.patient_id) for row in sheet.rows} == {(i, i) for i in ids}


def test_two_files_with_one_stem_are_both_named(read):
    (problem,) = read("slide\nx/a.svs\ny/a.svs\n").problems
    assert "x/a.svs" in problem
    assert "y/a.svs" in problem


def test_a_patient_with_three_slides_has_one_outcome_and_may_have_two_labels(read):
    sheet = read(HEADER + "a.svs,P,5,1,X\nb.svs,P,5.0,1,Y\nc.svs,P,,,\n")
    assert survival(sheet) == {"P": (5, True)}
    assert labels_of(sheet) == {"a": "X", "b": "Y"}


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("a.svs,P,5,1,X\nb.svs,P,6,1,X", ["row 3", '"time"', "row 2"]),
        ("a.svs,P,5,1,X\nb.svs,P,5,0,X", ["row 3", '"event"', "row 2"]),
        ("a.svs,P,5,1,X\nb.svs,Q,6,2,X", ["row 3", '"event"', "--event_value 2"]),
        ("a.svs,P,-1,1,X", ["row 2", '"time"', "negative"]),
        ("a.svs,P,>60,1,X", ["row 2", '"time"', ">60"]),
        ("a.svs,P,inf,1,X", ["row 2", '"time"', "no number"]),
        ('a.svs,P,"1,234",1,X', ["row 2", '"time"', "thousands"]),
        ("a.svs,,5,1,X", ["row 2", '"patient_id"']),
        ("a.svs,P,5,1,0,\nb.svs,Q,6,1,X", ["row 2", "6 cells"]),
        ('a.svs,P,5,1,"\nb.svs,Q,6,1,"\nc.svs,R,6,1,X', ["row 2", "quotation mark"]),
        ("a.svs,P,5,1,#REF!", ["row 2", '"label"', "#REF!"]),
        ("a.svs,1.23457E+11,5,1,X", ["row 2", '"patient_id"', "rounded"]),
        ("a.svs,P,5,1:LIVING,X", ["row 2", "--event_value"]),
        ("a.svs,P,5,1,2\nb.svs,Q,6,1,2.0", ["row 3", '"label"', "row 2"]),
        (",P,5,1,X", ["row 2", '"slide"']),
        ("a.svs,P,5,5,1,X", ["row 2", "6 cells"]),
        ("a.svs,P,5,1,Big\nb.svs,Q,6,1,big", ["row 3", '"label"', "row 2"]),
    ],
)
def test_a_mistake_is_named_by_row_and_column(read, rows, words):
    (problem,) = read(HEADER + rows).problems
    assert all(word in problem for word in words), problem


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("slide,time,event\na.svs,1,1", '"patient_id"'),
        ("slide,patient_id,time\na.svs,P,1", 'no "event"'),
        ("slide,patient_id,cohort\na.svs,P,\nb.svs,P,x\nc.svs,P,y\nd.svs,Q,", '"cohort"'),
        ("slide,cohort\na.svs,train", "development"),
        ("slide,cohort\na.svs,NA\nb.svs,", "missing value"),
        ("slide,mpp\na.svs,40", "µm per pixel"),
        ("slide,kind\na.svs,tma", '"kind"'),
        ("features,annotation\na.npy,a.xml", '"annotation"'),
        ("features\na.csv", ".npy"),
        ("slide,Slide\na.svs,b.svs", "2 columns"),
        ("slide\n", "no rows"),
        ("slide_id,slide,patient_id,label\na,a.svs,P,X\nb,./a.svs,Q,Y", "same file"),
        ("slide;patient_id;time;event\na.svs;P;1.234;1", "thousands"),
    ],
)
def test_a_sheet_that_cannot_be_followed_is_refused(read, text, word):
    assert any(word in problem for problem in read(text).problems)


def test_all_mistakes_are_listed_at_once(read):
    assert len(read(HEADER + "a.svs,P,-1,3,X\nb.svs,Q,soon,1,X\n").problems) == 3


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("slide\né.svs".encode("cp1252"), "UTF-8"),
        ("slide\na".encode("utf-16-le"), "UTF-8"),
        (b"PK\x03\x04", "damaged"),
        ("a,b\n1,2", '"slide"'),
        ('slide\n"a\nb', "quot"),
    ],
)
def test_an_unreadable_table_names_the_cause(read, text, word):
    (problem,) = read(text).problems
    assert word in problem


def test_a_clinical_table_is_refused_if_neither_table_has_an_outcome(read):
    assert 'no "time"' in read("slide,patient_id\na.svs,P1", "patient_id,os\nP1,4").problems[0]


def test_events_coded_one_and_two_are_read_once_declared(read):
    sheet = read(HEADER + "a.svs,P,5,1,X\nb.svs,Q,6,2,X", event_value="2")
    assert survival(sheet) == {"P": (5, False), "Q": (6, True)}


def test_a_declared_event_that_never_occurs_does_not_censor_everyone(read):
    assert "--event_value 2" in read(CLEAN, event_value="2").problems[0]


def test_a_time_of_zero_is_an_outcome_and_a_missing_one_is_not(read):
    sheet = read(HEADER + "a.svs,P,0,1,NA\nb.svs,Q,NA,1,X\nc.svs,R,4,,X")
    assert survival(sheet) == {"P": (0, True)}
    assert set(labels_of(sheet)) == {"b", "c"}


def test_the_clinical_table_joins_by_patient_and_counts_those_who_do_not(read):
    clinical = "patient_id,time,event,label\nP,5,1,X\nZ,nonsense,9,X\n"
    sheet = read("slide,patient_id\na.svs,P\nb.svs,P\nc.svs,Q\n", clinical)
    assert survival(sheet) == {"P": (5, True)}
    assert labels_of(sheet) == {"a": "X", "b": "X"}
    assert [note.split(": ")[-1] for note in sheet.notes] == ["Q.", "Z."]


@pytest.mark.parametrize(
    ("clinical", "word"),
    [
        ("patient_id,time,event\nP1,99,1", '"time" of patient P1'),
        ("patient_id,label\nP1,Z", '"label" of patient P1'),
        ("patient_id,time,event\n1,12.5,1", "Write them alike"),
    ],
)
def test_a_clinical_table_that_disagrees_is_refused(read, clinical, word):
    assert any(word in problem for problem in read(CLEAN, clinical).problems)
