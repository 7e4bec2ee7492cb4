import csv

import cv2
import numpy as np
import pytest
import tifffile
from scipy.spatial import KDTree
from typer.testing import CliRunner

from histoprog.cli.app import app
from histoprog.spatial import detection
from histoprog.spatial.cell_tables import read_cells
from histoprog.spatial.cells import CellsError, Marker, parse_markers
from histoprog.spatial.detection import detect_cells, find_channel, measure_cells
from histoprog.spatial.sections import Section

CHANNELS = ["CD8 (Opal 520)", "DAPI", "CD80"]
MARKERS = parse_markers("CD8=30,Second@CD80=30")
SIDE_UM = 240


def section_of(pixels, mpp=1, fluorescent=True):
    def read(box, size):
        x, y, width, height = box
        part = pixels[y : y + height, x : x + width].astype(np.float32)
        return cv2.resize(part, size, interpolation=cv2.INTER_AREA)

    return Section("s.tif", mpp, *pixels.shape[1::-1], CHANNELS, fluorescent, read)


def planted(mpp=1):
    """Nuclei 6 to 11 µm wide that vary threefold in brightness, some with markers around them."""
    random = np.random.default_rng(0)
    grid = np.mgrid[12 : SIDE_UM - 8 : 18, 12 : SIDE_UM - 8 : 18].reshape(2, -1).T
    centres = grid + random.uniform(-2, 2, grid.shape)
    positive = random.random((len(grid), 2)) < 0.4
    radii, strengths = random.uniform(3, 5.5, len(grid)), random.uniform(60, 180, len(grid))
    side = round(SIDE_UM / mpp)
    places = (np.indices((side, side))[::-1].reshape(2, -1).T + 0.5) * mpp
    distance, cell = KDTree(centres).query(places)
    depth = radii[cell] - distance
    rim = 100 * ((depth < 0) & (depth > -2.5))
    planes = [rim * positive[cell, 0], strengths[cell] * (depth > 0), rim * positive[cell, 1]]
    pixels = np.stack(planes, axis=-1).reshape(side, side, 3) + 10
    names = np.where(positive[:, 0], "CD8", np.where(positive[:, 1], "Second", "other"))
    return pixels + random.normal(0, 3, pixels.shape), centres / mpp, names


def assert_found(cells, centres, names, within):
    distance, nearest = KDTree(cells.points).query(centres)
    assert len(cells.points) == len(centres)
    assert distance.max() < within
    assert cells.phenotypes[nearest].tolist() == names.tolist()


@pytest.mark.parametrize("mpp", [0.5, 0.7, 1, 1.5])
def test_planted_cells_are_found_and_the_first_marker_wins(mpp):
    pixels, centres, names = planted(mpp)
    assert_found(detect_cells(section_of(pixels, mpp), MARKERS), centres, names, 1 / mpp)


def test_touching_nuclei_are_parted():
    plane = np.zeros((80, 80), np.float32)
    for x in (30, 38, 46):
        cv2.circle(plane, (x, 40), 4, 100, cv2.FILLED)
    found = measure_cells(section_of(np.dstack([plane * 0 + 7, plane, plane])))
    assert np.sort(found.points[:, 0]) == pytest.approx([30.5, 38.5, 46.5], abs=1)
    assert found.means[:, 0] == pytest.approx(7)


@pytest.mark.parametrize(("axes", "most"), [((9, 7), 100), ((8, 3), 110)], ids=["round", "spindle"])
def test_large_grainy_nuclei_are_seldom_split(axes, most):
    random = np.random.default_rng(3)
    plane = np.zeros((300, 300), np.float32)
    for x, y in np.mgrid[15:300:30, 15:300:30].reshape(2, -1).T.tolist():
        cv2.ellipse(plane, (x, y), axes, random.uniform(0, 180), 0, 360, 100, cv2.FILLED)
    grain = cv2.GaussianBlur(random.normal(size=plane.shape), (0, 0), 1)
    plane = plane * (1 + 0.1 * grain / grain.std()) + random.normal(10, 3, plane.shape)
    assert 100 <= len(measure_cells(section_of(np.dstack([plane] * 3))).points) <= most


def test_blocks_boxes_and_units_change_no_cell(monkeypatch):
    pixels = planted(0.5)[0]
    whole = measure_cells(section_of(pixels, 0.5))
    monkeypatch.setattr(detection, "BLOCK_PX", 67)
    pieces = measure_cells(section_of(pixels / 1024, 0.5))
    assert pieces.points == pytest.approx(whole.points)
    assert pieces.means * 1024 == pytest.approx(whole.means)
    boxed = measure_cells(section_of(pixels, 0.5), box=(101, -20, 200, 221))
    x, y = whole.points.T
    assert boxed.points == pytest.approx(whole.points[(x >= 101) & (x < 301) & (y < 201)])
    assert not len(measure_cells(section_of(pixels, 0.5), box=(900, 0, 50, 50)).points)


