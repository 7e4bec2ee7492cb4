from datetime import date, datetime
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile

import pytest

from histoprog.cohort import grid
from histoprog.cohort import workbook as survey
from table_files import survival, xlsx

HEADER = ["slide", "patient_id", "time", "event"]
ROWS = [HEADER, ["a.svs", "P", 12.5, 1], ["b.svs", "Q", 3, False]]
CLEAN = {"P": (12.5, True), "Q": (3, False)}


def rewritten(book, old, new):
    """For what Excel writes and openpyxl does not."""
    out = BytesIO()
    with ZipFile(BytesIO(book)) as source, ZipFile(out, "w", ZIP_DEFLATED) as target:
        assert old in source.read("xl/worksheets/sheet1.xml")
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    return out.getvalue()


def with_worksheet(rows, state="visible", index=None):
    def edit(sheet):
        other = sheet.parent.create_sheet("Other", index)
        other.sheet_state = state
        for row in rows:
            other.append(row)

    return xlsx(ROWS, edit)


def test_a_merged_title_empty_rows_and_a_note_in_the_margin_change_nothing(read):
    rows = [["Slide"], [], HEADER, ROWS[1], [], [*ROWS[2], None, "check"]]
    assert survival(read(xlsx(rows, lambda sheet: sheet.merge_cells("A1:D1")))) == CLEAN


def test_a_wrong_stated_size_loses_no_row(read):
    assert survival(read(rewritten(xlsx(ROWS), b'ref="A1:D3"', b'ref="A1:B2"'))) == CLEAN


@pytest.mark.parametrize(
    ("number", "number_format", "shown"),
    [
        (7, "000", "007"),
        (1234, "000", "1234"),
        (7, '"P-"000', "P-007"),
        (14007, r"00\-0000", "01-4007"),
        (7.0, "General", "7"),
        (123456789012, "General", "123456789012"),
    ],
)
def test_an_id_stored_as_a_number_reads_as_it_is_shown(read, number, number_format, shown):
    def edit(sheet):
        sheet["B2"].number_format = number_format

    assert set(survival(read(xlsx([HEADER, ["a.svs", number, 1, 1]], edit)))) == {shown}


def test_a_merged_cell_holds_for_all_its_rows(read):
    def edit(sheet):
        for cells in ("B2:B3", "E2:E3"):
            sheet.merge_cells(cells)

    rows = [[*HEADER, "label"], ["a.svs", "P", 5, 1, "X"], ["b.svs"], ["c.svs", "Q", 6, 0]]
    sheet = read(xlsx(rows, edit))
    assert [(r.patient_id, r.label) for r in sheet.rows] == [("P", "X"), ("P", "X"), ("Q", None)]


def test_a_formula_gives_the_value_that_the_spreadsheet_saved(read):
    book = xlsx([HEADER, ["a.svs", "P", "=25/2", 1], ROWS[2], ["c.svs", "R", '=""', 1]])
    book = rewritten(book, b"<f>25/2</f><v />", b"<f>25/2</f><v>12.5</v>")
    assert survival(read(rewritten(book, b'<c r="C4">', b'<c r="C4" t="str">'))) == CLEAN


@pytest.mark.parametrize(
    ("row", "words"),
    [
        (["a.svs", "P", "=25/2", 1], ['"time"', "formula with no value"]),
        (["a.svs", "P", "#DIV/0!", 1], ['"time"', "#DIV/0!"]),
        (["a.svs", "P", date(2020, 5, 12), 1], ['"time"', "2020-05-12"]),
        (["a.svs", "#N/A", 1, 1], ['"patient_id"', "#N/A"]),
        (["a.svs", 12345678901234567, 1, 1], ['"patient_id"', "rounded"]),
    ],
)
def test_a_cell_that_has_lost_its_value_is_named(read, row, words):
    (problem,) = read(xlsx([HEADER, row])).problems
    assert all(word in problem for word in ["row 2", *words]), problem


def test_text_with_thousands_does_not_change_a_stored_number(read):
    rows = [HEADER, ["a.svs", "P", 1.234, 1], ["b.svs", "Q", "1.250,5", 1]]
    (problem,) = read(xlsx(rows)).problems
    assert "row 2" in problem


def test_dates_give_days(read):
    rows = [["slide", "patient_id", "event", "From", "To"]]
    rows += [["a.svs", "P", 1, date(2020, 2, 1), datetime(2020, 3, 2, 9, 30)]]
    rows += [["b.svs", "Q", 1, date(2020, 2, 1), "#N/A"]]
    assert survival(read(xlsx(rows), start_column="from", end_column="to")) == {"P": (30, True)}


@pytest.mark.parametrize(
    "book",
    [
        with_worksheet([["Read me"]], index=0),
        with_worksheet(ROWS[:2]),
        with_worksheet([HEADER, ["c.svs", "R", 1, 1]], "hidden"),
    ],
    ids=["notes", "extract", "hidden"],
)
def test_the_worksheet_with_the_columns_is_read(read, book):
    assert survival(read(book)) == CLEAN


def test_a_worksheet_with_fewer_of_the_columns_is_named_as_unread(read):
    sheet = read(with_worksheet([["slide"], ["c.svs"]], index=0))
    assert survival(sheet) == CLEAN
    assert 'not "Other"' in sheet.notes[0]


def test_two_worksheets_with_different_rows_are_refused(read):
    (problem,) = read(with_worksheet([HEADER, ["c.svs", "R", 1, 1]])).problems
    assert '"Sheet" and "Other"' in problem


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        pytest.param(lambda: "slide\n" + "a" * 1_000_001, "1,000,000 characters", id="line"),
        pytest.param(lambda: "slide" + ",a" * 5_000, "5,000 columns", id="columns"),
        pytest.param(
            lambda: rewritten(xlsx(ROWS), b"</row>", b"<c/>" * 20_000 + b"</row>"),
            "5,000 columns",
            id="row of a workbook",
        ),
    ],
)
def test_a_table_past_a_limit_is_refused(read, content, limit):
    (problem,) = read(content()).problems
    assert f"more than {limit}" in problem


@pytest.mark.parametrize(
    ("module", "limit", "word"),
    [
        (grid, "MOST_ROWS", "2 rows"),
        (grid, "MOST_CELLS", "2 cells"),
        (survey, "MOST_UNPACKED_BYTES", "unpacked"),
        (survey, "MOST_ELEMENTS", "2 XML elements"),
    ],
)
def test_each_limit_stops_a_workbook(read, monkeypatch, module, limit, word):
    monkeypatch.setattr(module, limit, 2)
    (problem,) = read(xlsx(ROWS)).problems
    assert word in problem
