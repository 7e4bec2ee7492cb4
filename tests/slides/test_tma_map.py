import pytest

from histoprog.slides.tma_map import ArrayError, read_map
from table_files import xlsx

FOUR = {(1, 1): "P1", (1, 2): "P2", (1, 3): "P2", (2, 1): "P3"}
NUMBERED = {(1, 1): "1", (1, 2): "2", (2, 1): "3", (2, 2): "4"}


@pytest.fixture
def read(tmp_path):
    def read(content, controls=()):
        (tmp_path / "map").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_map(tmp_path / "map", "map.csv", controls)

    return read


@pytest.mark.parametrize(
    "content",
    [
        "P1,P2,P2\nP3,,Tonsil\n",
        ",1,2,3\nA,P1,P2,P2\nB,P3,blank,Tonsil\n",
        "Row;A;B;C\r\n1;P1;P2;P2\r\n2;P3;-;Tonsil\r\n",
        "1\t2\t3\nP1\tP2\tP2\nP3\tx\tTonsil\n",
        "A,P1,P2,P2\nB,P3,n/a,Tonsil\n",
        "1,P1,P2,P2\n2,P3,EMPTY,Tonsil\n",
        "Lung, 2\n\n,,Col 1,Col 2,Col 3\n,Row A,P1,P2,P2\n,Row B,P3,,Tonsil\n\nCut in May\n",
        "Block,Lung\n,1,2,3\nA,P1,P2,P2\nB,P3,,Tonsil\n",
        "Lung array 2\nP1,P2,P2\nP3,,Tonsil\n",
        ",1,2,3,\nA,P1,P2,P2,A\nB,P3,,Tonsil,B\n,1,2,3,\n",
        "row,column,patient_id,grade\n2,1,P3,1\n1,1,P1,2\n1,2,P2,\n1,3,P2,\n2,3,Tonsil,\n2,2,,\n",
        "Core,Patient ID\nA-1,P1\nA2,P2\na03,P2\nB-1,P3\nB-3,Tonsil\n",
        xlsx([["TMA 2"], ["P1", "P2"], ["P3", None, "Tonsil"]], lambda s: s.merge_cells("B2:C2")),
    ],
    ids=lambda content: content[:14] if isinstance(content, str) else "xlsx",
)
def test_the_ways_to_write_a_map_agree(read, content):
    found = read(content)
    assert (found.patients, found.controls) == (FOUR, {(2, 3): "Tonsil"})


@pytest.mark.parametrize(
    "content", [",1,2\nA,1,2\nB,3,4", ",1,2\n1,1,2\n2,3,4", "A,B\n1,2\n3,4", "A,1,2\nB,3,4"]
)
def test_headings_tell_numeric_patients_apart(read, content):
    assert read(content).patients == NUMBERED


def test_patients_that_repeat_the_row_headings_are_kept(read):
    assert read(",A,B\n1,1,3\n2,2,4").patients == {(b, a): n for (a, b), n in NUMBERED.items()}


def test_numeric_patients_keep_their_zeros(read):
    assert read("001,002\n003,004").patients == {at: f"00{n}" for at, n in NUMBERED.items()}
    assert read("101,102\n103,104").patients == {at: f"10{n}" for at, n in NUMBERED.items()}


def test_a_spacer_is_a_gap_and_is_counted_unless_there_are_headings(read):
    found = read("P1,,P2\n,,\nP3,,P4")
    assert (found.rows, found.columns) == ([1, None, 3], [1, None, 3])
    assert found.patients[3, 3] == "P4"
    found = read(",1,,2\nA,P1,,P2\n,,,\nB,P3,,P4")
    assert (found.rows, found.columns) == ([1, None, 2], [1, None, 2])
    assert found.patients[2, 2] == "P4"


def test_rows_keep_the_numbers_of_their_headings(read):
    found = read(",1,2\nC,P1,P2\nB,P3,P4\nA,P5,P6")
    assert (found.rows, found.patients[3, 1]) == ([3, 2, 1], "P1")


def test_controls_are_known_by_word_tissue_or_list(read):
    found = read("LUNG-014,Ctrl 2,liver\nMarker,HeLa,P1", ["hela"])
    assert list(found.patients.values()) == ["LUNG-014", "P1"]
    assert list(found.controls.values()) == ["Ctrl 2", "liver", "Marker", "HeLa"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,2,3\n17,25,31\n44,52,68", "first row could be headings or patients"),
        ("1,17,25\n2,44,52\n3,68,71", "first column could be headings or patients"),
        ("core,patient_id\nA-1,P1\nA1,P2", 'row 3: core A-1 is both "P1" and "P2"'),
        ("row,column,patient_id\n0,1,P1", "row 2: .* Count rows and columns from 1"),
        ("patient_id,grade\nP1,2", "not their cores"),
        ("row,column,case\n1,1,P1", 'no column named "patient_id"'),
        ("P1,#REF!\nP2,P3", "core A-2 is #REF!"),
        ("liver,blank\nx,control", "names no patient"),
        ("", "is empty"),
    ],
)
def test_an_unclear_map_is_refused(read, content, message):
    with pytest.raises(ArrayError, match=message):
        read(content)


def test_maps_in_two_worksheets_are_refused(read):
    def second(sheet):
        other = sheet.parent.create_sheet("Block 2")
        other.append(["P5", "P6"])
        other.append(["P7", "P8"])

    with pytest.raises(ArrayError, match="two worksheets"):
        read(xlsx([["P1", "P2"], ["P3", "P4"]], second))


def test_numeric_replicates_beside_the_first_column_are_kept(read):
    found = read("101,101,111,111\n102,102,112,112\n103,103,113,113\n")
    assert [found.patients[2, column] for column in (1, 2, 3, 4)] == ["102", "102", "112", "112"]
