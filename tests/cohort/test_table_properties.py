import csv
import io
from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from histoprog.cohort.values import DateColumn, marks_of, parse_number
from table_files import read_all, survival, xlsx

HEADER = ["slide", "patient_id", "time", "event"]
IDS = st.text('abé07 ,;|"#-', min_size=1, max_size=6).filter(
    lambda text: text == text.strip() and not text.startswith("##")
)
COHORTS = st.dictionaries(
    IDS, st.tuples(st.integers(0, 999_999).map(lambda n: n / 100), st.booleans()), min_size=1
)
TITLES = st.lists(st.sampled_from([[], ["Slide"], ["# patient_id", "slide"], ["Cohort; 2020"]]))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


@given(
    COHORTS,
    TITLES,
    st.permutations(range(4)),
    st.sampled_from([",", ";", "\t", "|", "xlsx"]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(".,"),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_however_a_cohort_is_saved_it_reads_back(
    folder, cohort, titles, order, delimiter, newline, mark, quoting
):
    rows = [[name.title().replace("_", " ") for name in HEADER]]
    for n, (patient, (time, event)) in enumerate(cohort.items()):
        written = time if delimiter == "xlsx" else str(time).replace(".", mark)
        rows += [[f"{n}.svs", patient, written, event]]
    rows = titles + [[row[place] for place in order] for row in rows] + [[], [""] * 4]
    if delimiter == "xlsx":
        content = xlsx(rows)
    else:
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter, lineterminator=newline, quoting=quoting).writerows(
            rows
        )
        content = text.getvalue()
    assert survival(read_all(folder, content)) == cohort


@settings(max_examples=200)
@example([1234], ",", ".", 3)
@example([1_234_000], ".", ",", 0)
@given(
    st.lists(st.integers(-(10**10), 10**10), min_size=1, max_size=4),
    st.sampled_from(".,"),
    st.sampled_from(["", " ", "'", ".", ","]),
    st.integers(0, 3),
)
def test_a_number_is_read_rightly_or_refused(thousandths, decimal, group, places):
    numbers = [round(n / 1000, places) for n in thousandths]
    marks = str.maketrans({",": group * (group != decimal), ".": decimal})
    texts = [f"{number:,.{places}f}".translate(marks) for number in numbers]
    for number, text in zip(numbers, texts, strict=True):
        try:
            read = parse_number(text, marks_of(texts, ";"))
        except ValueError:
            assert text[-4] in ".,"
        else:
            assert read == number


@settings(max_examples=100)
@given(
    st.lists(st.dates().filter(lambda day: day.year > 999), min_size=1, max_size=4),
    st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y"]),
)
def test_a_date_is_read_rightly_and_refused_only_if_no_day_is_past_twelve(days, form):
    column = DateColumn(day.strftime(form) for day in days)
    for day in days:
        with suppress(*[ValueError] * all(each.day <= 12 for each in days)):
            assert column.parse(day.strftime(form)) == day


@settings(max_examples=100)
@given(st.text("slide,;\"\n\r\0=#'1.-é\ufeff", max_size=40))
def test_any_text_gives_rows_or_a_message(folder, text):
    sheet = read_all(folder, ",".join(HEADER) + "\n" + text)
    assert sheet.rows or sheet.problems


BOOK = xlsx([HEADER, ["a.svs", "P", 5, 1]])


@settings(max_examples=100)
@given(st.integers(0, len(BOOK) - 1), st.integers(0, 255), st.booleans())
def test_a_damaged_workbook_gives_its_values_or_a_message(folder, place, byte, cut):
    sheet = read_all(folder, BOOK[:place] + bytes([byte]) + (b"" if cut else BOOK[place + 1 :]))
    assert sheet.problems or survival(sheet) == {"P": (5, True)}
