"""What the pipeline says to a user who has given it nothing to work on."""

import numpy as np

from cohorts import write_sheet
from histoprog.simulate.canvas import write_pyramid
from pipelines import ROOT, histoprog
from stages import Run, read_csv


def test_all_mistakes_are_listed_before_any_slide_is_read(tmp_path):
    (tmp_path / "sheet.csv").write_text(
        "slide,patient_id,time,event\ngone.svs,P,-1,2\nx.mrxs,Q,,\n"
    )
    (tmp_path / "x.mrxs").touch()
    log = histoprog(tmp_path, "run --input sheet.csv --fold 3 --weights lost", succeeds=False)
    assert f"{tmp_path}/x/, is missing" in log
    assert "--weights is lost" in log
    for words in ("Did you mean --folds", 'row 2: "time"', "--event_value 2", "no file at"):
        assert words in log
    assert "Traceback" not in log
    assert log.count("Submitted") == 1


def test_having_no_good_slide_stops_the_study_and_still_lists_them(tmp_path):
    """test_outdir.py shows that such problems fail a run, which still publishes its slides.csv."""
    write_pyramid(tmp_path / "blank.svs", np.full((900, 900, 3), 244, np.uint8), 1)
    (tmp_path / "cut.svs").write_bytes((tmp_path / "blank.svs").read_bytes()[:2000])
    sheet = write_sheet(tmp_path / "sheet.csv", {"slide": ["blank.svs", "cut.svs"]})
    run = Run(tmp_path / "run", sheet, encoder="resnet18").run("report")
    slides = read_csv(run.folder / "slides.csv")
    assert slides.status.tolist() == ["excluded", "unreadable"]
    assert slides.tiles.sum() == 0
    assert run.json("qc_summary.json")["problems"]
    assert "No development slide is usable" in run.summary


def test_nextflows_own_help_lists_parameters_with_their_defaults(tmp_path):
    (tmp_path / "clone").symlink_to(ROOT)
    assert "[midnight on a GPU, or dinov2-small]" in histoprog(
        tmp_path, "nextflow run ./clone --help"
    )
    assert not (tmp_path / "results").exists()
