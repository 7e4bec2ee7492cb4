from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image
from typer.testing import CliRunner

from histoprog.cli.app import app
from histoprog.formats.cells import Fit, Transform
from histoprog.spatial.registration import register, register_cores
from histoprog.spatial.stained import draw_fit
from section_pairs import (
    HE_MPP,
    IF_MPP,
    Piece,
    array,
    as_section,
    as_slide,
    cores_of,
    he_pixels,
    if_pixels,
    misses,
    pair,
    turn,
)

MIDDLE = np.full(2, 600.0)
CORE = Piece(1, MIDDLE, 400, MIDDLE + np.array([40, -25]), turn(131, mirror=True))


def test_a_turned_and_mirrored_core_is_recovered_and_drawn():
    slide, section = pair([CORE], 1200)
    fit = register(slide, section)
    assert (fit.accepted, fit.method) == (True, "image")
    assert misses(fit, CORE).max() < 20
    # In the overlay, the H&E's red and the section's green coincide, unless the fit is wrong.
    wrong = fit.model_copy(update={"transform": Transform(matrix=((1.5, 0, 0), (0, 1.5, 0)))})
    right, off = (draw_fit(slide, section, each)[110:240, 710:840] for each in (fit, wrong))
    right, off = (np.corrcoef(p[..., 0].ravel(), p[..., 1].ravel())[0, 1] for p in (right, off))
    assert right > off + 0.2


def test_a_small_field_is_found_in_a_large_slide():
    piece = Piece(2, np.full(2, 1200.0), 1100, np.array([100.0, 700]), turn(250))
    section = as_section(if_pixels([piece], 900))
    fit = register(as_slide(he_pixels([piece], 2400)), section)
    corners = np.array([[100.0, 100], [800, 100], [100, 800], [800, 800]])
    assert fit.accepted
    assert fit.covered == pytest.approx(900**2 / (np.pi * 1100**2), abs=0.03)
    found = fit.to_he(corners / IF_MPP) * HE_MPP
    np.testing.assert_allclose(found, piece.from_section(corners), atol=15)


def test_a_bend_that_no_affine_map_could_follow_is_followed():
    middle = np.full(2, 1900.0)
    piece = Piece(3, middle, 1600, middle, turn(15), wave_um=60, wavelength_um=3000)
    fit = register(*pair([piece], 3800))
    assert fit.accepted
    assert np.quantile(misses(fit, piece), 0.75) < 20
    stored, marks = Fit.model_validate_json(fit.model_dump_json()), piece.marks() / HE_MPP
    np.testing.assert_allclose(stored.to_he(fit.to_section(marks)), marks, atol=0.01)


@pytest.mark.parametrize("change", [{"wave_um": 110}, {"tear_um": 250}, {"radius": 1}])
def test_a_warp_a_tear_and_no_tissue_are_refused(change):
    slide, section = pair([CORE], 1200, [replace(CORE, **change)])
    fit = register(slide, section)
    assert not fit.accepted
    assert draw_fit(slide, section, fit).shape[2] == 3
    with pytest.raises(ValueError, match="refused"):
        fit.to_he(MIDDLE[None])


def test_a_fit_is_refused_if_its_error_is_over_the_tolerance():
    bent = replace(CORE, wave_um=20)
    strict = register(*pair([bent], 1200), None, 8)
    assert "and 8 is allowed" in strict.reason
    assert np.quantile(misses(strict, bent), 0.75) > 8


def test_each_core_of_a_symmetric_array_finds_itself_and_no_stand_in():
    pieces, side = array(3, 3, 180, mirror=True, stretch=0.95)
    lost, swapped = 4, 0
    shown = [replace(pieces[swapped], seed=99), *pieces[1:lost], *pieces[lost + 1 :]]
    slide, section = pair(pieces, side, shown)
    fits = register_cores(slide, section, cores_of(pieces))
    assert [n for n, fit in enumerate(fits) if not fit.accepted] == [swapped, lost]
    assert all(misses(f, p).max() < 32 for f, p in zip(fits, pieces, strict=True) if f.accepted)
    assert register_cores(slide, section, cores_of(pieces)[5:6]) == fits[5:6]


@pytest.mark.parametrize("seed", [CORE.seed, 7])
def test_the_command_carries_points_across_only_if_it_accepts(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(he_pixels([CORE], 1200)).save("he.png")
    stack = np.moveaxis(if_pixels([replace(CORE, seed=seed)], 1200), 2, 0).astype(np.uint16)
    about = {"axes": "CYX", "Channel": {"Name": ["CD8", "DAPI"]}, "PhysicalSizeX": IF_MPP}
    tifffile.imwrite("if.ome.tif", stack, metadata=about)
    points = pd.DataFrame(CORE.to_section(CORE.marks()) / IF_MPP, columns=["if_x", "if_y"])
    points.to_csv("points.csv")
    (tmp_path / "on_he.csv").write_text("of an earlier fit")
    command = f"align he.png if.ome.tif --mpp {HE_MPP} --points points.csv --out ."
    result = CliRunner().invoke(app, command.split())
    same = seed == CORE.seed
    assert (result.exit_code, Fit.read(tmp_path / "fit.json").accepted) == (int(not same), same)
    assert ("Accepted" if same else "Refused") in result.output
    assert (tmp_path / "fit.png").exists()
    assert (tmp_path / "on_he.csv").exists() == same
    if same:
        carried = pd.read_csv("on_he.csv")[["x", "y"]] * HE_MPP
        np.testing.assert_allclose(carried, CORE.marks(), atol=20)
