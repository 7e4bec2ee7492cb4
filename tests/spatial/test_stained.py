"""The `register` stage on one core's H&E, with cells from a table."""

import numpy as np
import pandas as pd
import pytest

from cohorts import write_sheet
from histoprog.formats.cells import PlacedCells
from histoprog.formats.cohort import key_of
from histoprog.simulate.canvas import write_pyramid
from histoprog.simulate.tissue import PATTERNS, render
from stages import Run

ON_HE = np.array([[100.0, 120], [500, 140], [300, 300], [130, 480], [470, 520], [280, 90]])
IN_SECTION = 2 * ON_HE[:, ::-1] + (40, 70)
"""Mirrored, shifted, and at twice the resolution."""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    at = tmp_path_factory.mktemp("stained")
    write_pyramid(at / "he.svs", render(next(iter(PATTERNS)), (600, 600), 2.0), 2.0)
    marks = pd.DataFrame(np.hstack([ON_HE, IN_SECTION]), columns=["x", "y", "if_x", "if_y"])
    marks.to_csv(at / "marks.csv", index=False)
    marks.assign(if_x=marks.if_x + np.array([90, -90] * 3)).to_csv(at / "off.csv", index=False)
    for name in ("cells", "other"):
        (at / f"{name}.csv").write_text("x,y,phenotype\n640,470,T\n240,870,=B\n9000,9000,T\n")
    header = "Phenotype,Cell X Position,Cell Y Position,Area (square microns)"
    (at / "stage.csv").write_text(f"{header}\nT,15640.3,470.1,9\nB,15240.9,870.4,9\n")
    (at / "broken.tif").write_bytes(b"II*\0 and no more")
    rows = {
        "slide_id": ["good", "off", "broken", "stage"],
        "slide": "he.svs",
        "cells": ["cells.csv", "other.csv", "", "stage.csv"],
        "landmarks": ["marks.csv", "off.csv", "", "marks.csv"],
        "if_image": ["", "", "broken.tif", ""],
        "if_mpp": ["", "", "", "1"],
    }
    run = Run(at / "run", write_sheet(at / "sheet.csv", rows), until="qc")
    return run.measure().run("compare-cells")


def test_landmarks_carry_a_tables_cells_onto_the_slide_in_micrometres(run):
    cells = PlacedCells.read(run.folder / "cells" / f"{key_of('good')}.h5")
    np.testing.assert_allclose(cells.points_um, [[400, 600], [800, 200]], atol=0.01)
    assert [cells.names[number] for number in cells.phenotypes] == ["T", "=B"]


def test_a_poor_fit_or_a_bad_file_costs_only_its_own_section(run):
    rows = {row["key"]: row for row in run.json("sections.json")["rows"]}
    off, broken = rows[key_of("off")], rows[key_of("broken")]
    assert (off["status"], broken["status"]) == ("refused", "unreadable")
    assert "64 is allowed" in off["reason"]
    assert "broken.tif" in broken["reason"]
    assert [path.stem for path in (run.folder / "cells").iterdir()] == [key_of("good")]
    assert "lie apart from the landmarks" in rows[key_of("stage")]["reason"]
    assert "3 of 4 stained sections could not be used" in run.conclude().summary