@pytest.mark.parametrize("mpp", [0.5, 1])
@pytest.mark.parametrize(
    "background",
    [
        lambda noise: noise * 0,
        lambda noise: noise * 0 + 7.3,
        lambda noise: noise,
        lambda noise: noise.clip(min=0),
        lambda noise: 100 + 20 * cv2.GaussianBlur(noise, (0, 0), 2),
        lambda noise: 5 * noise + np.arange(300)[:, None, None],
        lambda noise: 4000 * (noise > 3.2),
    ],
    ids=["black", "flat", "noise", "clipped", "mottled", "slope", "hot pixels"],
)
def test_an_empty_background_has_no_cells(background, mpp):
    pixels = background(np.random.default_rng(1).normal(size=(300, 300, 3)))
    assert detect_cells(section_of(pixels, mpp), MARKERS).points.shape == (0, 2)


def test_faint_autofluorescence_is_no_cell_and_a_glaring_speck_hides_none():
    pixels, centres, _ = planted()
    beside = cv2.GaussianBlur(np.random.default_rng(2).normal(size=pixels.shape), (0, 0), 3) * 15
    beside[100:106, 100:106] = 60_000
    points = measure_cells(section_of(np.hstack([pixels - 10, beside]))).points
    assert (points[:, 0] < SIDE_UM).sum() == len(centres)
    assert (points[:, 0] >= SIDE_UM).sum() == 1


def test_brightfield_cells_are_measured_in_dab():
    pixels, centres, names = planted()
    densities = (pixels[..., [1, 0]] - 10) / 200 @ [[0.65, 0.70, 0.29], [0.27, 0.57, 0.78]]
    section = section_of(245 * 10**-densities, fluorescent=False)
    cells = detect_cells(section, parse_markers("CD8@DAB=0.15"))
    assert_found(cells, centres, np.where(names == "CD8", "CD8", "other"), 1)


def test_a_channel_is_known_by_name_word_or_number():
    wanted = ["cd8", "Opal 520", "CD80", "2"]
    assert [find_channel(CHANNELS, name) for name in wanted] == [0, 0, 2, 1]
    with pytest.raises(CellsError, match=r'no channels called "Cy5". It has 1 "Cy5.5", 2 "DAPI"'):
        find_channel(["Cy5.5", "DAPI"], "Cy5")
    with pytest.raises(CellsError, match='2 channels called "Opal"'):
        find_channel(["Opal 520", "Opal 570"], "Opal")


def test_markers_take_any_of_three_signs():
    assert parse_markers(" CD8>12, PD-L1 @ Opal 690 = 0.5,CD4:1e3,") == [
        Marker("CD8", "CD8", 12),
        Marker("PD-L1", "Opal 690", 0.5),
        Marker("CD4", "CD4", 1000),
    ]


@pytest.mark.parametrize(
    "text", ["", "CD8", "CD8=", "CD8=high", "CD8=nan", "CD8=1,5", "CD8<3", "A=1,a=2", "other=1"]
)
def test_markers_without_a_clear_threshold_are_refused(text):
    with pytest.raises(ValueError, match="--markers"):
        parse_markers(text)


def test_the_command_writes_a_table_that_it_reads_back(tmp_path):
    pixels, centres, names = planted()
    image, out = tmp_path / "s.ome.tif", tmp_path / "cells.csv"
    planes = pixels.clip(min=0).astype(np.uint16).transpose(2, 0, 1)
    metadata = {"axes": "CYX", "Channel": {"Name": CHANNELS}}
    tifffile.imwrite(image, planes, photometric="minisblack", metadata=metadata)

    def run(*arguments):
        return CliRunner().invoke(app, ["cells", *map(str, arguments), "--mpp", "1"]).output

    assert "\n2 DAPI " in run(image)
    assert 'It has 1 "CD8 (Opal 520)"' in run(image, "--markers", "CD3=1")
    counts = run(image, "--markers", "CD8=30,Second@CD80=30", "--out", out)
    assert f"{(names == 'CD8').sum()}  {(names == 'CD8').mean():6.1%}  CD8" in counts
    assert_found(read_cells(out, "cells.csv", None, None), centres, names, 1)
    rows = list(csv.DictReader(out.read_text().splitlines()))
    assert all((float(row["CD8 mean"]) > 30) == (row["phenotype"] == "CD8") for row in rows)
    assert run(out, "--image", image) == counts
