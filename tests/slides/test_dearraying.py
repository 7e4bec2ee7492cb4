import csv

import cv2
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from histoprog.cli.app import app
from histoprog.formats.tma import Array
from histoprog.pipeline.stages import find_cores
from histoprog.simulate.canvas import write_pyramid
from histoprog.slides.dearraying import AGAINST
from tma_arrays import GLASS, MPP, RADIUS, draw, plant


def as_csv(cells):
    return "\n".join(",".join(map(str, row)) for row in cells)


@pytest.fixture
def stage(tmp_path):
    def stage(planted, core_map=None, corrected=None, mpp=MPP):
        texts = [core_map or as_csv(planted.cells), corrected or ""]
        for number, text in enumerate(["", *texts], 1):
            (tmp_path / "in" / str(number)).mkdir(parents=True, exist_ok=True)
            (tmp_path / "in" / str(number) / "file").write_text(text)
        Image.fromarray(draw(planted)).save(tmp_path / "in/1/file", "PNG")
        name = "mine.csv" if corrected else None
        job = find_cores.FindCoresJob(
            key="k", where="row 2", map_name="map.csv", corrected=name, mpp=mpp
        )
        find_cores.run(job, tmp_path / "in", tmp_path)
        return Array.read(tmp_path / "array/array.json")

    return stage


def patients_are_right(array, planted):
    present = [core for core in array.cores if core.present and core.name in array.patients]
    return (
        [array.patients[core.name] for core in present]
        == [planted.owner_at(core.x, core.y) for core in present]
        != []
    )


def test_the_stage_names_patients_and_controls(stage):
    planted = plant(degrees=10, lost=[(2, 2)], gaps=((3, 1), (0, 0)), spacers=True)
    array = stage(planted, as_csv(planted.cells).replace("P0405", "Tonsil"))
    assert (array.problems, array.controls, array.mpp) == ([], {"F-6": "Tonsil"}, MPP)
    assert patients_are_right(array, planted)
    assert (len(array.patients), array.patients["C-3"]) == (26, "P0202")
    assert array.glass == pytest.approx(GLASS, abs=1)


def test_a_misfit_is_drawn_and_names_no_patient(stage, tmp_path):
    array = stage(plant(extra=[(1, 3)]))
    assert array.problems[0].startswith("row 2: map.csv does not fit")
    assert not array.patients
    with Image.open(tmp_path / "array/overlay.jpg") as overlay:
        red = np.abs(np.array(overlay, int)[:-60] - AGAINST).max(axis=2) < 40
        centre = np.argwhere(red).mean(axis=0) / overlay.height
    assert centre[0] == pytest.approx(0.3, abs=0.05)


def test_cores_given_back_settle_an_ambiguous_map(stage, tmp_path):
    planted = plant(blanks=[], lost=[(0, column) for column in range(6)])
    assert stage(planted).problems
    header, *lines = csv.reader((tmp_path / "array/cores.csv").read_text().splitlines())
    moved = [header, *([str(int(line[0]) + 1), *line[1:]] for line in lines)]
    array = stage(planted, corrected=as_csv(moved).replace(",", ";").replace(".", ","))
    assert not array.problems
    assert patients_are_right(array, planted)


def test_a_refused_table_is_numbered_as_the_closest_fit(stage, tmp_path):
    planted = plant(extra=[(-2, 3)], gaps=((0, 0), (2, 2)))
    assert "tissue at F-4" in stage(planted).problems[0]
    written = (tmp_path / "array/cores.csv").read_text()
    assert "nothing at F-4" in stage(planted, corrected=written).problems[0]
    assert patients_are_right(stage(planted, corrected=written.replace("1,F-4", "0,F-4")), planted)


def test_cores_given_back_unchanged_change_nothing(stage, tmp_path):
    planted = plant(orientation="0", degrees=15, lost=[(4, column) for column in range(6)])
    first = stage(planted)
    assert patients_are_right(first, planted)
    assert stage(planted, corrected=(tmp_path / "array/cores.csv").read_text()) == first


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("1,2,30,30,10,1", "map.csv has nothing at A-2"),
        ("1,1,3000,30,10,1", "does not hold A-1"),
        ("1,1,30,30,500,1", "size given for A-1"),
        ("1,1,8,8,5,1", "no tissue at A-1"),
        ("1,1,30,30,10,1\n2,1,32,30,10,1", "A-1, B-1 cover the same tissue"),
        ("1,1,30,30,10,1\n1,1,30,60,10,1", "row 3: core A-1 is listed twice"),
        ("1,1,30,30,10,maybe", "Write 1 or 0"),
        ("1,1,30,30,10,1,P0100", 'map.csv has "P0000" there'),
    ],
)
def test_corrected_cores_are_checked(stage, lines, message):
    array = stage(plant(), corrected=f"row,column,x,y,radius,present,patient_id\n{lines}")
    assert message in array.problems[0]


def test_a_scan_without_a_scale_is_a_problem_and_no_crash(stage):
    assert stage(plant(), mpp=None).problems[0].startswith("row 2: The file records no scale")


def dearray(*arguments):
    return CliRunner().invoke(app, ["dearray", *map(str, arguments)])


def test_a_pyramid_gives_level_0_centres(tmp_path):
    planted = plant(degrees=-7)
    write_pyramid(tmp_path / "a.svs", cv2.resize(draw(planted), None, fx=8, fy=8), MPP / 8)
    (tmp_path / "map.csv").write_text(as_csv(planted.cells))
    result = dearray(tmp_path / "a.svs", "--map", tmp_path / "map.csv", "--out", tmp_path / "a.csv")
    assert result.exit_code == 0, result.output
    lines = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert list(lines[0])[:6] == ["row", "column", "x", "y", "radius", "present"]
    present = [line for line in lines if line["present"] == "1"]
    assert (len(lines), [line["patient_id"] for line in present]) == (30, planted.owners)
    centres = np.array([(line["x"], line["y"]) for line in present], float)
    assert centres == pytest.approx(8 * planted.centres, abs=8 * 0.2 * RADIUS)
    assert (centres - 8 * planted.centres).mean(axis=0) == pytest.approx([0, 0], abs=3)
    assert (tmp_path / "a.overlay.jpg").exists()


def test_a_thumbnail_with_transparency_needs_only_its_scale(tmp_path):
    image = Image.fromarray(draw(plant())).convert("RGBA").rotate(10, expand=True)
    image.save(tmp_path / "a.png")
    arguments = tmp_path / "a.png", "--out", tmp_path / "a.csv"
    assert "as --mpp" in dearray(*arguments).output
    assert "30 positions, with 27 cores" in dearray(*arguments, "--mpp", MPP).output
