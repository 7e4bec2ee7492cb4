from histoprog.simulate.arrays import simulate_arrays
from pipelines import histoprog, trace, write_files


def test_a_map_that_lacks_a_row_stops_the_run_and_shows_why(tmp_path):
    simulate_arrays(tmp_path, 12, pairs=1)
    _, first, _, *rest = (tmp_path / "maps/TMA1.csv").read_text().splitlines(keepends=True)
    shifted = "".join(line.partition(",")[2] for line in (first, *rest))
    sheet = "slide,kind,tma_map\nscans/TMA1.svs,tma,shifted.csv\n"
    write_files(tmp_path, {"shifted.csv": shifted, "sheet.csv": sheet})
    said = histoprog(tmp_path, "run --input sheet.csv --clinical clinical.csv", succeeds=False)
    assert "The run cannot start:\n  - sheet.csv, row 2: " in said
    assert set(trace(tmp_path / "results").process) == {"PLAN", "CORES"}
    shown = list(tmp_path.glob("results/stopped/TMA1.*"))
    assert {path.suffix for path in shown} == {".csv", ".jpg"}
    assert all(path.name in said for path in shown)
