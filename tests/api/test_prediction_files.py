"""Another tool's predictions, as a spreadsheet saves them."""

import pandas as pd
import pytest

import histoprog
from histoprog.api.evaluation import read_result_table
from histoprog.cohort.table import read_table
from histoprog.errors import HistoprogError
from histoprog.formats.files import write_table

PATIENTS = [f"0{number}" for number in range(10)]
OUTCOMES = pd.DataFrame({"patient_id": PATIENTS, "time": range(1, 11), "event": 1})


def test_scores_with_semicolons_decimal_commas_and_a_title_are_judged(tmp_path):
    rows = "".join(f"{patient}; −{patient[1]},5\r\n" for patient in PATIENTS)
    (tmp_path / "scores.csv").write_text(f"\ufeffOur model;\r\nPatient ID;Score\r\n{rows};\r\n")
    found = histoprog.evaluate(tmp_path / "scores.csv", OUTCOMES, bootstraps=100, permutations=19)
    assert found.metrics.set_index("metric").value["c_index"] == 1

    (tmp_path / "scores.csv").write_text("patient_id,score\n00,1\n01,#DIV/0!\n")
    with pytest.raises(HistoprogError, match='row 3: "score" is "#DIV/0!"'):
        histoprog.evaluate(tmp_path / "scores.csv", OUTCOMES)


def test_both_readers_give_back_the_text_that_was_guarded_from_a_spreadsheet(tmp_path):
    names = ["=a", "'=a", "''-a", "'a", "@a", "+1"]
    write_table(tmp_path / "t.csv", ["name"], [{"name": name} for name in names])
    assert (tmp_path / "t.csv").read_text().split()[1:3] == ["'=a", "''=a"]
    assert read_result_table(tmp_path / "t.csv").name.tolist() == names
    lines = read_table(tmp_path / "t.csv", "t", ("name",)).lines
    assert [line.cells["name"] for line in lines] == names
